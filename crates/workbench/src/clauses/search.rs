//! Looks for connections to which each of two lists of clauses gives a certain verdict.
//!
//! It halves the connections in question by one requirement at a time, and drops a half as soon as it can hold
//! none. Selectors can state any Boolean formula, so the work has a limit.

use std::{collections::BTreeMap, rc::Rc};

use policy::Action;

use super::{Clause, Condition, Stage};
use crate::ports::Ports;

/// How many times a clause may be tested in one search.
const MAX_TESTS: usize = 1_000_000;

/// A clause that some of the connections match, and whether all of them do.
type Match<'c, 'a> = (&'c Clause<'a>, bool);

#[derive(Default)]
pub(crate) struct Found {
    pub ports: Ports,
    /// The search met its limit, so some of the ports may have no such connection.
    pub is_uncertain: bool,
}

/// Those of `ports` on which some connection that meets `within` gets from each list its one of `verdicts`.
pub(crate) fn search(
    lists: [&[&Clause<'_>]; 2],
    verdicts: [Action; 2],
    within: Condition,
    ports: &Ports,
) -> Found {
    // It is exact if each clause matches all of the connections.
    let may_hold = |sides: &[Vec<Match<'_, '_>>; 2]| {
        let [one, other] = [0, 1].map(|side| may_end_in(&sides[side], verdicts[side], |_, _| {}));
        one.and(&other)
    };
    let (mut found, mut tests) = (Found::default(), 0);
    // Each half starts from the clauses that match the whole.
    let all = Rc::new(lists.map(untested));
    let mut pending = Vec::from_iter(within.is_possible().then(|| (within, ports.clone(), all)));
    while let Some((part, ports, of_whole)) = pending.pop() {
        let ports = ports.without(&found.ports);
        if ports.is_empty() {
            continue;
        }
        tests += lists[0].len() + lists[1].len();
        let sides = Rc::new([0, 1].map(|side| matching(&of_whole[side], &part, &ports)));
        let plainest = (*sides).each_ref().map(|side| {
            let matching =
                side.iter().filter(|(clause, all)| *all || part.plainest_meets(&clause.effect.condition));
            Vec::from_iter(matching.map(|(clause, _)| (*clause, true)))
        });
        found.ports = found.ports.or(&may_hold(&plainest).and(&ports));
        let ports = may_hold(&sides).and(&ports).without(&found.ports);
        let may_agree = verdicts[0] != verdicts[1] && sides.iter().all(|side| !side.is_empty());
        if ports.is_empty() || may_agree && runs(&sides[0], &ports) == runs(&sides[1], &ports) {
            continue;
        }
        if tests > MAX_TESTS {
            (found.ports, found.is_uncertain) = (found.ports.or(&ports), true);
            continue;
        }
        let open = sides.iter().flatten().filter(|(clause, all)| !all && clause.effect.ports.meets(&ports));
        let next = open.min_by_key(|(clause, _)| !clause.is_changed);
        let halves = next.and_then(|(clause, _)| part.split_by(&clause.effect.condition));
        pending.extend(halves.into_iter().flatten().map(|half| (half, ports.clone(), sides.clone())));
    }
    found
}

fn untested<'c, 'a>(clauses: &[&'c Clause<'a>]) -> Vec<Match<'c, 'a>> {
    clauses.iter().map(|clause| (*clause, false)).collect()
}

fn matching<'c, 'a>(of_whole: &[Match<'c, 'a>], part: &Condition, ports: &Ports) -> Vec<Match<'c, 'a>> {
    let some = of_whole.iter().filter(|(clause, all)| {
        (*all || part.meets(&clause.effect.condition)) && clause.effect.ports.meets(ports)
    });
    let mut matches =
        Vec::from_iter(some.map(|(clause, all)| (*clause, *all || part.implies(&clause.effect.condition))));
    if matches.iter().any(|(clause, all)| *all && clause.effect.stage == Stage::Isolation) {
        matches.retain(|(clause, all)| match clause.effect.stage {
            Stage::Isolation => *all,
            stage => stage != Stage::Baseline,
        });
    }
    matches
}

/// The ports that some connection which meets `within` may pass on, telling `accepted` by which clause. `None` is
/// for want of any.
pub(crate) fn trace<'a>(
    clauses: &[&Clause<'a>],
    within: &Condition,
    accepted: impl FnMut(Option<&Clause<'a>>, &Ports),
) -> Ports {
    may_end_in(&matching(&untested(clauses), within, &Ports::all()), Action::Accept, accepted)
}

fn may_end_in<'a>(
    matches: &[Match<'_, 'a>],
    verdict: Action,
    mut decided: impl FnMut(Option<&Clause<'a>>, &Ports),
) -> Ports {
    let of = |stage| matches.iter().filter(move |(clause, _)| clause.effect.stage == stage);
    let mut ports = Ports::default();
    let mut through = |stage, mut left: Ports, otherwise: Option<Action>| {
        let mut passed = Ports::default();
        for (clause, all) in of(stage) {
            let hit = clause.effect.ports.and(&left);
            match clause.effect.action {
                Action::Pass => passed = passed.or(&hit),
                action if action == verdict => {
                    decided(Some(clause), &hit);
                    ports = ports.or(&hit);
                }
                _ => {}
            }
            left = if *all { left.without(&hit) } else { left };
        }
        left = left.or(&passed);
        if otherwise == Some(verdict) {
            decided(None, &left);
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
fn runs<'c>(matches: &[Match<'c, '_>], ports: &Ports) -> Vec<Run<'c>> {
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
