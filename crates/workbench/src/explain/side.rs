//! What one end says of a connection, and what could change that.

use policy::{Action, Cluster, Decision, Direction, Origin, Peer, PerDirection, Tier};
use serde::Serialize;

use super::{
    cases::Probe,
    nearest_miss::{Miss, nearest},
};
use crate::{citation::Citation, describe, inventory::Inventory};

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Side {
    pub allowed: bool,
    pub cause: Cause,
    /// The rule that decides, or else the subject of each policy that isolates the pod.
    pub policies: Vec<Citation>,
    /// The Pass rule that left it to a later tier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_by: Option<Citation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nearest_miss: Option<Miss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    NotAPod,
    /// No policy decides.
    Open,
    OwnNode,
    Itself,
    Rule,
    Isolated,
}

pub fn side(inventory: &Inventory, Probe { seen, verdict, .. }: &Probe<'_>, direction: Direction) -> Side {
    let (cluster, flow, decision) = (&inventory.cluster, &seen[direction], &verdict[direction]);
    let other = flow.subject(direction.opposite());
    let pod = flow.subject(direction).pod;
    let selecting = pod.map(|pod| cluster.policies_of(pod, direction, false)).unwrap_or_default();
    let isolating = || selecting.iter().copied().filter(|policy| policy.tier == Tier::Namespace);
    let cite = |origin: &Origin| {
        inventory.cite_match(&cluster.policies[&origin.policy], direction, origin.rule, other)
    };
    let (cause, policies) = match decision {
        Decision::Open if pod.is_none() => (Cause::NotAPod, Vec::new()),
        Decision::Open => (Cause::Open, Vec::new()),
        Decision::Exempt => (if flow.to_itself { Cause::Itself } else { Cause::OwnNode }, Vec::new()),
        Decision::Allowed(origin) | Decision::Denied(origin) => (Cause::Rule, vec![cite(origin)]),
        Decision::Isolated(_) => {
            (Cause::Isolated, isolating().map(|policy| inventory.cite_subject(policy)).collect())
        }
    };
    let mut rules = selecting.iter().flat_map(|policy| policy.rules(direction));
    let first = rules.find(|(.., rule)| cluster.applies(rule, direction, flow));
    let passed = first.filter(|(origin, rule)| {
        rule.action == Action::Pass
            && cause != Cause::OwnNode
            && (cluster.policies[&origin.policy].tier < Tier::Namespace || isolating().next().is_none())
    });
    Side {
        allowed: decision.passes(),
        cause,
        policies,
        passed_by: passed.map(|(origin, _)| cite(&origin)),
        nearest_miss: match decision {
            // No NetworkPolicy can have a domain name, so the rule that was meant to match is in the tier before.
            Decision::Isolated(_) if !other.names.is_empty() => {
                let reached = selecting.iter().copied().filter(|policy| match policy.tier {
                    Tier::Admin(_) => policy.domain_patterns().next().is_some(),
                    tier => tier == Tier::Namespace,
                });
                nearest(inventory, flow, direction, reached, None)
            }
            Decision::Isolated(_) => nearest(inventory, flow, direction, isolating(), None),
            Decision::Denied(origin) => {
                let last = cluster.policies[&origin.policy].rank();
                let earlier = selecting.iter().copied().filter(|policy| policy.rank() <= last);
                nearest(inventory, flow, direction, earlier, Some(origin))
            }
            _ => None,
        },
    }
}

pub fn if_audited(cluster: &Cluster, probe: &Probe<'_>, direction: Direction) -> Option<String> {
    let (pod, passes) = (probe.flow.subject(direction).pod?, probe.verdict[direction].passes());
    let audited = cluster.policies_of(pod, direction, true).into_iter().filter(|policy| policy.audited);
    let audited = describe::first_few(audited.map(|policy| &policy.id));
    let outcome = if passes { "denied" } else { "allowed" };
    (!audited.is_empty()
        && cluster.evaluate_resolved(&probe.seen[direction], true)[direction].passes() != passes)
        .then(|| format!("{direction} would be {outcome} if the audited {audited} were enforced"))
}

/// What was assumed of an address or a node that is not known, if the contrary could turn the verdict.
pub fn assumptions(inventory: &Inventory, probe: &Probe<'_>) -> Vec<String> {
    let Probe { from, flow, verdict, .. } = probe;
    let mut guesses = PerDirection::from_fn(|direction| uncertain_blocks(inventory, probe, direction));
    guesses.egress.extend_from_slice(&probe.assumed.guesses);
    let is_host = from.flow_end.pod.is_none() && (from.node.is_some() || from.member.is_some());
    if is_host
        && !verdict.ingress.passes()
        && flow.destination.pod.is_some_and(|pod| pod.node.is_empty() || from.node.is_none())
    {
        guesses.ingress.push(
            "the two ends are taken to be on different nodes: a node may always reach its own pods".into(),
        );
    }
    let deciding =
        Direction::ALL.into_iter().filter(|direction| verdict.allowed() || !verdict[*direction].passes());
    if !verdict.allowed() && deciding.clone().any(|direction| guesses[direction].is_empty()) {
        return Vec::new();
    }
    deciding.flat_map(|direction| guesses[direction].clone()).collect()
}

/// The blocks that would turn the verdict if the other end got an address in them.
fn uncertain_blocks(inventory: &Inventory, probe: &Probe<'_>, direction: Direction) -> Vec<String> {
    let (flow, decision) = (&probe.seen[direction], &probe.verdict[direction]);
    let other = flow.subject(direction.opposite());
    let Some(pod) = flow.subject(direction).pod.filter(|_| *decision != Decision::Exempt) else {
        return Vec::new();
    };
    let mut notes = Vec::new();
    for policy in inventory.cluster.policies_of(pod, direction, false) {
        let is_contrary = |action| action == Action::Pass || (action == Action::Accept) != decision.passes();
        for (origin, rule) in policy.rules(direction).filter(|(_, rule)| is_contrary(rule.action)) {
            let is_uncertain = |peer: &Peer| matches!(peer, Peer::Block(block) if other.at.straddles(block));
            let uncertain = rule.peers.iter().position(is_uncertain);
            if uncertain.is_some() && !other.at.is_in_blocks_of(rule) && flow.has_port_of(rule) {
                let block = inventory.rule_ref(policy, direction, origin.rule).peer(uncertain);
                notes.push(match probe.route.last_source.filter(|_| direction == Direction::Ingress) {
                    Some(node) => format!("the address of {node} is not known, and is taken to be outside the block of {block}; the Nodes can settle that"),
                    None => format!("the other end has no address yet, and is taken to be outside the block of {block}; --pod-cidrs can settle that"),
                });
            }
        }
    }
    notes
}
