//! The graph of what `reach` lists, with the rules behind each edge.

use std::{collections::BTreeMap, slice};

use policy::{Direction, FlowEndpoint, Location, Port};

use super::{
    builder::Builder,
    model::{Edge, Graph, Node},
};
use crate::{
    addressing::{Family, is_inside},
    citation::Citation,
    inventory::ObjectRef,
    matrix::{Matrix, Reason, Remote},
    ports::Ports,
    reach::{Connection, ConnectionPeer, Names, Selectors, describe_ports, reach},
    samples::Sample,
};

/// The ports, and the port names, that each end lets through for each reason.
type Reasons<'a> = BTreeMap<(Direction, Reason<Citation>), (Ports, Vec<&'a Port>)>;

pub fn connections<'a>(matrix: &'a Matrix<'a>, namespace: Option<&'a str>, budget: usize) -> Graph {
    let mut builder = Builder::new(budget);
    let workloads = matrix.classes.inventory.workloads.iter().map(|workload| &workload.id);
    workloads
        .filter(|id| namespace.is_none_or(|namespace| id.namespace == namespace))
        .for_each(|id| builder.node(Node::of(id)));
    let selectors = Selectors::new(matrix);
    selectors.ends().filter(|end| selectors.is_in(end, namespace)).for_each(|end| builder.node(node(end)));
    let group = |end: &ConnectionPeer<'_>| end.namespace().cloned().ok_or_else(|| kind(end).into());
    for connection in reach(matrix, namespace).chain(selectors.connections(namespace)) {
        builder.edge([group(&connection.from), group(&connection.to)], "connection", None, || {
            let (label, explanation) =
                (connection.describe_ports(), explanation(matrix, &selectors, &connection));
            let edge = Edge { label, explanation, ..Edge::default() };
            (node(&connection.from), node(&connection.to), edge)
        });
    }
    builder.finish("connections")
}

fn kind<'a>(end: &ConnectionPeer<'a>) -> &'a str {
    match end {
        ConnectionPeer::Workload(id) => &id.kind,
        ConnectionPeer::Ranges { .. } => "Addresses",
        ConnectionPeer::Domain { .. } => "DomainName",
        ConnectionPeer::Pods(_) => "Selector",
        ConnectionPeer::Nodes(_) => "Nodes",
    }
}

fn node(end: &ConnectionPeer<'_>) -> Node {
    match end {
        ConnectionPeer::Workload(id) => Node::of(id),
        _ => Node {
            namespace: end.namespace().cloned().unwrap_or_default(),
            ..Node::other(kind(end), end.brief())
        },
    }
}

fn explanation<'a>(
    matrix: &Matrix<'_>,
    selectors: &Selectors<'a>,
    connection: &Connection<'a>,
) -> Vec<String> {
    let is_selector =
        |end: &&ConnectionPeer<'_>| matches!(end, ConnectionPeer::Pods(_) | ConnectionPeer::Nodes(_));
    let has_selector = [&connection.from, &connection.to].iter().any(is_selector);
    let mut reasons = Reasons::new();
    if has_selector {
        selectors.trace(connection, |direction, reason, ports, name| {
            let (known, names) = reasons.entry((direction, reason)).or_default();
            *known = known.or(&ports);
            names.extend(name.filter(|name| !names.contains(name)));
        });
    } else {
        trace(matrix, connection, &mut reasons);
    }
    reasons.retain(|_, (ports, names)| !ports.is_empty() || !names.is_empty());
    let sentences = reasons.into_iter().map(|((direction, reason), (ports, names))| {
        let ports = describe_ports(&ports, &names, false);
        match reason {
            Reason::Rule(rule) => format!("{direction} on {ports}: allowed by {rule}"),
            Reason::Trusted => format!("{direction} on {ports}: allowed by the agent's --trusted-cidrs"),
            Reason::Open => format!("{direction} on {ports}: no policy denies it"),
        }
    });
    let partly = connection.partly.then_some(match connection.to {
        _ if has_selector => {
            "It depends on labels, port numbers or addresses that the input does not settle."
        }
        ConnectionPeer::Domain { .. } => {
            "Some pods, or some addresses that the name may have, are allowed less."
        }
        _ => "Some pods, or one address family, are allowed less.",
    });
    sentences.chain(partly.map(String::from)).collect()
}

/// For a connection that has no selector for an end.
fn trace(matrix: &Matrix<'_>, connection: &Connection<'_>, reasons: &mut Reasons<'_>) {
    let (classes, inventory) = (matrix.classes, matrix.classes.inventory);
    let classes_of = |id: &ObjectRef, family: Family| {
        inventory.index_of(id).map_or(&[][..], |index| &classes.by_workload[index].by_family[family as usize])
    };
    let Connection { from, to, .. } = connection;
    let name = if let ConnectionPeer::Domain { pattern } = to { Some(pattern.any_name()) } else { None };
    for (direction, own, far) in [(Direction::Egress, from, to), (Direction::Ingress, to, from)] {
        let ConnectionPeer::Workload(id) = own else { continue };
        for &class in Family::ALL.into_iter().flat_map(|family| classes_of(id, family)) {
            let family = classes[class].family;
            let others = match far {
                ConnectionPeer::Workload(far) => {
                    let anywhere = |&far: &usize| {
                        let placed = matrix.placements(class, direction, far).into_iter();
                        placed.map(move |address| Remote::Placed(far, address)).chain([Remote::Class(far)])
                    };
                    Vec::from_iter(classes_of(far, family).iter().flat_map(anywhere))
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
                ConnectionPeer::Pods(_) | ConnectionPeer::Nodes(_) => Vec::new(),
            };
            let between = |far| matrix.between(direction.pick(class, far), direction.pick(far, class));
            for other in others {
                let (flow_end, passes) = match other {
                    Remote::Class(far) => (classes[far].flow_end, between(far)),
                    Remote::Placed(far, address) => {
                        // A block has a part only in the ports that no rule is sure to allow.
                        let sure = matrix.trace(class, direction, Remote::Class(far), |_, _| {});
                        let flow_end =
                            FlowEndpoint { at: Location::Address(address), ..classes[far].flow_end };
                        (flow_end, between(far).without(&sure))
                    }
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
                matrix.trace(class, direction, other, |reason, ports| {
                    let reason = reason
                        .map(|entry| inventory.cite_match(entry.policy, direction, entry.index, flow_end));
                    let (known, _) = reasons.entry((direction, reason)).or_default();
                    *known = known.or(&ports.and(&passes));
                });
            }
        }
    }
}
