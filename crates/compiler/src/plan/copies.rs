//! Changes that no order of commits makes safe.
//!
//! Under ClusterNetworkPolicy a pod's verdict rests on several chains, and on sets that deny or
//! pass. If two of them change together, a mixture of old and new can allow what neither state
//! does. Then all that changes is built as a copy, each pod moves to it by its one map entry, and
//! moves back once the originals have been made anew.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nft::{Chain, Diff, Element, ElementChange, Name, Rule, SetKind, Side, Table, Verdict};

use super::role::{ChainRole, Roles, SetRole};

/// The table to pass through on the way to `table`, if the change needs one.
pub(super) fn table_between(diff: &Diff, table: &Table, roles: &mut Roles) -> Option<Table> {
    let means_the_same =
        |a: &Chain, b: &Chain| a.rules.iter().map(Rule::meaning).eq(b.rules.iter().map(Rule::meaning));
    let chains = diff
        .chains
        .iter()
        .filter_map(|(name, old)| (!means_the_same(old.as_ref()?, table.chains.get(name)?)).then_some(name));
    let sets = diff.elements.keys().filter(|name| roles.set(name) != Some(SetRole::Allows));
    let changed = chains.chain(sets).filter(|name| roles.is_from_policies(name)).collect();
    let mut change = Change { diff, table, roles, changed, below: HashMap::new() };
    change.needs_copies().then(|| change.with_copies())
}

/// What is changed for a pod. Sets of one sort can change together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Entry,
    Chain(&'a Name),
    Peers,
    /// An ingress rule looks these up apart from its peers.
    OwnPorts,
}

struct Change<'a> {
    diff: &'a Diff,
    table: &'a Table,
    roles: &'a mut Roles,
    /// The chains, and the sets that deny or pass, which are changed in place.
    changed: BTreeSet<&'a Name>,
    /// Those of them that each chain leads to, before (`false`) and after.
    below: HashMap<(&'a Name, bool), BTreeSet<&'a Name>>,
}

impl<'a> Change<'a> {
    /// A pod that comes or goes is never at risk, since it does so in a step of its own.
    fn needs_copies(&mut self) -> bool {
        let (diff, table) = (self.diff, self.table);
        let is_repointed = |change: &ElementChange| matches!(change, ElementChange::Repointed { .. });
        let moves = diff.elements.values().flat_map(BTreeMap::values).any(is_repointed);
        let sort = |name: &&'a Name| match table.sets.get(*name).map(|set| set.kind) {
            None => Part::Chain(name),
            Some(SetKind::Services(_) | SetKind::InterfaceServices) => Part::OwnPorts,
            Some(_) => Part::Peers,
        };
        if BTreeSet::from_iter(self.changed.iter().map(sort)).len() + usize::from(moves) < 2 {
            return false;
        }
        for (map, set) in &table.sets {
            let Some(SetRole::Dispatches(side)) = self.roles.set(map) else { continue };
            for (key, new) in set.elements.iter() {
                let (old, new) = match (diff.elements.get(map).and_then(|changes| changes.get(key)), new) {
                    (Some(ElementChange::Repointed { from, to }), _) => (from, to),
                    (None, Some(same)) => (same, same),
                    _ => continue,
                };
                if ![old, new]
                    .into_iter()
                    .any(|verdict| self.roles.target(verdict) == Some(ChainRole::Ordered))
                {
                    continue;
                }
                let mut parts = BTreeSet::from_iter((old != new).then_some(Part::Entry));
                for (verdict, after) in [(old, false), (new, true)] {
                    let reached = verdict.target().map(|chain| self.reach(chain, after)).unwrap_or_default();
                    parts.extend(reached.iter().filter_map(|name| {
                        match sort(name) {
                            Part::OwnPorts if side == Side::Source => Some(Part::Peers),
                            Part::OwnPorts => diff.elements[*name]
                                .keys()
                                .any(|port| is_port_of(port, key))
                                .then_some(Part::OwnPorts),
                            part => Some(part),
                        }
                    }));
                }
                if parts.len() > 1 {
                    return true;
                }
            }
        }
        false
    }

    /// The changed objects among a chain or set and all that it leads to.
    fn reach(&mut self, name: &'a Name, after: bool) -> BTreeSet<&'a Name> {
        let mut reached = BTreeSet::from_iter(self.changed.get(name).copied());
        let Some(chain) = self.diff.chain(self.table, name, after) else { return reached };
        if let Some(known) = self.below.get(&(name, after)) {
            return known.clone();
        }
        // Someone may have left a loop in the table.
        self.below.insert((name, after), BTreeSet::new());
        for next in chain.rules.iter().flat_map(Rule::references) {
            if self.roles.is_from_policies(next) {
                reached.extend(self.reach(next, after));
            }
        }
        self.below.insert((name, after), reached.clone());
        reached
    }

    fn with_copies(mut self) -> Table {
        let (diff, table) = (self.diff, self.table);
        let mut affected = Vec::from_iter(table.chains.keys().chain(table.sets.keys()));
        affected.retain(|name| self.roles.is_from_policies(name) && !self.reach(name, true).is_empty());
        // A killed agent may have left copies.
        let is_free = |copy: &Name| !diff.chains.contains_key(copy) && !diff.removed_sets.contains(copy);
        let copies: HashMap<&Name, Name> =
            affected.into_iter().filter_map(|name| Some((name, self.roles.copy(name, is_free)?))).collect();
        let renamed = |name: &Name| copies.get(name).unwrap_or(name).clone();

        let mut between = Table {
            counters: table.counters.clone(),
            sets: table.sets.iter().map(|(name, set)| (renamed(name), set.clone())).collect(),
            chains: table.chains.iter().map(|(name, chain)| (renamed(name), chain.clone())).collect(),
        };
        for rule in between.chains.values_mut().flat_map(|chain| &mut chain.rules) {
            rule.rename(|name| *name = renamed(name));
        }
        for verdict in between.sets.values_mut().flat_map(|set| set.elements_mut().values_mut()) {
            if let Some(Verdict::Jump(chain)) = verdict {
                *chain = renamed(chain);
            }
        }
        between
    }
}

fn is_port_of(port: &Element, pod: &Element) -> bool {
    match *port {
        Element::Service(address, ..) => *pod == Element::Address(address),
        Element::InterfaceService(index, ..) => *pod == Element::Interface(index),
        _ => false,
    }
}
