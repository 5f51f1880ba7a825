//! A table that keeps its own difference as it is edited.

use std::{collections::BTreeMap, mem};

use crate::{Chain, Diff, Element, ElementChange, Name, Set, SetKind, Table, Verdict};

/// [`JournaledTable::take_diff`] equals [`Diff::between`] the table at the last call and now, but costs
/// in proportion to the edits. Edits that cancel out leave no trace.
#[derive(Debug, Default)]
pub struct JournaledTable {
    table: Table,
    /// What each edited chain was at the last call.
    chains: BTreeMap<Name, Option<Chain>>,
    sets: BTreeMap<Name, SetJournal>,
    counters: BTreeMap<Name, bool>,
    rules: usize,
    elements: usize,
}

#[derive(Debug)]
struct SetJournal {
    existed: bool,
    /// What each edited element was at the last call. Empty unless the set existed.
    elements: BTreeMap<Element, Option<Option<Verdict>>>,
}

impl SetJournal {
    fn record(&mut self, element: Element, old: Option<Option<Verdict>>) {
        if self.existed {
            self.elements.entry(element).or_insert(old);
        }
    }
}

impl From<Table> for JournaledTable {
    fn from(table: Table) -> Self {
        let rules = table.chains.values().map(|chain| chain.rules.len()).sum();
        let elements = table.sets.values().map(|set| set.elements.len()).sum();
        Self { table, rules, elements, ..Self::default() }
    }
}

impl JournaledTable {
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// How many rules the table has, and how many elements.
    pub fn size(&self) -> (usize, usize) {
        (self.rules, self.elements)
    }

    /// Adds, replaces or (with `None`) removes a chain.
    pub fn put_chain(&mut self, name: Name, chain: Option<Chain>) {
        self.rules += chain.as_ref().map_or(0, |chain| chain.rules.len());
        let old = match chain {
            Some(chain) => self.table.chains.insert(name.clone(), chain),
            None => self.table.chains.remove(&name),
        };
        self.rules -= old.as_ref().map_or(0, |chain| chain.rules.len());
        self.chains.entry(name).or_insert(old);
    }

    pub fn put_counter(&mut self, name: Name, present: bool) {
        let counters = &mut self.table.counters;
        let changed = if present { counters.insert(name.clone()) } else { counters.remove(&name) };
        if changed && self.counters.remove(&name).is_none() {
            self.counters.insert(name, present);
        }
    }

    /// Adds an empty set, unless it is there. A name always stands for one kind.
    pub fn add_set(&mut self, name: &Name, kind: SetKind) {
        self.journal(name);
        self.table.sets.entry(name.clone()).or_insert_with(|| Set::new(kind, []));
    }

    /// Adds a set unless it is there, and makes its elements those of `wanted`.
    pub fn put_set(&mut self, name: &Name, wanted: Set) {
        if self.table.sets.get(name) == Some(&wanted) {
            return;
        }
        if !self.journal(name).existed {
            self.elements += wanted.elements.len();
            self.elements -= self.table.sets.insert(name.clone(), wanted).map_or(0, |old| old.elements.len());
            return;
        }
        self.add_set(name, wanted.kind);
        let found = self.table.sets[name].elements.keys();
        for element in Vec::from_iter(found.chain(wanted.elements.keys()).copied()) {
            self.put(name, element, wanted.elements.get(&element).cloned());
        }
    }

    pub fn remove_set(&mut self, name: &Name) {
        self.journal(name);
        let elements = self.table.sets.remove(name).map(|set| set.elements).unwrap_or_default();
        self.elements -= elements.len();
        let journal = self.journal(name);
        elements.iter().for_each(|(element, verdict)| journal.record(*element, Some(verdict.clone())));
    }

    /// Makes an element present or absent.
    pub fn put_element(&mut self, set: &Name, element: Element, present: bool) {
        self.put(set, element, present.then_some(None));
    }

    /// Gives a map's element a verdict, or removes it.
    pub fn put_entry(&mut self, map: &Name, element: Element, verdict: Option<Verdict>) {
        self.put(map, element, verdict.map(Some));
    }

    fn put(&mut self, name: &Name, element: Element, value: Option<Option<Verdict>>) {
        let Some(set) = self.table.sets.get_mut(name) else { return };
        self.elements += usize::from(value.is_some());
        let old = match value {
            Some(value) => set.elements_mut().insert(element, value),
            None => set.elements_mut().remove(&element),
        };
        self.elements -= usize::from(old.is_some());
        self.journal(name).record(element, old);
    }

    fn journal(&mut self, set: &Name) -> &mut SetJournal {
        let existed = self.table.sets.contains_key(set);
        self.sets.entry(set.clone()).or_insert(SetJournal { existed, elements: BTreeMap::new() })
    }

    pub fn take_diff(&mut self) -> Diff {
        let mut diff = Diff {
            chains: mem::take(&mut self.chains),
            counters: mem::take(&mut self.counters),
            ..Diff::default()
        };
        diff.chains.retain(|name, old| old.as_ref() != self.table.chains.get(name));
        for (name, journal) in mem::take(&mut self.sets) {
            match (journal.existed, self.table.sets.get(&name)) {
                (false, None) => {}
                (false, Some(_)) => _ = diff.added_sets.insert(name),
                (true, None) => _ = diff.removed_sets.insert(name),
                (true, Some(set)) => {
                    for (element, old) in journal.elements {
                        diff.note(
                            &name,
                            element,
                            ElementChange::between(old.as_ref(), set.elements.get(&element)),
                        );
                    }
                }
            }
        }
        diff
    }
}
