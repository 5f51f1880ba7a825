//! Compares what one workload, or one pair of them, may do before and after.
//!
//! Where a workload keeps its pods, each is compared with itself, so that a change for one of them shows
//! whatever the others may do.

use std::collections::{BTreeMap, BTreeSet};

use itertools::iproduct;
use policy::{Direction, PerDirection};

use crate::{
    addressing::Family,
    inventory::ObjectRef,
    matrix::{Matrix, Remote},
    ports::{PortSummary, Ports},
    reach::{Connection, Names, Wanted, with_names, with_ranges},
};

/// The classes that some pods of a workload have before and after, in one family.
type ClassPair = (Family, [Vec<usize>; 2]);

/// Those of either side. Each is known by its index in `ids`, which is sorted.
pub(super) struct Workloads<'a> {
    pub sides: [&'a Matrix<'a>; 2],
    namespace: Option<&'a str>,
    pub ids: Vec<&'a ObjectRef>,
    pub classes: Vec<BTreeSet<ClassPair>>,
    /// For each side, the index here of each of its workloads.
    pub indexes: [Vec<usize>; 2],
}

impl<'a> Workloads<'a> {
    pub fn new(sides: [&'a Matrix<'a>; 2], namespace: Option<&'a str>) -> Self {
        let mut all = BTreeMap::<&ObjectRef, [Option<usize>; 2]>::new();
        for (side, matrix) in sides.iter().enumerate() {
            for (index, workload) in matrix.classes.inventory.workloads.iter().enumerate() {
                all.entry(&workload.id).or_default()[side] = Some(index);
            }
        }
        let classes = all.values().map(|indexes| class_pairs(sides, *indexes)).collect();
        let indexes = [0, 1].map(|side| {
            all.values().enumerate().filter_map(|(index, own)| own[side].map(|_| index)).collect()
        });
        Self { sides, namespace, ids: all.into_keys().collect(), classes, indexes }
    }

    pub fn is_wanted(&self, index: usize) -> bool {
        self.namespace.is_none_or(|namespace| self.ids[index].namespace == namespace)
    }

    pub fn classes_of(&self, index: usize, side: usize) -> impl Iterator<Item = usize> {
        self.classes[index].iter().flat_map(move |(_, classes)| &classes[side]).copied()
    }

    /// What closes and what opens, if `sides` decide.
    pub fn between(&self, sides: [&Matrix<'_>; 2], from: usize, to: usize) -> [PortSummary; 2] {
        let pairs = iproduct!(&self.classes[from], &self.classes[to]).filter(|(from, to)| from.0 == to.0);
        let each: Vec<[Ports; 2]> = Vec::from_iter(pairs.map(|((_, from), (_, to))| {
            [0, 1].map(|side| {
                iproduct!(&from[side], &to[side]).map(|(from, to)| sides[side].between(*from, *to)).collect()
            })
        }));
        [0, 1].map(|gains| each.iter().map(|ports| gained(ports, gains)).collect())
    }

    /// The connections with ranges and names that one side has and the other lacks.
    pub fn outside(&self, index: usize, gains: usize) -> PerDirection<Vec<Connection<'a>>> {
        if !self.is_wanted(index) {
            return PerDirection::default();
        }
        let (sides, id) = (self.sides, self.ids[index]);
        let own = Vec::from_iter(self.classes[index].iter().map(|(family, classes)| (*family, classes)));
        let classes = own.iter().flat_map(|(_, classes)| sides.into_iter().zip(*classes));
        let classes = classes.flat_map(|(matrix, classes)| classes.iter().map(move |class| (matrix, *class)));
        let gained_with = |classes: &[Vec<usize>; 2], direction, remote: Remote<'_>| {
            let allowed = |side: usize| {
                classes[side].iter().map(|class| sides[side].allowed(*class, direction, remote)).collect()
            };
            gained(&[0, 1].map(allowed), gains)
        };
        let mut outside = PerDirection::from_fn(|direction| {
            let boundaries = classes.clone().flat_map(|(matrix, class)| matrix.boundaries(class, direction));
            with_ranges(id, direction, boundaries.collect(), |address| {
                let own = own.iter().filter(|(family, _)| *family == Family::of(address));
                own.map(|(_, classes)| gained_with(classes, direction, Remote::Address(address))).collect()
            })
        });
        // On any other port a name changes only with its address, and the ranges show that.
        let by_name = Names::new(classes, sides[0].classes.addressing).summaries(
            &own,
            Wanted::OfItsRules,
            |classes, name| gained_with(classes, Direction::Egress, name),
        );
        outside.egress.extend(with_names(id, by_name));
        outside
    }
}

fn gained(ports: &[Ports; 2], gains: usize) -> Ports {
    ports[gains].without(&ports[1 - gains])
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
