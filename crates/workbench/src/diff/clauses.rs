//! The policies of one direction as a flat list, with one peer in each item.

use std::collections::HashSet;

use policy::{Action, Cluster, Direction, Peer, PodSelector, Policy, Port, Rule, Tier};

use super::conditions::{Condition, End, Variables};
use crate::ports::Ports;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Stage {
    Admin,
    /// That a NetworkPolicy selects the pod.
    Isolation,
    Namespace,
    Baseline,
}

/// All that matters to a verdict, apart from the order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Effect {
    pub stage: Stage,
    pub action: Action,
    pub condition: Condition,
    pub ports: Ports,
}

pub(super) struct Clause<'a> {
    pub effect: Effect,
    pub subject: &'a PodSelector,
    /// `None` is every address.
    pub peer: Option<&'a Peer>,
    pub named_port: Option<&'a Port>,
    /// The other side has none with its effect, or has it in another order.
    pub is_changed: bool,
}

/// Those of the enforced policies, each stage's in the order of evaluation. `side` is 0 before and 1 after.
pub(super) fn clauses<'a>(
    variables: &mut Variables<'a>,
    cluster: &'a Cluster,
    side: usize,
    direction: Direction,
) -> Vec<Clause<'a>> {
    let mut policies = Vec::<&Policy>::from_iter(cluster.policies.values().map(|policy| &**policy));
    policies.sort_by_key(|policy| policy.rank());
    let mut clauses = Vec::new();
    for policy in policies.into_iter().filter(|policy| !policy.audited) {
        let Some(rules) = &policy.rules[direction] else { continue };
        let subjects = variables.pods(End::Subject, &policy.subject, side);
        let stage = match policy.tier {
            Tier::Admin(_) => Stage::Admin,
            Tier::Namespace => Stage::Namespace,
            Tier::Baseline(_) => Stage::Baseline,
        };
        let mut add = |effect: Effect, peer, named_port| {
            let each = subjects.iter().map(|subject| subject.and(&effect.condition));
            clauses.extend(each.filter(Condition::is_possible).map(|condition| Clause {
                effect: Effect { condition, ..effect.clone() },
                subject: &policy.subject,
                peer,
                named_port,
                is_changed: false,
            }));
        };
        if stage == Stage::Namespace {
            let (condition, ports) = (Condition::default(), Ports::all());
            add(Effect { stage: Stage::Isolation, action: Action::Deny, condition, ports }, None, None);
        }
        for rule in rules {
            let mut peers = Vec::from_iter(rule.peers.is_empty().then(|| (None, Condition::default())));
            for peer in &*rule.peers {
                peers.extend(variables.peer(peer, cluster, side).into_iter().map(|each| (Some(peer), each)));
            }
            for (named_port, of_port, ports) in ports_of(variables, rule, direction) {
                for (peer, of_peer) in &peers {
                    let (condition, ports) = (of_peer.and(&of_port), ports.clone());
                    add(Effect { stage, action: rule.action, condition, ports }, *peer, named_port);
                }
            }
        }
    }
    clauses.sort_by_key(|clause| clause.effect.stage);
    clauses
}

/// Its numbers, and each of its names, which a pod may give to any port.
fn ports_of<'a>(
    variables: &mut Variables<'a>,
    rule: &'a Rule,
    direction: Direction,
) -> Vec<(Option<&'a Port>, Condition, Ports)> {
    let numbers = Ports::numbers_of(rule);
    let mut all = Vec::from_iter((!numbers.is_empty()).then(|| (None, Condition::default(), numbers)));
    for port in &*rule.ports {
        if let Port::Named(name) = port {
            let condition = variables.named_port(port, direction.pick(End::Peer, End::Subject));
            all.push((Some(port), condition, Ports::range(name.protocol, &(1..=u16::MAX))));
        }
    }
    all
}

/// Those that it leaves unmarked are the same before and after, and in the same order where that matters.
pub(super) fn mark_changed(lists: &mut [Vec<Clause<'_>>; 2]) {
    let changed = [0, 1].map(|side| {
        let others = HashSet::<_>::from_iter(lists[1 - side].iter().map(|clause| &clause.effect));
        Vec::from_iter(lists[side].iter().map(|clause| !others.contains(&clause.effect)))
    });
    for (clause, is_changed) in lists.iter_mut().flatten().zip(changed.into_iter().flatten()) {
        clause.is_changed = is_changed;
    }
    for stage in [Stage::Admin, Stage::Baseline] {
        let [mut before, mut after] = lists.each_mut().map(|list| {
            Vec::from_iter(
                list.iter_mut().filter(|clause| clause.effect.stage == stage && !clause.is_changed),
            )
        });
        let first = before.iter().zip(&after).take_while(|(one, other)| one.effect == other.effect).count();
        let from_the_end = before[first..].iter().rev().zip(after[first..].iter().rev());
        let last = from_the_end.take_while(|(one, other)| one.effect == other.effect).count();
        for kept in [&mut before, &mut after] {
            kept[first..].iter_mut().rev().skip(last).for_each(|clause| clause.is_changed = true);
        }
    }
}
