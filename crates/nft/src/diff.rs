//! How a table differs from an earlier state.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Chain, Element, Name, Set, SetKind, Table, Verdict};

/// Names what differs, and holds its earlier state. The later table has the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diff {
    pub added_sets: BTreeSet<Name>,
    pub removed_sets: BTreeSet<Name>,
    /// Each counter that only one state has, and whether that is the later.
    pub counters: BTreeMap<Name, bool>,
    /// Each chain that was added (`None`), changed or removed, as it was.
    pub chains: BTreeMap<Name, Option<Chain>>,
    /// The changes within sets that both states have.
    pub elements: BTreeMap<Name, BTreeMap<Element, ElementChange>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ElementChange {
    Added(Option<Verdict>),
    Removed(Option<Verdict>),
    Repointed { from: Verdict, to: Verdict },
}

impl ElementChange {
    pub(crate) fn between(old: Option<&Option<Verdict>>, new: Option<&Option<Verdict>>) -> Option<Self> {
        match (old, new) {
            (None, Some(new)) => Some(Self::Added(new.clone())),
            (Some(old), None) => Some(Self::Removed(old.clone())),
            (Some(Some(from)), Some(Some(to))) if from != to => {
                Some(Self::Repointed { from: from.clone(), to: to.clone() })
            }
            _ => None,
        }
    }
}

impl Diff {
    /// Compares whole tables, which must have no [`Table::clashes`].
    pub fn between(old: &Table, new: &Table) -> Self {
        let only_in = |a: &Table, b: &Table| {
            a.sets.keys().filter(|name| !b.sets.contains_key(*name)).cloned().collect()
        };
        let mut diff =
            Self { added_sets: only_in(new, old), removed_sets: only_in(old, new), ..Self::default() };
        let counters = old.counters.symmetric_difference(&new.counters);
        diff.counters = counters.map(|name| (name.clone(), new.counters.contains(name))).collect();
        for name in old.chains.keys().chain(new.chains.keys()) {
            if old.chains.get(name) != new.chains.get(name) {
                diff.chains.insert(name.clone(), old.chains.get(name).cloned());
            }
        }
        for (name, new) in &new.sets {
            let Some(old) = old.sets.get(name) else { continue };
            for element in old.elements.keys().chain(new.elements.keys()) {
                diff.note(
                    name,
                    *element,
                    ElementChange::between(old.elements.get(element), new.elements.get(element)),
                );
            }
        }
        diff
    }

    /// The earlier state, given the later. A set that has been removed comes back empty.
    pub fn undo(&self, mut table: Table) -> Table {
        table.counters = &table.counters ^ &self.counters.keys().cloned().collect();
        table.sets.retain(|name, _| !self.added_sets.contains(name));
        table
            .sets
            .extend(self.removed_sets.iter().map(|name| (name.clone(), Set::new(SetKind::Foreign, []))));
        table.chains.retain(|name, _| !self.chains.contains_key(name));
        table.chains.extend(self.chains.iter().filter_map(|(name, old)| Some((name.clone(), old.clone()?))));
        for (name, changes) in &self.elements {
            let Some(set) = table.sets.get_mut(name) else { continue };
            for (&element, change) in changes {
                match change {
                    ElementChange::Added(_) => set.elements_mut().remove(&element),
                    ElementChange::Removed(verdict) => set.elements_mut().insert(element, verdict.clone()),
                    ElementChange::Repointed { from, .. } => {
                        set.elements_mut().insert(element, Some(from.clone()))
                    }
                };
            }
        }
        table
    }

    /// A chain as it is in the later table, or (unless `after`) as it was.
    pub fn chain<'a>(&'a self, later: &'a Table, name: &str, after: bool) -> Option<&'a Chain> {
        match self.chains.get(name) {
            Some(old) if !after => old.as_ref(),
            _ => later.chains.get(name),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn note(&mut self, set: &Name, element: Element, change: Option<ElementChange>) {
        if let Some(change) = change {
            self.elements.entry(set.clone()).or_default().insert(element, change);
        }
    }
}
