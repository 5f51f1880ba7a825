//! The policies of one direction as a flat list, with one peer in each item. It answers for any pods, whether
//! they exist or not.

mod condition;
mod search;
mod variables;

use std::{borrow::Cow, collections::HashMap};

use itertools::Itertools;
use policy::{Action, Direction, Name, Peer, Pod, PodSelector, Policy, Port, Rule, Tier};

pub(crate) use self::{
    condition::Condition,
    search::{search, trace},
    variables::{End, Variables},
};
use crate::{matrix::Matrix, ports::Ports};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Stage {
    Admin,
    /// That a NetworkPolicy selects the pod.
    Isolation,
    Namespace,
    Baseline,
}

/// All that matters to a verdict, apart from the order.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Effect {
    pub stage: Stage,
    pub action: Action,
    pub condition: Condition,
    pub ports: Ports,
}

#[derive(Clone)]
pub(crate) struct Clause<'a> {
    pub effect: Effect,
    /// The policy and the index of its rule. Isolation and trusted sources have none.
    pub rule: Option<(&'a Policy, usize)>,
    pub subject: &'a PodSelector,
    /// `None` is every address.
    pub peer: Option<&'a Peer>,
    pub named_port: Option<&'a Port>,
    /// The other side has none with its effect, or has it in another order.
    pub is_changed: bool,
}

impl Clause<'_> {
    /// With the numbers that a known destination gives to its port name.
    pub fn resolved(&self, destination: Option<&Pod>) -> Cow<'_, Self> {
        let mut clause = Cow::Borrowed(self);
        if let Some(port) = self.named_port.filter(|_| destination.is_some()) {
            let Self { effect, named_port, .. } = clause.to_mut();
            (effect.ports, *named_port) = (Ports::of(port, destination), None);
        }
        clause
    }
}

/// Those of the enforced policies, each stage's in the order of evaluation. `side` is 0 before and 1 after.
pub(crate) fn clauses<'a>(
    variables: &mut Variables<'a>,
    matrix: &'a Matrix<'a>,
    side: usize,
    direction: Direction,
) -> Vec<Clause<'a>> {
    let (cluster, mut clauses) = (matrix.classes.cluster, Vec::new());
    let (own, far) = (End::subject(direction), End::peer(direction));
    for peer in direction.pick(&[][..], &matrix.trusted.peers) {
        let is_pod = variables.is_pod(own);
        clauses.extend(variables.peer(far, peer, cluster, side).into_iter().map(|at| Clause {
            effect: Effect {
                stage: Stage::Admin,
                action: Action::Accept,
                condition: at.and(&is_pod),
                ports: Ports::all(),
            },
            rule: None,
            subject: &matrix.trusted.subject,
            peer: Some(peer),
            named_port: None,
            is_changed: false,
        }));
    }
    for policy in matrix.policies.iter().map(|compiled| compiled.policy).filter(|policy| !policy.audited) {
        let Some(rules) = &policy.rules[direction] else { continue };
        let subjects = variables.pods(own, &policy.subject, side);
        let stage = match policy.tier {
            Tier::Admin(_) => Stage::Admin,
            Tier::Namespace => Stage::Namespace,
            Tier::Baseline(_) => Stage::Baseline,
        };
        let mut add = |effect: Effect, index: Option<usize>, peer, named_port| {
            let each = subjects.iter().map(|subject| subject.and(&effect.condition));
            clauses.extend(each.filter(Condition::is_possible).map(|condition| Clause {
                effect: Effect { condition, ..effect.clone() },
                rule: index.map(|index| (policy, index)),
                subject: &policy.subject,
                peer,
                named_port,
                is_changed: false,
            }));
        };
        if stage == Stage::Namespace {
            let (condition, ports) = (Condition::default(), Ports::all());
            add(Effect { stage: Stage::Isolation, action: Action::Deny, condition, ports }, None, None, None);
        }
        for (index, rule) in rules.iter().enumerate() {
            let mut peers = Vec::from_iter(rule.peers.is_empty().then(|| (None, Condition::default())));
            for peer in &*rule.peers {
                peers.extend(
                    variables.peer(far, peer, cluster, side).into_iter().map(|each| (Some(peer), each)),
                );
            }
            for (named_port, of_port, ports) in ports_of(variables, rule) {
                for (peer, of_peer) in &peers {
                    let (condition, ports) = (of_peer.and(&of_port), ports.clone());
                    add(
                        Effect { stage, action: rule.action, condition, ports },
                        Some(index),
                        *peer,
                        named_port,
                    );
                }
            }
        }
    }
    clauses.sort_by_key(|clause| clause.effect.stage);
    clauses
}

/// Its numbers, and each of its names, which a pod may give to any port.
fn ports_of<'a>(variables: &mut Variables<'a>, rule: &'a Rule) -> Vec<(Option<&'a Port>, Condition, Ports)> {
    let numbers = Ports::numbers_of(rule);
    let mut all = Vec::from_iter((!numbers.is_empty()).then(|| (None, Condition::default(), numbers)));
    for port in &*rule.ports {
        if let Port::Named(name) = port {
            let condition = variables.named_port(port);
            all.push((Some(port), condition, Ports::range(name.protocol, &(1..=u16::MAX))));
        }
    }
    all
}

/// The places of clauses in their list, by the one namespace that their subject names.
pub(crate) struct ByNamespace<'a>(HashMap<Option<&'a Name>, Vec<usize>>);

impl<'a> ByNamespace<'a> {
    pub fn new(clauses: &[Clause<'a>]) -> Self {
        let namespace = |index: &usize| clauses[*index].subject.namespaces.named_namespace();
        Self((0..clauses.len()).into_group_map_by(namespace))
    }

    /// In order, those that match some connection which meets `within` and has its subject in `namespace`.
    pub fn near(
        &self,
        clauses: &[Clause<'a>],
        namespace: Option<&'a Name>,
        within: &Condition,
    ) -> Vec<usize> {
        let of = |namespace| self.0.get(&namespace).into_iter().flatten().copied();
        let mut places = match namespace {
            None => Vec::from_iter(0..clauses.len()),
            namespace => of(namespace).merge(of(None)).collect(),
        };
        places.retain(|place| within.meets(&clauses[*place].effect.condition));
        places
    }
}
