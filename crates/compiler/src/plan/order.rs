//! Orders a difference into commits.
//!
//! A commit is not atomic for a packet in flight: one lookup can see the old state and the next
//! the new. So the table first narrows to what both states allow, and widens only once no packet
//! can still be holding a part of the old state.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use nft::{Action, Chain, Diff, Element, ElementChange, Match, Name, Op, Rule, Table, Verdict};

use super::{
    effect::{Effect, meanings},
    role::{ChainRole, Roles, SetRole},
};

/// Longer than a packet's walk through the table. No commit that allows may follow one that
/// denies sooner than this.
pub const SETTLING_TIME: Duration = Duration::from_millis(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub effect: Effect,
    pub ops: Vec<Op>,
}

/// The commits of a plan, in order. Empty ones are left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// Builds what nothing points to yet. A packet would find a chain empty that is created in
    /// the commit that points to it.
    Prepare,
    Deny,
    /// Pods with several chains leave the map, before any of those changes.
    Release,
    /// Each change that both denies and allows, in one piece. Addresses join the sets that pass.
    Swap,
    /// Addresses leave those sets. One that moves between two is passed throughout.
    Unpass,
    /// Pods with several chains enter the map, once all of those are as they should be.
    Claim,
    Allow,
    /// Removes what nothing points to any more.
    Finish,
}

impl Step {
    fn effect(self) -> Effect {
        match self {
            Self::Prepare | Self::Finish => Effect::None,
            Self::Deny => Effect::Denies,
            Self::Release | Self::Swap | Self::Unpass | Self::Claim => Effect::Mixed,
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

pub(super) fn commits(diff: &Diff, table: &Table, roles: &Roles) -> Vec<Commit> {
    let mut plan = Plan { diff, table, roles, steps: BTreeMap::new() };
    plan.additions();
    plan.rewrites();
    plan.elements();
    plan.removals();
    // A packet that still walks the old chains would skip the rules that this takes from under it.
    let needs_wait = |op: &Op| match op {
        Op::DeleteChain(chain) => roles.chain(chain) != Some(ChainRole::Allows),
        Op::DeleteSet(set) => {
            matches!(roles.set(set), None | Some(SetRole::Denies | SetRole::Passes | SetRole::Restricts))
        }
        _ => false,
    };
    let commit = |(step, ops): (Step, Vec<Op>)| {
        let effect =
            if step == Step::Finish && ops.iter().any(needs_wait) { Effect::Allows } else { step.effect() };
        Commit { effect, ops }
    };
    let mut commits = Vec::from_iter(plan.steps.into_iter().map(commit));
    // The old rules of another chain may lead to such a one. Its loss may do either to a packet on its way
    // there, so it waits for any commit before.
    let waits_for_all = |op: &Op| match op {
        Op::DeleteChain(chain) => !matches!(roles.chain(chain), Some(ChainRole::Allows | ChainRole::Ordered)),
        Op::DeleteSet(set) => roles.set(set).is_none(),
        _ => false,
    };
    if let [.., before, last] = &mut commits[..]
        && last.ops.iter().any(waits_for_all)
    {
        before.effect = Effect::of(true, before.effect.allows());
    }
    commits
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
    roles: &'a Roles,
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

    /// The branch that a rule leads to.
    fn branch(&self, rule: &'a Rule) -> Option<&'a Name> {
        match &rule.action {
            Action::Verdict(Verdict::Jump(name)) if self.roles.chain(name) == Some(ChainRole::Branch) => {
                Some(name)
            }
            _ => None,
        }
    }

    /// Takes rules of the later table, and leaves out those that accept and are not among the earlier ones. A branch
    /// that has none of them stays a jump. `None` if nothing is left out.
    fn shared(&self, rules: &'a [Rule], earlier: &HashSet<(&[Match], &Action)>) -> Option<Vec<Rule>> {
        let instead = |rule: &'a Rule| match self.branch(rule).and_then(|name| self.table.chains.get(name)) {
            Some(branch) => self.shared(&branch.rules, earlier),
            None => {
                (rule.action == Verdict::Accept.into() && !earlier.contains(&rule.meaning())).then(Vec::new)
            }
        };
        let all = Vec::from_iter(rules.iter().map(instead));
        let differs = all.iter().any(Option::is_some);
        differs.then(|| {
            all.into_iter()
                .zip(rules)
                .flat_map(|(instead, rule)| instead.unwrap_or_else(|| vec![rule.clone()]))
                .collect()
        })
    }

    /// A chain's rules with those of its branches in their places, before the change or after.
    fn flat(&self, chain: &'a Chain, after: bool) -> Cow<'a, [Rule]> {
        let branch = |rule: &'a Rule| self.branch(rule);
        if !chain.rules.iter().any(|rule| branch(rule).is_some()) {
            return Cow::Borrowed(&chain.rules);
        }
        // Someone may have left a loop in the table.
        let (mut flat, mut seen, mut rest) =
            (Vec::new(), HashSet::new(), Vec::from_iter(chain.rules.iter().rev()));
        while let Some(rule) = rest.pop() {
            match branch(rule) {
                None => flat.push(rule.clone()),
                Some(name) if seen.insert(name) => rest.extend(
                    self.diff.chain(self.table, name, after).iter().flat_map(|each| each.rules.iter().rev()),
                ),
                Some(_) => {}
            }
        }
        flat.into()
    }

    fn additions(&mut self) {
        let (diff, table) = (self.diff, self.table);
        let sets = || diff.added_sets.iter().map(|name| (name, &table.sets[name]));
        let chains: Vec<_> = self
            .chains()
            .filter_map(|(name, old, new)| Some((name, new.filter(|_| old.is_none())?)))
            .collect();
        let step = |chain: &Chain| if chain.base.is_some() { Step::Deny } else { Step::Prepare };
        for (name, _) in diff.counters.iter().filter(|(_, added)| **added) {
            self.push(Step::Prepare, Op::AddCounter(name.clone()));
        }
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
            if self.roles.chain(name) == Some(ChainRole::Ordered) {
                let effect = Effect::of_ordered_rewrite(&old.rules, &new.rules, self.roles);
                self.push(Step::of(effect), Op::Rewrite(name.clone(), new.rules.clone()));
                continue;
            }
            let (old_rules, new_rules) = (self.flat(old, false), self.flat(new, true));
            let mut effect = Effect::of_rewrite(&old_rules, &new_rules, self.roles);
            // A pod that moves in or out could meet the version that was never its own, so
            // this chain passes through what the two versions share.
            if effect == Effect::Mixed && crossed.contains(name) {
                let shared =
                    self.shared(&new.rules, &meanings(&old_rules)).unwrap_or_else(|| new.rules.clone());
                self.push(Step::Deny, Op::Rewrite(name.clone(), shared));
                effect = Effect::Allows;
            }
            self.push(Step::of(effect), Op::Rewrite(name.clone(), new.rules.clone()));
        }
    }

    fn elements(&mut self) {
        let restricting =
            self.diff.elements.iter().filter(|(set, _)| self.roles.set(set) == Some(SetRole::Restricts));
        let restricting = Vec::from_iter(restricting.map(|(_, changes)| changes));
        // An address that was nobody's is bound before it is held, so that its pod loses no packet. One that
        // changes hands waits for its new rules.
        let was_nobodys = |element: &Element| {
            let Element::Binding(_, address) = *element else { return false };
            let is_added = |change| matches!(change, Some(&ElementChange::Added(_)));
            restricting.iter().any(|changes| is_added(changes.get(&Element::Address(address))))
        };
        for (name, changes) in &self.diff.elements {
            // Only a repair takes ranges away. They may overlap the right ones, which the kernel refuses.
            let clears = |(element, change): (&Element, &ElementChange)| {
                matches!((element, change), (Element::Range(..), ElementChange::Removed(_)))
            };
            let (joining, leaving) = match self.roles.set(name) {
                Some(SetRole::Allows | SetRole::Exempts | SetRole::Binds) => (Step::Allow, Step::Deny),
                None | Some(SetRole::Dispatches(_)) => (Step::Swap, Step::Swap),
                _ if changes.iter().any(clears) => (Step::Swap, Step::Swap),
                Some(SetRole::Denies | SetRole::Restricts) => (Step::Deny, Step::Allow),
                Some(SetRole::Passes) => (Step::Swap, Step::Unpass),
                // A pod enters the guard after the map, and leaves it before.
                Some(SetRole::Guards) => (Step::Finish, Step::Prepare),
                Some(SetRole::Accompanies) => (Step::Prepare, Step::Finish),
            };
            // An address outside a map is closed while the lease holds and open otherwise, so an entry
            // that leads to a chain may do either.
            let roles = self.roles;
            let step = |verdict: &Option<Verdict>, in_set, of_accept, of_tiers| match verdict {
                None => in_set,
                Some(Verdict::Accept) => of_accept,
                Some(verdict) if roles.target(verdict) == Some(ChainRole::Ordered) => of_tiers,
                Some(_) => Step::Swap,
            };
            let mut added: BTreeMap<Step, Vec<(Element, Option<Verdict>)>> = BTreeMap::new();
            let mut removed: BTreeMap<Step, Vec<Element>> = BTreeMap::new();
            for (&element, change) in changes {
                match change {
                    ElementChange::Added(verdict) => {
                        let joining = if was_nobodys(&element) { Step::Prepare } else { joining };
                        let step = step(verdict, joining, Step::Allow, Step::Claim);
                        added.entry(step).or_default().push((element, verdict.clone()));
                    }
                    ElementChange::Removed(verdict) => {
                        let step = step(verdict, leaving, Step::Deny, Step::Release);
                        removed.entry(step).or_default().push(element);
                    }
                    ElementChange::Repointed { from, to } => {
                        let step = Step::of(self.repointing(from, to));
                        self.push(step, Op::Repoint(name.clone(), element, to.clone()));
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

    /// Chains can be compared only if both just allow, and neither is being rewritten. Otherwise the pod moves in
    /// the middle step, while both are at their narrowest.
    fn repointing(&self, from: &Verdict, to: &Verdict) -> Effect {
        let steady_rules = |verdict: &Verdict| {
            let name = verdict.target().filter(|name| self.roles.chain(name) == Some(ChainRole::Allows))?;
            match (self.diff.chains.get(name).and_then(Option::as_ref), self.table.chains.get(name)) {
                (Some(_), Some(_)) => None,
                (old, new) => Some(self.flat(old.or(new)?, old.is_none())),
            }
        };
        match (from, to) {
            (Verdict::Accept, _) => Effect::Denies,
            (_, Verdict::Accept) => Effect::Allows,
            _ => match (steady_rules(from), steady_rules(to)) {
                (Some(old), Some(new)) => Effect::of_rewrite(&old, &new, self.roles),
                _ => Effect::Mixed,
            },
        }
    }

    /// Rules go first, then counters and sets, then chains, because each can refer to the next.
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
        for (name, _) in self.diff.counters.iter().filter(|(_, added)| !**added) {
            self.push(Step::Finish, Op::DeleteCounter(name.clone()));
        }
        for name in &self.diff.removed_sets {
            self.push(Step::Finish, Op::DeleteSet(name.clone()));
        }
        for (name, _) in chains.into_iter().filter(|(_, chain)| chain.base.is_none()) {
            self.push(Step::Finish, Op::DeleteChain(name.clone()));
        }
    }
}
