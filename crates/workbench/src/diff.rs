//! The connections that a change opens and closes.

mod clauses;
mod conditions;
mod search;
mod selectors;

use std::collections::{BTreeMap, BTreeSet};

use policy::Direction;
pub use selectors::SelectorChange;
use serde::Serialize;

use crate::{
    addressing::Family,
    inventory::ObjectRef,
    matrix::{Matrix, Remote},
    ports::{PortSummary, Ports},
    reach::{Connection, ConnectionPeer, Names, Reachability, Wanted, destinations, with_names, with_ranges},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff<'a> {
    pub opened: Vec<Connection<'a>>,
    pub closed: Vec<Connection<'a>>,
    /// What changes for other pods than those of the input.
    pub opened_selectors: Vec<SelectorChange<'a>>,
    pub closed_selectors: Vec<SelectorChange<'a>>,
}

impl Diff<'_> {
    pub fn is_empty(&self) -> bool {
        self.opened.is_empty()
            && self.closed.is_empty()
            && self.opened_selectors.is_empty()
            && self.closed_selectors.is_empty()
    }
}

/// The classes that some pods of a workload have before and after, in one family.
type ClassPair = (Family, [Vec<usize>; 2]);

/// `sides` is before and after. Where a workload keeps its pods, each is compared with itself, so
/// that a change for one of them shows whatever the others may do.
pub fn diff<'a>(sides: [&'a Matrix<'a>; 2], namespace: Option<&'a str>) -> Diff<'a> {
    let mut indexes = BTreeMap::<&ObjectRef, [Option<usize>; 2]>::new();
    for (side, matrix) in sides.iter().enumerate() {
        for (index, workload) in matrix.classes.inventory.workloads.iter().enumerate() {
            indexes.entry(&workload.id).or_default()[side] = Some(index);
        }
    }
    let pairs_of =
        BTreeMap::from_iter(indexes.iter().map(|(id, indexes)| (*id, class_pairs(sides, *indexes))));
    let (mut rows, mut diff) = (sides.map(|matrix| Reachability::new(matrix, namespace)), Diff::default());
    for (id, indexes) in indexes {
        let mut reached = BTreeSet::new();
        for (side, index) in indexes.into_iter().enumerate() {
            let Some(index) = index else { continue };
            let workloads = &sides[side].classes.inventory.workloads;
            let found = destinations(sides[side], &mut rows[side], index);
            reached.extend(found.into_iter().map(|(to, _)| &workloads[to].id));
        }
        let own = pairs_of[id].iter().filter(|_| namespace.is_none_or(|namespace| id.namespace == namespace));
        let own = Vec::from_iter(own.map(|(family, classes)| (*family, classes)));
        let classes = own.iter().flat_map(|(_, classes)| sides.into_iter().zip(*classes));
        let classes = classes.flat_map(|(matrix, classes)| classes.iter().map(move |class| (matrix, *class)));
        let names = Names::new(classes.clone(), sides[0].classes.addressing);
        for (gains, connections) in [(1, &mut diff.opened), (0, &mut diff.closed)] {
            let gained = |ports: [Ports; 2]| ports[gains].without(&ports[1 - gains]);
            let gained_with = |classes: &[Vec<usize>; 2], direction, remote: Remote<'_>| {
                gained([0, 1].map(|side| {
                    classes[side].iter().map(|class| sides[side].allowed(*class, direction, remote)).collect()
                }))
            };
            let outside = |direction| {
                let boundaries =
                    classes.clone().flat_map(|(matrix, class)| matrix.boundaries(class, direction));
                with_ranges(id, direction, boundaries.collect(), |address| {
                    let own = own.iter().filter(|(family, _)| *family == Family::of(address));
                    own.map(|(_, classes)| gained_with(classes, direction, Remote::Address(address)))
                        .collect()
                })
            };
            connections.extend(outside(Direction::Ingress));
            for to in &reached {
                let pairs = pairs_of[id].iter().flat_map(|from| {
                    pairs_of[to].iter().filter(|to| to.0 == from.0).map(move |to| (&from.1, &to.1))
                });
                let between = |side: usize, from: &[usize], to: &[usize]| {
                    from.iter()
                        .flat_map(|from| to.iter().map(|to| sides[side].between_anywhere(*from, *to)))
                        .collect()
                };
                let summary = PortSummary::from_iter(
                    pairs.map(|(from, to)| gained([0, 1].map(|side| between(side, &from[side], &to[side])))),
                );
                if !summary.ports.is_empty() {
                    connections
                        .push(summary.joining(ConnectionPeer::Workload(id), ConnectionPeer::Workload(to)));
                }
            }
            connections.extend(outside(Direction::Egress));
            // On any other port a name changes only with its address, and the ranges show that.
            let by_name = names.summaries(&own, Wanted::OfItsRules, |classes, name| {
                gained_with(classes, Direction::Egress, name)
            });
            connections.extend(with_names(id, by_name));
        }
    }
    [diff.closed_selectors, diff.opened_selectors] =
        selectors::changes(sides, namespace, [&diff.closed, &diff.opened]);
    diff
}

fn class_pairs(sides: [&Matrix<'_>; 2], indexes: [Option<usize>; 2]) -> BTreeSet<ClassPair> {
    let own = [0, 1].map(|side| indexes[side].map(|index| &sides[side].classes.by_workload[index]));
    let names = |side: usize| {
        let workload = indexes[side].map(|index| &sides[side].classes.inventory.workloads[index]);
        workload.into_iter().flat_map(|workload| &workload.pods).map(|instance| &instance.pod.id.name)
    };
    let mut pairs = BTreeSet::new();
    for (index, family) in Family::ALL.into_iter().enumerate() {
        if let [Some(before), Some(after)] = own
            && names(0).eq(names(1))
        {
            let pods = before.pods.iter().zip(&after.pods);
            pairs.extend(pods.map(|(old, new)| (family, [old, new].map(|pod| Vec::from_iter(pod[index])))));
        } else {
            pairs.insert((family, own.map(|own| own.map_or(Vec::new(), |own| own.by_family[index].clone()))));
        }
    }
    pairs.retain(|(_, classes)| classes.iter().any(|side| !side.is_empty()));
    pairs
}
