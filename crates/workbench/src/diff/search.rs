//! Looks for connections that one list of clauses allows and another denies.
//!
//! It halves the connections in question by one requirement at a time, and drops a half as soon as the two
//! lists must agree on it. Selectors can state any Boolean formula, so the work has a limit.

use std::collections::BTreeMap;

use policy::Action;

use super::{
    clauses::{Clause, Stage},
    conditions::Condition,
};
use crate::ports::Ports;

/// How many times a clause may be tested in one search.
const MAX_TESTS: usize = 1_000_000;

/// A clause that some of the connections match, and whether all of them do.
type Match<'c> = (&'c Clause<'c>, bool);

#[derive(Default)]
pub(super) struct Found {
    pub ports: Ports,
    /// The search met its limit, so some of the ports may not differ.
    pub is_uncertain: bool,
}

/// Those of `ports` on which `allowing` accepts, and `denying` does not, some connection that meets `within`.
pub(super) fn search(
    allowing: &[&Clause<'_>],
    denying: &[&Clause<'_>],
    within: Condition,
    ports: &Ports,
) -> Found {
    let (mut found, mut tests) = (Found::default(), 0);
    let mut pending = Vec::from_iter(within.is_possible().then(|| (within, ports.clone())));
    while let Some((part, ports)) = pending.pop() {
        let ports = ports.without(&found.ports);
        if ports.is_empty() {
            continue;
        }
        tests += allowing.len() + denying.len();
        let sides = [allowing, denying].map(|clauses| matching(clauses, &part, &ports));
        let plainest = sides.each_ref().map(|side| {
            let matching = side.iter().filter(|(clause, _)| part.plainest_meets(&clause.effect.condition));
            Vec::from_iter(matching.map(|(clause, _)| (*clause, true)))
        });
        found.ports = found.ports.or(&may_differ(&plainest).and(&ports));
        let ports = may_differ(&sides).and(&ports).without(&found.ports);
        if ports.is_empty() || runs(&sides[0], &ports) == runs(&sides[1], &ports) {
            continue;
        }
        if tests > MAX_TESTS {
            (found.ports, found.is_uncertain) = (found.ports.or(&ports), true);
            continue;
        }
        let open = sides.iter().flatten().filter(|(clause, all)| !all && clause.effect.ports.meets(&ports));
        let next = open.min_by_key(|(clause, _)| !clause.is_changed);
        let halves = next.and_then(|(clause, _)| part.split_by(&clause.effect.condition));
        pending.extend(halves.into_iter().flatten().map(|half| (half, ports.clone())));
    }
    found
}

fn matching<'c>(clauses: &[&'c Clause<'c>], part: &Condition, ports: &Ports) -> Vec<Match<'c>> {
    let some = clauses
        .iter()
        .filter(|clause| part.meets(&clause.effect.condition) && clause.effect.ports.meets(ports));
    let mut matches = Vec::from_iter(some.map(|clause| (*clause, part.implies(&clause.effect.condition))));
    if matches.iter().any(|(clause, all)| *all && clause.effect.stage == Stage::Isolation) {
        matches.retain(|(clause, all)| match clause.effect.stage {
            Stage::Isolation => *all,
            stage => stage != Stage::Baseline,
        });
    }
    matches
}

/// It is exact if each clause matches all of the connections.
fn may_differ([allowing, denying]: &[Vec<Match<'_>>; 2]) -> Ports {
    may_end_in(allowing, Action::Accept).and(&may_end_in(denying, Action::Deny))
}

fn may_end_in(matches: &[Match<'_>], verdict: Action) -> Ports {
    let of = |stage| matches.iter().filter(move |(clause, _)| clause.effect.stage == stage);
    let mut ports = Ports::default();
    let mut through = |stage, mut left: Ports, otherwise: Option<Action>| {
        let mut passed = Ports::default();
        for (clause, all) in of(stage) {
            let hit = clause.effect.ports.and(&left);
            match clause.effect.action {
                Action::Pass => passed = passed.or(&hit),
                action if action == verdict => ports = ports.or(&hit),
                _ => {}
            }
            left = if *all { left.without(&hit) } else { left };
        }
        left = left.or(&passed);
        if otherwise == Some(verdict) {
            ports = ports.or(&left);
        }
        left
    };
    let left = through(Stage::Admin, Ports::all(), None);
    if of(Stage::Isolation).next().is_some() {
        through(Stage::Namespace, left.clone(), Some(Action::Deny));
    }
    if !of(Stage::Isolation).any(|(_, all)| *all) {
        through(Stage::Baseline, left, Some(Action::Accept));
    }
    ports
}

/// Neighbours with one action, as the ports under each condition. It is `None` for what always holds.
type Run<'c> = (Stage, Action, BTreeMap<Option<&'c Condition>, Ports>);

/// A form in which lists are equal if their rules were only reordered or split.
fn runs<'c>(matches: &[Match<'c>], ports: &Ports) -> Vec<Run<'c>> {
    let mut runs = Vec::<Run<'c>>::new();
    for (Clause { effect, .. }, all) in matches.iter().filter(|(clause, _)| clause.effect.ports.meets(ports))
    {
        if runs.last().is_none_or(|(stage, action, _)| (*stage, *action) != (effect.stage, effect.action)) {
            runs.push((effect.stage, effect.action, BTreeMap::new()));
        }
        if let Some((.., run)) = runs.last_mut() {
            let known = run.entry((!all).then_some(&effect.condition)).or_default();
            *known = known.or(&effect.ports.and(ports));
        }
    }
    runs
}
