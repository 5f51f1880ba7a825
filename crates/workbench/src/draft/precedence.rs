//! The rules that a drafted domain rule has to come before, and those that it should not.

use policy::{Action, Cluster, Direction::Egress, Origin, Peer, Policy, ResolvedFlow, Tier};

/// A draft with this priority leaves the Deny rules of its tier in force.
pub(super) const LAST_ADMIN: Tier = Tier::Admin(1000);

fn policies<'a>(cluster: &'a Cluster, flow: &ResolvedFlow<'_>, audited: bool) -> Vec<&'a Policy> {
    flow.source.pod.map(|pod| cluster.policies_of(pod, Egress, audited)).unwrap_or_default()
}

/// The rule at which a flow leaves the Admin tier.
pub(super) fn admin_pass(cluster: &Cluster, flow: &ResolvedFlow<'_>, audited: bool) -> Option<Origin> {
    let admin = policies(cluster, flow, audited).into_iter().filter(|policy| policy.tier < Tier::Namespace);
    let mut rules = admin.flat_map(|policy| policy.rules(Egress));
    let (origin, rule) = rules.find(|(_, rule)| cluster.applies(rule, Egress, flow))?;
    (rule.action == Action::Pass).then_some(origin)
}

/// The Deny rules for other addresses that a draft of this tier precedes. They matter because whoever controls a
/// name chooses its address.
pub(super) fn overruled(
    cluster: &Cluster,
    flow: &ResolvedFlow<'_>,
    tier: Tier,
    audited: bool,
) -> Vec<Origin> {
    let later = policies(cluster, flow, audited).into_iter().filter(|policy| policy.tier >= tier);
    let rules = later.flat_map(|policy| policy.rules(Egress)).filter(|(_, rule)| {
        rule.action == Action::Deny
            && flow.has_port_of(rule)
            && rule.peers.iter().any(|peer| matches!(peer, Peer::Block(_) | Peer::Nodes(_)))
            && !cluster.applies(rule, Egress, flow)
    });
    rules.map(|(origin, _)| origin).collect()
}
