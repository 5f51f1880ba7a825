//! The graph of what `reach` lists, with the rules behind each edge.

use std::{collections::BTreeMap, slice};

use policy::{Direction, FlowEndpoint, Location};

use super::{
    builder::Builder,
    model::{Edge, Graph, Node},
};
use crate::{
    addressing::{Family, is_inside},
    inventory::ObjectRef,
    matrix::{Matrix, Remote},
    ports::Ports,
    reach::{Connection, ConnectionPeer, Names, reach},
    samples::Sample,
};

pub fn connections<'a>(matrix: &'a Matrix<'a>, namespace: Option<&'a str>, budget: usize) -> Graph {
    let mut builder = Builder::new(budget);
    let workloads = matrix.classes.inventory.workloads.iter().map(|workload| &workload.id);
    workloads
        .filter(|id| namespace.is_none_or(|namespace| id.namespace == namespace))
        .for_each(|id| builder.node(Node::of(id)));
    let group = |end: &ConnectionPeer<'_>| match end {
        ConnectionPeer::Workload(id) => Ok(id.namespace.clone()),
        ConnectionPeer::Ranges { .. } => Err("Addresses".into()),
        ConnectionPeer::Domain { .. } => Err("DomainName".into()),
    };
    let node = |end: &ConnectionPeer<'_>| match end {
        ConnectionPeer::Workload(id) => Node::of(id),
        ConnectionPeer::Ranges { .. } => Node::other("Addresses", end.brief()),
        ConnectionPeer::Domain { .. } => Node::other("DomainName", end.brief()),
    };
    for connection in reach(matrix, namespace) {
        builder.edge([group(&connection.from), group(&connection.to)], "connection", None, || {
            let (label, explanation) = (connection.describe_ports(), reasons(matrix, &connection));
            let edge = Edge { label, explanation, ..Edge::default() };
            (node(&connection.from), node(&connection.to), edge)
        });
    }
    builder.finish("connections")
}

fn reasons(matrix: &Matrix<'_>, connection: &Connection<'_>) -> Vec<String> {
    let (classes, inventory) = (matrix.classes, matrix.classes.inventory);
    let classes_of = |id: &ObjectRef, family: Family| {
        inventory.index_of(id).map_or(&[][..], |index| &classes.by_workload[index].by_family[family as usize])
    };
    let mut reasons = BTreeMap::<_, Ports>::new();
    let Connection { from, to, .. } = connection;
    let name = if let ConnectionPeer::Domain { pattern } = to { Some(pattern.any_name()) } else { None };
    for (direction, own, far) in [(Direction::Egress, from, to), (Direction::Ingress, to, from)] {
        let ConnectionPeer::Workload(id) = own else { continue };
        for &class in Family::ALL.into_iter().flat_map(|family| classes_of(id, family)) {
            let family = classes[class].family;
            let others = match far {
                ConnectionPeer::Workload(far) => {
                    Vec::from_iter(classes_of(far, family).iter().copied().map(Remote::Class))
                }
                ConnectionPeer::Ranges { cidrs } => {
                    let inside = matrix.boundaries(class, direction).filter(|each| is_inside(cidrs, *each));
                    let addresses = inside.chain(cidrs.iter().map(|cidr| cidr.network()));
                    addresses.filter(|each| Family::of(*each) == family).map(Remote::Address).collect()
                }
                ConnectionPeer::Domain { .. } => {
                    let names = Names::new([(matrix, class)].into_iter(), classes.addressing);
                    let at = |sample: &Sample| Some(Remote::Name(sample.address, name.as_ref()?));
                    names.samples(family).iter().filter_map(at).collect()
                }
            };
            for other in others {
                let (flow_end, passes) = match other {
                    Remote::Class(far) | Remote::Placed(far, _) => (
                        classes[far].flow_end,
                        matrix.allowed(far, direction.opposite(), Remote::Class(class)),
                    ),
                    Remote::Address(address) => {
                        (FlowEndpoint { pod: None, at: Location::Address(address), names: &[] }, Ports::all())
                    }
                    Remote::Name(address, name) => {
                        let (at, names) = (Location::Address(address), slice::from_ref(name));
                        // What a block allows at its own addresses has an edge of its own.
                        let own = matrix.allowed(class, direction, Remote::Address(address));
                        let passes = match classes.addressing.public.contains(address) {
                            true => connection.ports.clone(),
                            false => connection.ports.without(&own),
                        };
                        (FlowEndpoint { pod: None, at, names }, passes)
                    }
                };
                matrix.trace(class, direction, other, |entry, ports| {
                    let rule = entry
                        .map(|entry| inventory.cite_match(entry.policy, direction, entry.index, flow_end));
                    let known = reasons.entry((direction, rule)).or_default();
                    *known = known.or(&ports.and(&passes));
                });
            }
        }
    }
    reasons.retain(|_, ports| !ports.is_empty());
    let sentences = reasons.into_iter().map(|((direction, rule), ports)| match rule {
        Some(rule) => format!("{direction} on {ports}: allowed by {rule}"),
        None => format!("{direction} on {ports}: no policy denies it"),
    });
    let partly = connection.partly.then(|| match name {
        Some(_) => "Some pods, or some addresses that the name may have, are allowed less.".into(),
        None => "Some pods, or one address family, are allowed less.".into(),
    });
    sentences.chain(partly).collect()
}
