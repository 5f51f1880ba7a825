//! Compares groups of workloads that the policies treat alike, so that the work does not grow with the pairs.
//!
//! Most peers match a few pods, and would give nearly every workload a group of its own. So wide groups are formed
//! and compared as if those peers were not there. Each is made of exact groups, and of those only the pairs that
//! such a peer joins are compared again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::Hash,
};

use itertools::Itertools;
use policy::{Direction, Location, PerDirection, Port};

use super::workloads::Workloads;
use crate::{
    inventory::ObjectRef,
    matrix::{Matrix, RuleEntry, SetId},
    ports::PortSummary,
    reach::Reachability,
};

/// A group of sources and one of destinations, both wide or both exact.
pub(super) type Pair = [usize; 2];

/// A group is known by its index here.
#[derive(derive_more::Deref)]
pub(super) struct Groups<'a> {
    pub ids: Vec<&'a ObjectRef>,
    #[deref(forward)]
    groups: Vec<Group>,
    /// The exact group of each workload as a source, and as a destination.
    pub of: PerDirection<Vec<usize>>,
}

#[derive(Default)]
pub(super) struct Group {
    /// Sorted indexes of `ids`.
    pub members: Vec<usize>,
    /// For a wide group, its exact ones.
    pub parts: Vec<usize>,
    /// For an exact group, its wide one.
    pub whole: Option<usize>,
}

impl<'a> Groups<'a> {
    /// With what closes and opens for some pairs. Any other exact pair is as its wide one, and any other wide one
    /// has no change.
    pub fn compare(workloads: &Workloads<'a>) -> (Self, BTreeMap<Pair, [PortSummary; 2]>) {
        let wide = workloads.sides.map(|matrix| matrix.with_peers(|set| !is_narrow(matrix, set)));
        let wide = wide.each_ref();
        let mut groups = Self { ids: workloads.ids.clone(), groups: Vec::new(), of: PerDirection::default() };
        Direction::ALL.into_iter().for_each(|direction| groups.add(workloads, wide, direction));
        let mut pairs = BTreeMap::new();
        for side in 0..2 {
            let of_wide = groups.connected(workloads, wide[side], side).into_iter().map(|pair| (pair, wide));
            let of_exact = groups.joined(workloads, side).into_iter().map(|pair| (pair, workloads.sides));
            for (pair, sides) in of_wide.chain(of_exact) {
                let [from, to] = pair.map(|group| groups[group].members[0]);
                if workloads.is_wanted(from) || workloads.is_wanted(to) {
                    pairs.entry(pair).or_insert_with(|| workloads.between(sides, from, to));
                }
            }
        }
        (groups, pairs)
    }

    /// The wide pair of an exact one.
    pub fn whole(&self, [from, to]: Pair) -> Option<Pair> {
        Some([self[from].whole?, self[to].whole?])
    }

    /// How many pairs of workloads it has.
    pub fn size(&self, [from, to]: Pair) -> usize {
        self[from].members.len() * self[to].members.len()
    }

    fn add(&mut self, workloads: &Workloads<'a>, wide: [&Matrix<'_>; 2], direction: Direction) {
        let keys = |sides: [&Matrix<'_>; 2]| {
            let alike = sides.map(|matrix| alike(matrix, direction));
            numbered(workloads.classes.iter().enumerate().map(|(index, own)| {
                let own = own.iter().map(|(family, classes)| {
                    (
                        *family,
                        [0, 1].map(|side| {
                            BTreeSet::from_iter(classes[side].iter().map(|class| alike[side][*class]))
                        }),
                    )
                });
                (workloads.is_wanted(index), BTreeSet::from_iter(own))
            }))
        };
        let (mut known, groups) = (HashMap::new(), &mut self.groups);
        for (index, (wide, exact)) in keys(wide).into_iter().zip(keys(workloads.sides)).enumerate() {
            let [whole, part] = [None, Some(exact)].map(|exact| {
                let group = *known.entry((wide, exact)).or_insert_with(|| {
                    groups.push(Group::default());
                    groups.len() - 1
                });
                groups[group].members.push(index);
                group
            });
            if groups[part].whole.replace(whole).is_none() {
                groups[whole].parts.push(part);
            }
            self.of[direction].push(part);
        }
    }

    /// The wide pairs that may connect on one side.
    fn connected(&self, workloads: &Workloads<'a>, wide: &Matrix<'_>, side: usize) -> Vec<Pair> {
        let classes = |direction: Direction| {
            let groups = self.of[direction].iter().filter_map(|part| self[*part].whole).unique();
            groups.flat_map(|group| {
                workloads.classes_of(self[group].members[0], side).map(move |class| (class, group))
            })
        };
        let destinations = classes(Direction::Ingress).into_group_map();
        let mut rows = Reachability::among(wide, None, destinations.keys().copied().sorted_unstable());
        let mut pairs = Vec::new();
        for (class, from) in classes(Direction::Egress) {
            pairs.extend(
                rows.of(class).iter().flat_map(|(class, _)| &destinations[class]).map(|to| [from, *to]),
            );
        }
        pairs
    }

    /// The exact pairs where a narrow peer of one end matches the other, on one side.
    fn joined(&self, workloads: &Workloads<'a>, side: usize) -> HashSet<Pair> {
        let (matrix, mut pairs) = (workloads.sides[side], HashSet::new());
        for direction in Direction::ALL {
            let mut known = HashMap::new();
            for &own in self.of[direction].iter().unique() {
                let classes = workloads.classes_of(self[own].members[0], side);
                let entries = classes.flat_map(|class| matrix.tiers(class, direction).0).flatten();
                for set in
                    entries.flat_map(|entry| &entry.sets).filter(|set| is_narrow(matrix, **set)).unique()
                {
                    let others = known.entry(*set).or_insert_with(|| {
                        let members =
                            matrix.sets[*set].iter().flat_map(|class| &matrix.classes[*class].workloads);
                        let groups = members
                            .map(|index| self.of[direction.opposite()][workloads.indexes[side][*index]]);
                        Vec::from_iter(groups.unique())
                    });
                    pairs.extend(others.iter().map(|other| direction.pick([own, *other], [*other, own])));
                }
            }
        }
        pairs
    }
}

/// With this bound, disjoint sets that are not narrow have no more pairs than there are classes.
fn is_narrow(matrix: &Matrix<'_>, set: SetId) -> bool {
    matrix.sets[set].len() <= matrix.classes.len().isqrt()
}

/// A number for each class. Two with the same get the same verdicts as the end that decides `direction`.
fn alike(matrix: &Matrix<'_>, direction: Direction) -> Vec<usize> {
    let others = matrix.policies.iter().flat_map(|compiled| &compiled.entries[direction.opposite()]);
    let mut sets_of = vec![Vec::new(); matrix.classes.len()];
    for set in others.clone().flat_map(|entry| &entry.sets).chain([&matrix.trusted.set]).unique() {
        matrix.sets[*set].iter().for_each(|class| sets_of[*class].push(*set));
    }
    let can_match = |entry: &&RuleEntry<'_>| !entry.sets.is_empty() || !entry.straddled.is_empty();
    let ports = others.filter(can_match).flat_map(|entry| &*entry.rule.ports);
    let names: HashSet<_> =
        ports.filter_map(|port| if let Port::Named(name) = port { Some(name) } else { None }).collect();
    numbered(matrix.classes.iter().zip(sets_of).enumerate().map(|(index, (class, sets))| {
        let destination = class.flow_end.pod.filter(|_| direction == Direction::Ingress);
        let (tiers, is_isolated) = matrix.tiers(index, direction);
        let rules = tiers.map(|tier| {
            Vec::from_iter(tier.filter(can_match).map(|entry| {
                let unresolved = entry
                    .rule
                    .ports
                    .iter()
                    .filter(|port| destination.is_none() && matches!(port, Port::Named(_)));
                let addresses = (!entry.straddled.is_empty()).then_some(&entry.addresses);
                (
                    entry.rule.action,
                    &entry.sets,
                    addresses,
                    entry.ports(destination),
                    Vec::from_iter(unresolved),
                )
            }))
        });
        let named =
            destination.into_iter().flat_map(|pod| &*pod.ports).filter(|(name, _)| names.contains(name));
        let place = Some(class.flow_end.at).filter(|at| matches!(at, Location::Within(_)));
        (class.family, place, sets, Vec::from_iter(named), rules, is_isolated)
    }))
}

/// Equal keys get equal numbers.
fn numbered<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut known = HashMap::new();
    keys.enumerate().map(|(index, key)| *known.entry(key).or_insert(index)).collect()
}
