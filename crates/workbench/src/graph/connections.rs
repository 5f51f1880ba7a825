//! The graph of what `reach` lists, with the rules behind each edge.

use std::collections::BTreeMap;

use policy::{Direction, FlowEndpoint, Location, inventory::Object};

use super::{Builder, Graph, Link, Node};
use crate::{Connection, Endpoint, Family, Matrix, Ports, matrix::Other, reach};

pub fn connections<'a>(matrix: &'a Matrix<'a>, namespace: Option<&'a str>, budget: usize) -> Graph {
    let mut builder = Builder::new(budget);
    let workloads = matrix.scene.inventory.workloads.iter().map(|workload| &workload.id);
    workloads
        .filter(|id| namespace.is_none_or(|namespace| id.namespace == namespace))
        .for_each(|id| builder.node(Node::of(id)));
    let group = |end: &Endpoint<'_>| {
        if let Endpoint::Workload(id) = end { Ok(id.namespace.clone()) } else { Err("Addresses".into()) }
    };
    let node = |end: &Endpoint<'_>| {
        if let Endpoint::Workload(id) = end { Node::of(id) } else { Node::other("Addresses", end.brief()) }
    };
    for connection in reach(matrix, namespace) {
        builder.edge([group(&connection.from), group(&connection.to)], "connection", None, || {
            let link = Link {
                label: connection.ports_in_words(),
                explanation: reasons(matrix, &connection),
                ..Link::default()
            };
            (node(&connection.from), node(&connection.to), link)
        });
    }
    builder.finish("connections")
}

fn reasons(matrix: &Matrix<'_>, connection: &Connection<'_>) -> Vec<String> {
    let scene = matrix.scene;
    let classes = |id: &Object, family: Family| {
        let index = scene.inventory.workloads.binary_search_by(|workload| workload.id.cmp(id));
        index.map_or(&[][..], |index| &scene.casts[index].classes[family as usize])
    };
    let mut reasons = BTreeMap::<_, Ports>::new();
    for (direction, own, far) in [
        (Direction::Egress, &connection.from, &connection.to),
        (Direction::Ingress, &connection.to, &connection.from),
    ] {
        let Endpoint::Workload(id) = own else { continue };
        for (family, &class) in Family::ALL
            .into_iter()
            .flat_map(|family| classes(id, family).iter().map(move |class| (family, class)))
        {
            let others = match far {
                Endpoint::Workload(far) => {
                    Vec::from_iter(classes(far, family).iter().copied().map(Other::Class))
                }
                Endpoint::Ranges { cidrs } => {
                    let inside = matrix.borders(class, direction).filter(|border| {
                        cidrs[..cidrs.partition_point(|cidr| cidr.network() <= *border)]
                            .last()
                            .is_some_and(|cidr| cidr.contains(border))
                    });
                    inside
                        .chain(cidrs.iter().map(|cidr| cidr.network()))
                        .filter(|address| Family::of(*address) == family)
                        .map(Other::Address)
                        .collect()
                }
            };
            for other in others {
                let (party, passes) = match other {
                    Other::Class(far) => {
                        (scene.classes[far].party, matrix.end(far, direction.opposite(), Other::Class(class)))
                    }
                    Other::Address(address) => {
                        (FlowEndpoint { pod: None, at: Location::Address(address) }, Ports::all())
                    }
                };
                matrix.trace(class, direction, other, |step, ports| {
                    let rule = step.map(|step| scene.cite_match(step.policy, direction, step.index, party));
                    let known = reasons.entry((direction, rule)).or_default();
                    *known = known.or(&ports.and(&passes));
                });
            }
        }
    }
    let sentences = reasons.into_iter().filter(|(_, ports)| !ports.is_empty()).map(
        |((direction, rule), ports)| match rule {
            Some(rule) => format!("{direction} on {ports}: allowed by {rule}"),
            None => format!("{direction} on {ports}: no policy denies it"),
        },
    );
    sentences
        .chain(connection.partly.then(|| "Some pods, or one address family, are allowed less.".into()))
        .collect()
}
