//! A table as it should be, with the role of each of its chains and sets.

use std::{collections::BTreeSet, mem};

use nft::{Action, Base, Chain, Diff, Element, JournaledTable, Name, Op, Set, SetKind, Table, Verdict};

use super::{
    copies,
    effect::Effect,
    order::{self, Commit},
    retired::{Kind, Retired},
    role::{ChainRole, Roles, SetRole, original},
};

/// How a table that an earlier agent wrote is recognised.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The name of an empty chain. A table without it is replaced, and not changed in place.
    pub version: &'static str,
    /// These give the roles of objects that are read back and no longer desired.
    pub set_role: fn(&str) -> Option<SetRole>,
    pub chain_role: fn(&str) -> Option<ChainRole>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Add)]
pub struct TableSize {
    pub chains: usize,
    pub rules: usize,
    pub sets: usize,
    pub elements: usize,
    /// Those that are there for some policy's rules.
    pub policy_chains: usize,
    pub policy_sets: usize,
}

/// A set or a chain can be added only with its role:
///
/// ```
/// # fn add(table: &mut podfence_compiler::DesiredTable) {
/// table.add_set(&"ports".into(), nft::SetKind::Interfaces, podfence_compiler::SetRole::Restricts);
/// # }
/// ```
///
/// ```compile_fail,E0061
/// # fn add(table: &mut podfence_compiler::DesiredTable) {
/// table.add_set(&"ports".into(), nft::SetKind::Interfaces);
/// # }
/// ```
pub struct DesiredTable {
    layout: Layout,
    journaled: JournaledTable,
    roles: Roles,
    /// The objects whose roles may be needed only until the next plan.
    leaving: BTreeSet<Name>,
    /// Without it all that is removed goes in the next plan.
    retired: Option<Retired>,
    planned: bool,
    /// How many chains and sets are there for some policy's rules.
    from_policies: (usize, usize),
}

impl DesiredTable {
    pub fn new(layout: Layout) -> Self {
        let (journaled, roles, leaving) = Default::default();
        let mut table =
            Self { layout, journaled, roles, leaving, retired: None, planned: false, from_policies: (0, 0) };
        table.put_chain(layout.version.into(), ChainRole::Dispatches, Chain::default());
        table
    }

    /// A table that was read back, if it has this layout and nothing that could not be written again.
    pub fn like(layout: Layout, found: Table) -> Option<Self> {
        let is_foreign = |chain: &Chain| {
            chain.base == Some(Base::Foreign) || chain.rules.iter().any(|rule| rule.action == Action::Foreign)
        };
        if !found.chains.contains_key(layout.version)
            || found.chains.values().any(is_foreign)
            || found.sets.values().any(|set| set.kind == SetKind::Foreign)
        {
            return None;
        }
        let roles = Roles {
            sets: found
                .sets
                .keys()
                .filter_map(|name| Some((name.clone(), (layout.set_role)(original(name))?)))
                .collect(),
            chains: (found.chains.keys())
                .filter_map(|name| Some((name.clone(), (layout.chain_role)(original(name))?)))
                .collect(),
        };
        Some(Self { journaled: found.into(), roles, ..Self::new(layout) })
    }

    /// Takes all of another table, so that the next plan holds the difference.
    pub(crate) fn replace(&mut self, other: Self) {
        let diff = Diff::between(self.table(), other.table());
        let Table { sets, chains, counters } = other.table();
        self.retired.iter_mut().for_each(|retired| {
            retired.objects.retain(|(_, name)| {
                !sets.contains_key(name) && !chains.contains_key(name) && !counters.contains(name)
            })
        });
        self.roles.sets.extend(other.roles.sets.clone());
        self.roles.chains.extend(other.roles.chains.clone());
        diff.counters.into_iter().for_each(|(name, present)| self.put_counter(name, present));
        diff.removed_sets.iter().for_each(|name| self.remove_set(name));
        for name in diff.chains.into_keys() {
            match chains.get(&name) {
                Some(chain) => self.journaled.put_chain(name, Some(chain.clone())),
                None => self.remove_chain(name),
            }
        }
        for name in diff.added_sets.iter().chain(diff.elements.keys()) {
            self.journaled.put_set(name, sets[name].clone());
        }
    }

    pub(crate) fn set_role(&self, name: &str) -> Option<SetRole> {
        self.roles.set(name)
    }

    pub(crate) fn chain_role(&self, name: &str) -> Option<ChainRole> {
        self.roles.chain(name)
    }

    pub fn table(&self) -> &Table {
        self.journaled.table()
    }

    /// Adds an empty set, unless it is there.
    pub fn add_set(&mut self, name: &Name, kind: SetKind, role: SetRole) {
        self.roles.sets.insert(name.clone(), role);
        self.revive(Kind::Set, name);
        self.journaled.add_set(name, kind);
    }

    /// Adds a set unless it is there, and gives it these elements and no others.
    pub fn put_set(
        &mut self,
        name: &Name,
        kind: SetKind,
        role: SetRole,
        elements: impl IntoIterator<Item = Element>,
    ) {
        self.roles.sets.insert(name.clone(), role);
        self.revive(Kind::Set, name);
        self.journaled.put_set(name, Set::new(kind, elements));
    }

    pub fn remove_set(&mut self, name: &Name) {
        self.retire(Kind::Set, name.clone(), self.roles.is_from_policies(name));
    }

    /// Adds or replaces a chain.
    pub fn put_chain(&mut self, name: Name, role: ChainRole, chain: impl Into<Chain>) {
        self.roles.chains.insert(name.clone(), role);
        self.revive(Kind::Chain, &name);
        self.journaled.put_chain(name, Some(chain.into()));
    }

    pub fn remove_chain(&mut self, name: Name) {
        let is_branch = self.roles.chain(&name) == Some(ChainRole::Branch);
        self.retire(Kind::Chain, name, is_branch);
    }

    /// Sets whether the branches, the counters and the policies' sets that are removed may take several plans to go.
    pub(crate) fn remove_in_slices(&mut self, in_slices: bool) {
        if in_slices {
            self.retired.get_or_insert_default();
        } else {
            self.retired
                .take()
                .into_iter()
                .flat_map(|retired| retired.objects)
                .for_each(|(kind, name)| self.remove(kind, name));
        }
    }

    /// Whether the next plan has some of those to remove.
    pub(crate) fn has_retired(&self) -> bool {
        self.retired.as_ref().is_some_and(|retired| !retired.objects.is_empty())
    }

    /// Keeps a chain that may be on its way out. Returns whether it is there.
    pub(crate) fn keep_chain(&mut self, name: &Name) -> bool {
        self.revive(Kind::Chain, name);
        self.table().chains.contains_key(name)
    }

    fn revive(&mut self, kind: Kind, name: &Name) {
        self.retired.iter_mut().for_each(|retired| retired.revive(kind, name));
    }

    fn retire(&mut self, kind: Kind, name: Name, can_wait: bool) {
        match self.retired.as_mut().filter(|_| can_wait) {
            Some(retired) => retired.insert(kind, name),
            None => self.remove(kind, name),
        }
    }

    fn remove(&mut self, kind: Kind, name: Name) {
        self.leaving.insert(name.clone());
        match kind {
            Kind::Chain => self.journaled.put_chain(name, None),
            Kind::Set => self.journaled.remove_set(&name),
            Kind::Counter => self.journaled.put_counter(name, false),
        }
    }

    pub fn put_element(&mut self, set: &Name, element: Element, present: bool) {
        self.journaled.put_element(set, element, present);
    }

    /// Gives a map's element a verdict, or removes it.
    pub fn put_entry(&mut self, map: &Name, element: Element, verdict: Option<Verdict>) {
        self.journaled.put_entry(map, element, verdict);
    }

    pub fn put_counter(&mut self, name: Name, present: bool) {
        if present {
            self.revive(Kind::Counter, &name);
            self.journaled.put_counter(name, true);
        } else {
            self.retire(Kind::Counter, name, true);
        }
    }

    /// As of the last plan. It walks nothing, since it is asked for after each.
    pub fn size(&self) -> TableSize {
        let (Table { chains, sets, .. }, (rules, elements)) = (self.table(), self.journaled.size());
        let (policy_chains, policy_sets) = self.from_policies;
        TableSize { chains: chains.len(), rules, sets: sets.len(), elements, policy_chains, policy_sets }
    }

    /// Whether a table that was read back can be changed into this one in place.
    pub fn can_adopt(&self, found: &Table) -> bool {
        found.chains.contains_key(self.layout.version) && found.clashes(self.table()).is_empty()
    }

    /// Whether there is a last plan for [`DesiredTable::plan`] to build on.
    pub fn has_been_planned(&self) -> bool {
        self.planned
    }

    /// The commits that take the kernel from the last plan to [`DesiredTable::table`].
    pub fn plan(&mut self) -> Vec<Commit> {
        let table = self.journaled.table();
        let due = self
            .retired
            .as_mut()
            .map(|retired| (retired.take_slice(table), mem::take(&mut retired.has_grown)));
        let (due, has_grown) = due.unwrap_or_default();
        due.into_iter().for_each(|(kind, name)| self.remove(kind, name));
        let diff = self.journaled.take_diff();
        let mut commits = self.order(&diff);
        // The next plan removes branches that a packet may still be on its way to, so it must wait.
        if let Some(last) = commits.last_mut().filter(|_| has_grown && self.has_retired()) {
            last.effect = Effect::of(true, last.effect.allows());
        }
        commits
    }

    /// The commits that change in place a table that can be adopted, or that build one.
    pub fn plan_from(&mut self, found: Option<&Table>) -> Vec<Commit> {
        self.remove_in_slices(false);
        self.journaled.take_diff();
        // What is found may differ from the last plan too.
        self.planned = false;
        let diff = Diff::between(found.unwrap_or(&Table::default()), self.table());
        let Layout { set_role, chain_role, .. } = self.layout;
        for name in &diff.removed_sets {
            self.roles.sets.extend(set_role(original(name)).map(|role| (name.clone(), role)));
            self.leaving.insert(name.clone());
        }
        for name in diff.chains.keys().filter(|name| !self.journaled.table().chains.contains_key(*name)) {
            self.roles.chains.extend(chain_role(original(name)).map(|role| (name.clone(), role)));
            self.leaving.insert(name.clone());
        }
        let mut commits = self.order(&diff);
        if let (None, Some(first)) = (found, commits.first_mut()) {
            first.ops.insert(0, Op::AddTable);
        }
        commits
    }

    fn order(&mut self, diff: &Diff) -> Vec<Commit> {
        let (table, roles) = (self.journaled.table(), &mut self.roles);
        let commits = match copies::table_between(diff, table, roles) {
            None => order::commits(diff, table, roles),
            Some(between) => {
                self.leaving.extend(between.chains.keys().chain(between.sets.keys()).cloned());
                let mut there =
                    order::commits(&Diff::between(&diff.undo(table.clone()), &between), &between, roles);
                let mut back = order::commits(&Diff::between(&between, table), table, roles);
                // No packet that set out for an old chain is still on its way when that name is used again.
                there
                    .last_mut()
                    .into_iter()
                    .chain(back.first_mut())
                    .for_each(|each| each.effect = Effect::Mixed);
                there.into_iter().chain(back).collect()
            }
        };
        for name in mem::take(&mut self.leaving) {
            if !table.chains.contains_key(&name) {
                roles.chains.remove(&name);
            }
            if !table.sets.contains_key(&name) {
                roles.sets.remove(&name);
            }
        }
        let comes_or_goes =
            |(name, old): (&Name, &Option<Chain>)| old.is_some() != table.chains.contains_key(name);
        if !self.planned
            || diff.chains.iter().any(comes_or_goes)
            || diff.added_sets.len() + diff.removed_sets.len() > 0
        {
            self.from_policies = (
                roles.chains.values().filter(|role| role.is_from_policies()).count(),
                roles.sets.values().filter(|role| role.is_from_policies()).count(),
            );
        }
        self.planned = true;
        commits
    }
}
