//! The connections that open, or those that close. They are held by groups, since they can be as many as the pairs.

use std::{collections::BTreeMap, rc::Rc};

use itertools::{Itertools, iproduct};
use policy::{Direction, PerDirection};
use serde::{Serialize, Serializer};

use super::groups::{Groups, Pair};
use crate::{
    inventory::ObjectRef,
    ports::{PortSummary, Ports},
    reach::{Connection, ConnectionPeer},
};

pub struct Changes<'a> {
    pub(super) groups: Rc<Groups<'a>>,
    /// An exact pair is here only if it differs from its wide one, and only then may it have no ports.
    pub(super) pairs: BTreeMap<Pair, PortSummary>,
    /// For each workload, those with ranges and names.
    pub(super) outside: Vec<PerDirection<Vec<Connection<'a>>>>,
}

impl<'a> Changes<'a> {
    pub(super) fn new<'s>(
        groups: Rc<Groups<'a>>,
        compared: impl Iterator<Item = (Pair, &'s PortSummary)>,
        outside: Vec<PerDirection<Vec<Connection<'a>>>>,
    ) -> Self {
        let mut pairs = BTreeMap::from_iter(compared.map(|(pair, summary)| (pair, summary.clone())));
        prune(&groups, &mut pairs);
        // A wide pair that is mostly exceptions is shorter as its parts.
        let exceptions = pairs.keys().filter_map(|pair| groups.whole(*pair)).counts();
        for (whole, count) in exceptions {
            let [from, to] = whole.map(|group| &groups[group].parts);
            if 2 * count >= from.len() * to.len()
                && let Some(summary) = pairs.remove(&whole)
            {
                for (from, to) in iproduct!(from, to) {
                    pairs.entry([*from, *to]).or_insert_with(|| summary.clone());
                }
            }
        }
        prune(&groups, &mut pairs);
        Self { groups, pairs, outside }
    }

    pub fn len(&self) -> usize {
        let (groups, mut listed, mut excepted) = (&self.groups, 0, 0);
        for (pair, summary) in &self.pairs {
            listed += if summary.ports.is_empty() { 0 } else { groups.size(*pair) };
            excepted += if self.excepted_from(*pair).is_some() { groups.size(*pair) } else { 0 };
        }
        let alone = (0..groups.ids.len())
            .filter(|index| !self.is_pair(*index, *index) && self.of_groups(*index, *index).is_some());
        let outside: usize = self.outside.iter().map(|own| own.egress.len() + own.ingress.len()).sum();
        listed + outside - excepted - alone.count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One by one, in the order of `reach`.
    pub fn connections(&self) -> impl Iterator<Item = Connection<'a>> {
        let groups = &self.groups;
        self.outside.iter().enumerate().flat_map(move |(from, outside)| {
            let own = groups.of.egress[from];
            let rows = groups[own]
                .whole
                .into_iter()
                .chain([own])
                .flat_map(|group| self.pairs.range([group, 0]..[group + 1, 0]));
            let destinations = rows.flat_map(|([_, to], _)| &groups[*to].members).sorted().dedup();
            let inside = destinations.filter_map(move |to| self.connection(from, *to));
            outside.ingress.iter().cloned().chain(inside).chain(outside.egress.iter().cloned())
        })
    }

    /// The wide pair that has changes from which an exact one differs.
    pub(super) fn excepted_from(&self, pair: Pair) -> Option<Pair> {
        self.groups.whole(pair).filter(|whole| self.pairs.contains_key(whole))
    }

    /// A workload reaches itself if one of its pods may reach another, so a bare pod does not.
    fn is_pair(&self, from: usize, to: usize) -> bool {
        from != to || self.groups.ids[from].kind != "Pod"
    }

    fn of_groups(&self, from: usize, to: usize) -> Option<&PortSummary> {
        let pair = [self.groups.of.egress[from], self.groups.of.ingress[to]];
        let summary = self.pairs.get(&pair).or_else(|| self.pairs.get(&self.groups.whole(pair)?));
        summary.filter(|summary| !summary.ports.is_empty())
    }

    pub(super) fn connection(&self, from: usize, to: usize) -> Option<Connection<'a>> {
        let summary = self.of_groups(from, to).filter(|_| self.is_pair(from, to))?;
        let [from, to] = [from, to].map(|index| ConnectionPeer::Workload(self.groups.ids[index]));
        Some(summary.clone().joining(from, to))
    }

    fn index_of(&self, id: &ObjectRef) -> Option<usize> {
        self.groups.ids.binary_search(&id).ok()
    }

    /// The ports between any of these workloads, without most repeats.
    pub(super) fn between<'i, I: Iterator<Item = &'i ObjectRef>>(
        &self,
        from: I,
        to: I,
    ) -> impl Iterator<Item = &Ports> {
        // Two of each group, since one may be a bare pod that is at the other end too.
        let few = |ids: I, direction: Direction| {
            let indexes = ids.filter_map(|id| self.index_of(id)).unique();
            let groups = indexes.into_group_map_by(|index| self.groups.of[direction][*index]);
            Vec::from_iter(groups.into_values().flat_map(|members| members.into_iter().take(2)))
        };
        let pairs = iproduct!(few(from, Direction::Egress), few(to, Direction::Ingress));
        pairs
            .filter(|(from, to)| self.is_pair(*from, *to))
            .filter_map(|(from, to)| Some(&self.of_groups(from, to)?.ports))
    }

    pub(super) fn outside_of(&self, id: &ObjectRef, direction: Direction) -> &[Connection<'a>] {
        self.index_of(id).map_or(&[], |index| &self.outside[index][direction])
    }
}

/// Drops the pairs that say no more than their absence would.
fn prune(groups: &Groups<'_>, pairs: &mut BTreeMap<Pair, PortSummary>) {
    let none = PortSummary::default();
    let implied = |pair| groups.whole(pair).and_then(|whole| pairs.get(&whole)).unwrap_or(&none);
    let needless = Vec::from_iter(
        pairs.iter().filter(|(pair, summary)| *summary == implied(**pair)).map(|(pair, _)| *pair),
    );
    for pair in needless {
        pairs.remove(&pair);
    }
}

impl Serialize for Changes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.connections())
    }
}
