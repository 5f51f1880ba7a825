//! Orders a difference into commits.
//!
//! A commit is not atomic for a packet in flight: one lookup can see the old state and the next
//! the new. So the table first narrows to what both states allow, and widens only once no packet
//! can still be holding a part of the old state.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use nft::{Action, Chain, Diff, Element, ElementChange, Match, Name, Op, Rule, Table, Verdict};

use crate::names::{self, Role};

/// Longer than a packet's walk through the table. No commit that allows may follow one that
/// denies sooner than this.
pub const SETTLING_TIME: Duration = Duration::from_millis(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub effect: Effect,
    pub ops: Vec<Op>,
}

/// What a change can do to verdicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    Denies,
    Mixed,
    Allows,
}

impl Effect {
    pub fn denies(self) -> bool {
        matches!(self, Self::Denies | Self::Mixed)
    }

    pub fn allows(self) -> bool {
        matches!(self, Self::Allows | Self::Mixed)
    }

    pub fn of(denies: bool, allows: bool) -> Self {
        match (denies, allows) {
            (false, false) => Self::None,
            (true, false) => Self::Denies,
            (true, true) => Self::Mixed,
            (false, true) => Self::Allows,
        }
    }

    /// The effect of replacing one list of rules with another.
    fn of_rewrite(old: &[Rule], new: &[Rule]) -> Self {
        let (before, after) = (meanings(old), meanings(new));
        let added = after.difference(&before).map(|(_, action)| Self::of_adding(action));
        let removed = before.difference(&after).map(|(_, action)| Self::of_adding(action).reversed());
        added
            .chain(removed)
            .fold(Self::None, |a, b| Self::of(a.denies() || b.denies(), a.allows() || b.allows()))
    }

    fn of_adding(action: &Action) -> Self {
        match action {
            Action::Verdict(Verdict::Continue) => Self::None,
            Action::Verdict(Verdict::Accept | Verdict::Return) => Self::Allows,
            Action::Verdict(Verdict::Drop) | Action::Reset | Action::Reject => Self::Denies,
            Action::Verdict(Verdict::Jump(_) | Verdict::Goto(_)) | Action::Map(..) | Action::Foreign => {
                Self::Mixed
            }
        }
    }

    fn reversed(self) -> Self {
        Self::of(self.allows(), self.denies())
    }
}

fn meanings(rules: &[Rule]) -> HashSet<(&[Match], &Action)> {
    rules.iter().map(Rule::meaning).collect()
}

/// The commits of a plan, in order. Empty ones are left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// Builds what nothing points to yet. A packet would find a chain empty that is created in
    /// the commit that points to it.
    Prepare,
    Deny,
    /// Each change that both denies and allows, in one piece.
    Swap,
    Allow,
    /// Removes what nothing points to any more.
    Finish,
}

impl Step {
    fn effect(self) -> Effect {
        match self {
            Self::Prepare | Self::Finish => Effect::None,
            Self::Deny => Effect::Denies,
            Self::Swap => Effect::Mixed,
            Self::Allow => Effect::Allows,
        }
    }

    fn of(effect: Effect) -> Self {
        match effect {
            Effect::Denies => Self::Deny,
            Effect::Mixed => Self::Swap,
            Effect::Allows | Effect::None => Self::Allow,
        }
    }
}

pub(crate) fn plan(diff: &Diff, table: &Table) -> Vec<Commit> {
    let mut plan = Plan { diff, table, steps: BTreeMap::new() };
    plan.additions();
    plan.rewrites();
    plan.elements();
    plan.removals();
    plan.steps.into_iter().map(|(step, ops)| Commit { effect: step.effect(), ops }).collect()
}

/// Deletes a table. Its hooks go first, since a packet that met half-deleted sets would be dropped.
pub fn dismantle(table: &Table) -> Vec<Commit> {
    let hooked = table.chains.iter().filter(|(_, chain)| chain.base.is_some());
    let unhook = hooked.map(|(name, _)| Op::DeleteChain(name.clone())).collect();
    // Marked as they are, the two keep the settling time on either side of the first.
    vec![
        Commit { effect: Effect::Mixed, ops: unhook },
        Commit { effect: Effect::Allows, ops: vec![Op::DeleteTable] },
    ]
}

struct Plan<'a> {
    diff: &'a Diff,
    table: &'a Table,
    steps: BTreeMap<Step, Vec<Op>>,
}

impl<'a> Plan<'a> {
    fn push(&mut self, step: Step, op: Op) {
        self.steps.entry(step).or_default().push(op);
    }

    /// Each chain that differs, as it was and as it is.
    fn chains(&self) -> impl Iterator<Item = (&'a Name, Option<&'a Chain>, Option<&'a Chain>)> + use<'a> {
        let table = self.table;
        self.diff.chains.iter().map(move |(name, old)| (name, old.as_ref(), table.chains.get(name)))
    }

    fn additions(&mut self) {
        let (diff, table) = (self.diff, self.table);
        let sets = || diff.added_sets.iter().map(|name| (name, &table.sets[name]));
        let chains: Vec<_> = self
            .chains()
            .filter_map(|(name, old, new)| Some((name, new.filter(|_| old.is_none())?)))
            .collect();
        let step = |chain: &Chain| if chain.base.is_some() { Step::Deny } else { Step::Prepare };
        for (name, set) in sets() {
            self.push(Step::Prepare, Op::AddSet(name.clone(), set.kind));
        }
        for &(name, chain) in &chains {
            self.push(step(chain), Op::AddChain(name.clone(), chain.base));
        }
        for &(name, chain) in chains.iter().filter(|(_, chain)| !chain.rules.is_empty()) {
            self.push(step(chain), Op::Rewrite(name.clone(), chain.rules.clone()));
        }
        for (name, set) in sets().filter(|(_, set)| !set.elements.is_empty()) {
            let elements = set.elements.iter().map(|(element, verdict)| (*element, verdict.clone()));
            self.push(Step::Prepare, Op::AddElements(name.clone(), elements.collect()));
        }
    }

    fn rewrites(&mut self) {
        let changes = self.diff.elements.values().flat_map(BTreeMap::values);
        let crossed: HashSet<&Name> = changes
            .flat_map(|change| match change {
                ElementChange::Repointed { from, to } => [from.target(), to.target()],
                ElementChange::Added(verdict) | ElementChange::Removed(verdict) => {
                    [verdict.as_ref().and_then(Verdict::target), None]
                }
            })
            .flatten()
            .collect();
        for (name, old, new) in self.chains() {
            let (Some(old), Some(new)) = (old, new) else { continue };
            let mut effect = Effect::of_rewrite(&old.rules, &new.rules);
            // A pod that moves in or out could meet the version that was never its own, so
            // this chain passes through what the two versions share.
            if effect == Effect::Mixed && crossed.contains(name) {
                let before = meanings(&old.rules);
                let shared =
                    |rule: &&Rule| rule.action != Verdict::Accept.into() || before.contains(&rule.meaning());
                self.push(
                    Step::Deny,
                    Op::Rewrite(name.clone(), new.rules.iter().filter(shared).cloned().collect()),
                );
                effect = Effect::Allows;
            }
            self.push(Step::of(effect), Op::Rewrite(name.clone(), new.rules.clone()));
        }
    }

    fn elements(&mut self) {
        for (name, changes) in &self.diff.elements {
            let (joining, leaving) = match names::role(name) {
                Role::Allows => (Step::Allow, Step::Deny),
                Role::Denies => (Step::Deny, Step::Allow),
                // A pod enters the guard after the map, and leaves it before.
                Role::Guards => (Step::Finish, Step::Prepare),
                Role::Accompanies => (Step::Prepare, Step::Finish),
            };
            // An address outside a map is closed while the lease holds and open otherwise, so an entry
            // that leads to a chain may do either.
            let step = |verdict: &Option<Verdict>, in_set, of_accept| match verdict {
                None => in_set,
                Some(Verdict::Accept) => of_accept,
                Some(_) => Step::Swap,
            };
            let mut added: BTreeMap<Step, Vec<(Element, Option<Verdict>)>> = BTreeMap::new();
            let mut removed: BTreeMap<Step, Vec<Element>> = BTreeMap::new();
            for (&element, change) in changes {
                match change {
                    ElementChange::Added(verdict) => {
                        added
                            .entry(step(verdict, joining, Step::Allow))
                            .or_default()
                            .push((element, verdict.clone()));
                    }
                    ElementChange::Removed(verdict) => {
                        removed.entry(step(verdict, leaving, Step::Deny)).or_default().push(element);
                    }
                    ElementChange::Repointed { from, to } => {
                        self.push(
                            Step::of(self.repointing(from, to)),
                            Op::Repoint(name.clone(), element, to.clone()),
                        );
                    }
                }
            }
            for (step, elements) in removed {
                self.push(step, Op::DeleteElements(name.clone(), elements));
            }
            for (step, elements) in added {
                self.push(step, Op::AddElements(name.clone(), elements));
            }
        }
    }

    /// Chains can be compared only if neither is being rewritten. Otherwise the pod moves in
    /// the middle step, while both are at their narrowest.
    fn repointing(&self, from: &Verdict, to: &Verdict) -> Effect {
        let steady_rules = |verdict: &Verdict| {
            let name = verdict.target()?;
            match (self.diff.chains.get(name).and_then(Option::as_ref), self.table.chains.get(name)) {
                (Some(_), Some(_)) => None,
                (old, new) => Some(&old.or(new)?.rules),
            }
        };
        match (from, to) {
            (Verdict::Accept, _) => Effect::Denies,
            (_, Verdict::Accept) => Effect::Allows,
            _ => match (steady_rules(from), steady_rules(to)) {
                (Some(old), Some(new)) => Effect::of_rewrite(old, new),
                _ => Effect::Mixed,
            },
        }
    }

    /// Rules go first, then sets, then chains, because each can refer to the next.
    fn removals(&mut self) {
        let chains: Vec<_> = self
            .chains()
            .filter_map(|(name, old, new)| Some((name, old.filter(|_| new.is_none())?)))
            .collect();
        for &(name, chain) in &chains {
            match chain.base {
                Some(_) => self.push(Step::Allow, Op::DeleteChain(name.clone())),
                None => self.push(Step::Finish, Op::Rewrite(name.clone(), Vec::new())),
            }
        }
        for name in &self.diff.removed_sets {
            self.push(Step::Finish, Op::DeleteSet(name.clone()));
        }
        for (name, _) in chains.into_iter().filter(|(_, chain)| chain.base.is_none()) {
            self.push(Step::Finish, Op::DeleteChain(name.clone()));
        }
    }
}
