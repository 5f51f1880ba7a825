//! What one end says of a connection, and what could change that.

use policy::{Action, Cluster, Decision, Direction, Origin, Peer, PerDirection, Policy, Port, Rule, Tier};
use serde::Serialize;

use super::{
    cases::Probe,
    nearest_miss::{Miss, nearest},
};
use crate::{
    addressing::address_of,
    citation::Citation,
    describe,
    inventory::Inventory,
    verdicts::{Exemption, decide},
};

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
    TrustedCidrs,
    AllowPing,
    AllowNodePorts,
    Rule,
    Isolated,
}

pub fn side(
    inventory: &Inventory,
    Probe { seen, verdict, outcomes, .. }: &Probe<'_>,
    direction: Direction,
) -> Side {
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
        Decision::Exempt => {
            let cause = match outcomes[direction].exemption {
                Some(Exemption::TrustedCidrs) => Cause::TrustedCidrs,
                Some(Exemption::AllowPing) => Cause::AllowPing,
                Some(Exemption::AllowNodePorts) => Cause::AllowNodePorts,
                None if flow.to_itself => Cause::Itself,
                None => Cause::OwnNode,
            };
            (cause, Vec::new())
        }
        Decision::Allowed(origin) | Decision::Denied(origin) => (Cause::Rule, vec![cite(origin)]),
        Decision::Isolated(_) => {
            (Cause::Isolated, isolating().map(|policy| inventory.cite_subject(policy)).collect())
        }
    };
    let mut rules = selecting.iter().flat_map(|policy| policy.rules(direction));
    let first = rules.find(|(.., rule)| cluster.applies(rule, direction, flow));
    let passed = first.filter(|(origin, rule)| {
        rule.action == Action::Pass
            && (*decision != Decision::Exempt || cause == Cause::Itself && flow.sent_by.is_none())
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

/// The policies of one end that are not enforced as they are written.
pub fn failing_closed(cluster: &Cluster, probe: &Probe<'_>, direction: Direction) -> Vec<String> {
    let pod = probe.flow.subject(direction).pod.filter(|_| !probe.verdict[direction].passes());
    let policies = pod.into_iter().flat_map(|pod| cluster.policies_of(pod, direction, false));
    let note = |policy: &Policy| {
        Some(format!("{} {} fails closed: {}", policy.kind(), policy.id, policy.fault.as_ref()?))
    };
    policies.filter_map(note).collect()
}

pub fn if_audited(
    Inventory { cluster, agent, .. }: &Inventory,
    probe: &Probe<'_>,
    direction: Direction,
) -> Option<String> {
    let (pod, passes) = (probe.flow.subject(direction).pod?, probe.verdict[direction].passes());
    let audited = cluster.policies_of(pod, direction, true).into_iter().filter(|policy| policy.audited);
    let audited = describe::first_few(audited.map(|policy| &policy.id));
    let outcome = if passes { "denied" } else { "allowed" };
    (!audited.is_empty()
        && decide(cluster, agent, &probe.seen[direction], direction, true).decision.passes() != passes)
        .then(|| format!("{direction} would be {outcome} if the audited {audited} were enforced"))
}

/// What was assumed of an address or a node that is not known, if the contrary could turn the verdict.
pub fn assumptions(inventory: &Inventory, probe: &Probe<'_>) -> Vec<String> {
    let Probe { from, flow, verdict, .. } = probe;
    let mut guesses = PerDirection::from_fn(|direction| uncertain_rules(inventory, probe, direction));
    guesses.egress.extend_from_slice(&probe.assumed.guesses);
    for direction in Direction::ALL.into_iter().filter(|direction| !verdict[*direction].passes()) {
        let flag = probe.outcomes[direction].possible_exemption;
        guesses[direction].extend(flag.map(|flag| {
            format!("the agent's {flag} may let it through, which depends on an address or a node that is not known")
        }));
        guesses[direction].extend(inventory.agent.doubt.iter().chain(&inventory.agent.absence).cloned());
    }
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

/// The rules that would turn the verdict if the other end got another address, node or port.
fn uncertain_rules(inventory: &Inventory, probe: &Probe<'_>, direction: Direction) -> Vec<String> {
    let (flow, decision) = (&probe.seen[direction], &probe.verdict[direction]);
    let other = flow.subject(direction.opposite());
    let Some(pod) = flow.subject(direction).pod.filter(|_| *decision != Decision::Exempt) else {
        return Vec::new();
    };
    let (varies, mut notes) = (probe.outcomes[direction].varies, Vec::new());
    let is_unknown_node = other.pod.is_none() && address_of(other.at).is_none();
    let is_assumed = probe.to.member.is_some_and(|member| member.workload.id.kind.is_empty());
    for policy in inventory.cluster.policies_of(pod, direction, false) {
        let is_contrary = |action| action == Action::Pass || (action == Action::Accept) != decision.passes();
        for (origin, rule) in policy.rules(direction).filter(|(_, rule)| is_contrary(rule.action)) {
            let is_uncertain = |peer: &Peer| matches!(peer, Peer::Block(block) if other.at.straddles(block));
            let uncertain = rule.peers.iter().position(is_uncertain);
            let selects_nodes = rule.peers.iter().any(|peer| matches!(peer, Peer::Nodes(_)));
            if selects_nodes && is_unknown_node && flow.has_port_of(rule) {
                notes.push(format!(
                    "the other end is on a node that is not known, and is taken not to be one of {origin}"
                ));
            }
            let names_port = rule.ports.iter().any(|port| matches!(port, Port::Named(_)));
            let on_any_port = || Rule { ports: Default::default(), ..rule.clone() };
            if names_port && is_assumed && inventory.cluster.applies(&on_any_port(), direction, flow) {
                notes.push(format!("the destination's ports are not known, and it is taken to have none with a name of {origin}"));
            }
            if varies && uncertain.is_some() && !other.at.is_in_blocks_of(rule) && flow.has_port_of(rule) {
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
