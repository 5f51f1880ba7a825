//! What a connection needs besides its two ends where domain names come in.

use policy::{Direction, DomainName, FlowEndpoint, Peer, Policy, ResolvedFlow};
use serde::Serialize;

use super::cases::Probe;
use crate::{
    citation::Citation,
    describe,
    dns::{Doubt, Lookup},
    endpoints::Member,
    inventory::Inventory,
};

/// Whether the source can look the name up.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Dns {
    pub allowed: bool,
    /// `egress` for the source's policies, and `ingress` for the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied_at: Option<String>,
    /// The rule that decides, or the subject of a policy that isolates.
    pub policies: Vec<Citation>,
}

impl Dns {
    pub(super) fn new(inventory: &Inventory, lookup: &Lookup) -> Self {
        let (denied_at, cited) = match lookup.denial(inventory) {
            Some((direction, cited)) => (Some(direction.to_string()), cited),
            None => (None, inventory.cite_decision(&lookup.verdict.egress)),
        };
        Self {
            allowed: denied_at.is_none() && !lookup.is_untrusted,
            denied_at,
            policies: Vec::from_iter(cited),
        }
    }
}

/// The pod that must look a name up. No policy keeps any other source from that.
pub(super) fn client<'a>(Probe { from, flow, .. }: &Probe<'a>) -> Option<Member<'a>> {
    let name = flow.destination.names.first().filter(|_| flow.source.pod.is_some())?;
    from.member.filter(|client| !has_alias(*client, name))
}

pub(super) fn has_alias(client: Member<'_>, name: &DomainName) -> bool {
    client.instance.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name.as_str()))
}

pub(super) fn doubt(lookup: &Lookup) -> Option<String> {
    Some(match lookup.doubt.as_ref()? {
        Doubt::NoAddress => "whether DNS can be reached depends on an address that a pod does not have yet; --pod-cidrs can settle that".into(),
        Doubt::HostNetwork => "the DNS pods are on the host's network, and the agent's --dns-servers is taken to name their nodes".into(),
        Doubt::NodeResolver => "the pod's dnsPolicy is Default, and it is taken to reach its node's DNS servers, and the agent's --dns-servers to name them".into(),
        Doubt::Cache(block) => format!("only a DNS server outside the cluster, such as a node's cache, can be reached, and the agent's --dns-servers is taken to name it ({})", block.cidr),
    })
}

/// For a denied egress: the domain rule that is never reached, or those that might open an address.
pub(super) fn unused_rules(inventory: &Inventory, Probe { flow, verdict, .. }: &Probe<'_>) -> Option<String> {
    let cluster = &inventory.cluster;
    let pod = flow.source.pod.filter(|_| !verdict.egress.passes() && flow.destination.pod.is_none())?;
    let policies = cluster.policies_of(pod, Direction::Egress, false);
    if let [name] = flow.destination.names {
        let matches = |peer: &Peer| matches!(peer, Peer::Domain(pattern) if pattern.matches(name));
        let rule = policies.iter().find_map(|policy| {
            let mut rules = policy.rules(Direction::Egress);
            let (origin, _) =
                rules.find(|(_, rule)| flow.has_port_of(rule) && rule.peers.iter().any(matches))?;
            Some(inventory.cite_match(policy, Direction::Egress, origin.rule, flow.destination))
        })?;
        return Some(format!("{rule} matches the name, but an earlier rule or tier decides"));
    }
    let names = policies.into_iter().flat_map(Policy::domain_patterns).map(|pattern| pattern.any_name());
    let names = Vec::from_iter(names);
    let destination = FlowEndpoint { names: &names, ..flow.destination };
    let decision = cluster.evaluate_resolved(&ResolvedFlow { destination, ..*flow }, false).egress;
    let rule = inventory.cite_decision(&decision).filter(|_| decision.passes())?;
    let port = describe::port(flow.port);
    Some(format!("{rule} allows {port} once the pod has been given this address for one of its names"))
}
