//! The connections that a change opens and closes.

use std::collections::{BTreeMap, BTreeSet};

use policy::{Direction, inventory::Object};
use serde::Serialize;

use crate::{
    Connection, Endpoint, Family, Matrix, Ports,
    matrix::{Other, Rows},
    reach::{Tally, destinations, with_ranges},
};

#[derive(Default, Serialize)]
pub struct Diff<'a> {
    pub opened: Vec<Connection<'a>>,
    pub closed: Vec<Connection<'a>>,
}

/// The classes that some pods of a workload have before and after, in one family.
type Lane = (Family, [Vec<usize>; 2]);

/// `sides` is before and after. Where a workload keeps its pods, each is compared with itself, so
/// that a change for one of them shows whatever the others may do.
pub fn diff<'a>(sides: [&'a Matrix<'a>; 2], namespace: Option<&'a str>) -> Diff<'a> {
    let mut indexes = BTreeMap::<&Object, [Option<usize>; 2]>::new();
    for (side, matrix) in sides.iter().enumerate() {
        for (index, workload) in matrix.scene.inventory.workloads.iter().enumerate() {
            indexes.entry(&workload.id).or_default()[side] = Some(index);
        }
    }
    let lanes = BTreeMap::from_iter(indexes.iter().map(|(id, indexes)| (*id, lanes(sides, *indexes))));
    let (mut rows, mut diff) = (sides.map(|matrix| Rows::new(matrix, namespace)), Diff::default());
    for (id, indexes) in indexes {
        let mut reached = BTreeSet::new();
        for (side, index) in indexes.into_iter().enumerate().filter_map(|(side, index)| Some((side, index?)))
        {
            let workloads = &sides[side].scene.inventory.workloads;
            reached.extend(
                destinations(sides[side], &mut rows[side], index)
                    .into_iter()
                    .map(|(to, _)| &workloads[to].id),
            );
        }
        for (gains, connections) in [(1, &mut diff.opened), (0, &mut diff.closed)] {
            let gained = |ports: [Ports; 2]| ports[gains].without(&ports[1 - gains]);
            let outside = |direction| {
                let lanes =
                    lanes[id].iter().filter(|_| namespace.is_none_or(|namespace| id.namespace == namespace));
                let classes = lanes.clone().flat_map(|(_, classes)| sides.into_iter().zip(classes));
                let borders = classes.flat_map(|(matrix, classes)| {
                    classes.iter().flat_map(move |class| matrix.borders(*class, direction))
                });
                with_ranges(id, direction, borders.collect(), |address| {
                    let end = |side: usize, class: &usize| {
                        sides[side].end(*class, direction, Other::Address(address))
                    };
                    let lanes = lanes.clone().filter(|(family, _)| *family == Family::of(address));
                    lanes
                        .map(|(_, classes)| {
                            gained(
                                [0, 1]
                                    .map(|side| classes[side].iter().map(|class| end(side, class)).collect()),
                            )
                        })
                        .collect()
                })
            };
            connections.extend(outside(Direction::Ingress));
            for to in &reached {
                let pairs = lanes[id].iter().flat_map(|from| {
                    lanes[to].iter().filter(|to| to.0 == from.0).map(move |to| (&from.1, &to.1))
                });
                let between = |side: usize, from: &[usize], to: &[usize]| {
                    from.iter().flat_map(|from| to.iter().map(|to| sides[side].between(*from, *to))).collect()
                };
                let tally = Tally::from_iter(
                    pairs.map(|(from, to)| gained([0, 1].map(|side| between(side, &from[side], &to[side])))),
                );
                if !tally.ports.is_empty() {
                    connections.push(tally.joining(Endpoint::Workload(id), Endpoint::Workload(to)));
                }
            }
            connections.extend(outside(Direction::Egress));
        }
    }
    diff
}

fn lanes(sides: [&Matrix<'_>; 2], indexes: [Option<usize>; 2]) -> Vec<Lane> {
    let casts = [0, 1].map(|side| indexes[side].map(|index| &sides[side].scene.casts[index]));
    let names = |side: usize| {
        let pods = indexes[side]
            .into_iter()
            .flat_map(move |index| &sides[side].scene.inventory.workloads[index].pods);
        pods.map(|instance| &instance.pod.id.name)
    };
    let of_family = |family: Family| match casts {
        [Some(before), Some(after)] if names(0).eq(names(1)) => {
            let pods = before.pods.iter().zip(&after.pods);
            pods.map(|(before, after)| {
                (family, [before, after].map(|pod| Vec::from_iter(pod[family as usize])))
            })
            .collect()
        }
        _ => BTreeSet::from([(
            family,
            casts.map(|cast| cast.map(|cast| cast.classes[family as usize].clone()).unwrap_or_default()),
        )]),
    };
    Family::ALL
        .into_iter()
        .flat_map(of_family)
        .filter(|(_, classes)| classes.iter().any(|side| !side.is_empty()))
        .collect()
}
