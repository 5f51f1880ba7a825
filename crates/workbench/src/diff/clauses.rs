//! The policies of one direction as a flat list, with one peer in each item.

use policy::{Action, Cluster, Direction, Id, Peer, PodSelector, Policy, Port, Rule, Tier};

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

/// All that matters to a verdict. Equal ones before and after are not part of a change.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Effect<'a> {
    pub stage: Stage,
    /// The priority, policy and rule, in a tier that has an order.
    order: Option<(u16, &'a Id, usize)>,
    pub action: Action,
    pub condition: Condition,
    pub ports: Ports,
}

pub(super) struct Clause<'a> {
    pub effect: Effect<'a>,
    pub subject: &'a PodSelector,
    /// `None` is every address.
    pub peer: Option<&'a Peer>,
    pub named_port: Option<&'a Port>,
    /// The other side has none with its effect.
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
        let (stage, priority) = match policy.tier {
            Tier::Admin(priority) => (Stage::Admin, Some(priority)),
            Tier::Namespace => (Stage::Namespace, None),
            Tier::Baseline(priority) => (Stage::Baseline, Some(priority)),
        };
        let mut add = |effect: Effect<'a>, peer, named_port| {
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
            add(
                Effect { stage: Stage::Isolation, order: None, action: Action::Deny, condition, ports },
                None,
                None,
            );
        }
        for (index, rule) in rules.iter().enumerate() {
            let order = priority.map(|priority| (priority, &policy.id, index));
            let mut peers = Vec::from_iter(rule.peers.is_empty().then(|| (None, Condition::default())));
            for peer in &*rule.peers {
                peers.extend(variables.peer(peer, cluster, side).into_iter().map(|each| (Some(peer), each)));
            }
            for (named_port, of_port, ports) in ports_of(variables, rule, direction) {
                for (peer, of_peer) in &peers {
                    let (condition, ports) = (of_peer.and(&of_port), ports.clone());
                    add(Effect { stage, order, action: rule.action, condition, ports }, *peer, named_port);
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
    let numbers = rule.ports.iter().map(|port| Ports::of(port, None));
    let numbers = if rule.ports.is_empty() { Ports::all() } else { numbers.collect() };
    let mut all = Vec::from_iter((!numbers.is_empty()).then(|| (None, Condition::default(), numbers)));
    for port in &*rule.ports {
        if let Port::Named(name) = port {
            let condition = variables.named_port(port, direction.pick(End::Peer, End::Subject));
            all.push((Some(port), condition, Ports::range(name.protocol, &(1..=u16::MAX))));
        }
    }
    all
}
