//! What one end's node decides: by the agent's flags and the policies, wherever the other end may be.

use policy::{AddressSet, Block, Cluster, Decision, Direction, Location, Name, ResolvedFlow, Rule};

use crate::{
    addressing::{Family, address_of},
    inventory::AgentSettings,
    samples::decisions,
};

/// A flag of the agent that lets a packet past the policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub(crate) enum Exemption {
    #[strum(to_string = "--trusted-cidrs")]
    TrustedCidrs,
    #[strum(to_string = "--allow-ping")]
    AllowPing,
    #[strum(to_string = "--allow-node-ports")]
    AllowNodePorts,
}

#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub decision: Decision,
    /// What turned a denial into [`Decision::Exempt`].
    pub exemption: Option<Exemption>,
    /// What might do so, with an address or a node that a pod does not have yet.
    pub possible_exemption: Option<Exemption>,
    /// The other end has no address yet, and the policies treat some that it could get otherwise.
    pub varies: bool,
}

pub(crate) fn decide(
    cluster: &Cluster,
    agent: &AgentSettings,
    flow: &ResolvedFlow<'_>,
    direction: Direction,
    with_audited: bool,
) -> Outcome {
    let (decision, varies) = by_policies(cluster, flow, direction, with_audited);
    match exemption(cluster, agent, flow, direction).filter(|_| varies || !decision.passes()) {
        Some((exemption, true)) => Outcome {
            decision: Decision::Exempt,
            exemption: Some(exemption),
            possible_exemption: None,
            varies: false,
        },
        other => {
            Outcome { decision, exemption: None, possible_exemption: other.map(|(flag, _)| flag), varies }
        }
    }
}

/// A pod that has no address yet is tried at each that it could get, since several rules may share those among them.
fn by_policies(
    cluster: &Cluster,
    flow: &ResolvedFlow<'_>,
    direction: Direction,
    with_audited: bool,
) -> (Decision, bool) {
    let guess = cluster.evaluate_resolved(flow, with_audited)[direction].clone();
    let (at, pod) = (flow.subject(direction.opposite()).at, flow.subject(direction).pod);
    let (Location::Within(ranges), Some(pod)) = (at, pod) else { return (guess, false) };
    let policies = cluster.policies_of(pod, direction, with_audited);
    let rules = policies.iter().flat_map(|policy| policy.rules[direction].iter().flatten());
    if !rules.flat_map(Rule::blocks).any(|block| at.straddles(block)) {
        return (guess, false);
    }
    let blocks = Vec::from_iter(ranges.iter().map(|cidr| Block { cidr: *cidr, except: Vec::new() }));
    let possible = (Family::of(ranges[0].addr()), &AddressSet::union(&blocks));
    let each = decisions(cluster, flow, direction, with_audited, possible).into_iter();
    let each = each.filter(|(sample, _)| sample.likely > 0).map(|(_, decision)| decision);
    let (passing, denying): (Vec<_>, Vec<_>) = each.partition(Decision::passes);
    let varies = !passing.is_empty() && !denying.is_empty();
    let passes = if varies { guess.passes() } else { denying.is_empty() };
    // A draft must come before the earliest Deny.
    let order = |decision: &Decision| match decision {
        Decision::Denied(origin) => Ok(cluster.policies[&origin.policy].rank()),
        _ => Err(*decision != guess),
    };
    let decision = if passes { passing } else { denying }.into_iter().min_by_key(order);
    (decision.unwrap_or(guess), varies)
}

/// With whether it is sure to apply.
fn exemption(
    cluster: &Cluster,
    agent: &AgentSettings,
    flow: &ResolvedFlow<'_>,
    direction: Direction,
) -> Option<(Exemption, bool)> {
    if flow.port.is_none() && agent.allow_ping {
        return Some((Exemption::AllowPing, true));
    }
    match direction {
        Direction::Ingress => Some((Exemption::TrustedCidrs, holds(&agent.trusted_sources, flow.source.at)?)),
        Direction::Egress => {
            let (_, port) = flow.port.filter(|_| flow.destination.pod.is_none())?;
            agent.open_node_ports.as_ref().filter(|ports| ports.contains(&port))?;
            let is_sure = is_at_node(cluster, &flow.source.pod?.node, flow.destination.at)?;
            Some((Exemption::AllowNodePorts, is_sure))
        }
    }
}

/// `None` if it does not, and `false` if it only may.
fn holds(addresses: &AddressSet, at: Location<'_>) -> Option<bool> {
    match at {
        Location::Address(address) => addresses.contains(address).then_some(true),
        Location::Within(ranges) => {
            let mut pairs = itertools::iproduct!(ranges, addresses.ranges());
            let touches =
                pairs.any(|(net, (first, last))| *first <= net.broadcast() && net.network() <= *last);
            touches.then(|| ranges.iter().all(|range| addresses.covers(range)))
        }
    }
}

/// The same for a pod's own node, whose name is empty while it has none.
fn is_at_node(cluster: &Cluster, own: &Name, at: Location<'_>) -> Option<bool> {
    let Some(address) = address_of(at) else { return Some(false) };
    match cluster.nodes.get(own) {
        Some(node) if !node.addresses.is_empty() => node.addresses.contains(&address).then_some(true),
        _ if cluster.nodes.is_empty() || !own.is_empty() => Some(false),
        _ => cluster.nodes.values().any(|node| node.addresses.contains(&address)).then_some(false),
    }
}
