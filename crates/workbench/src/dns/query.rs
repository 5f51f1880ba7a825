//! What the policies decide about one query to a DNS server.

use std::net::{IpAddr, Ipv4Addr};

use policy::{
    Action, AddressSet, Block, Cluster, Decision, Direction, FlowEndpoint, Location, PerDirection, Protocol,
    ResolvedFlow, Rule, Verdict,
};

use crate::{endpoints::Endpoint, samples::decisions};

pub(crate) const PORT: u16 = 53;
/// The link-local address that clouds use for something else.
const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);

/// The terms on which a pod asks.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    /// It must have the namespace of the servers.
    pub cluster: &'a Cluster,
    pub with_audited: bool,
    /// Only a domain rule can allow the connection, so only an answer that the agent trusts will do.
    pub needs_trust: bool,
}

impl<'a> Terms<'a> {
    /// For the source of a flow to a name.
    pub fn of(cluster: &'a Cluster, flow: &ResolvedFlow<'_>, with_audited: bool) -> Self {
        let unnamed = ResolvedFlow { destination: FlowEndpoint { names: &[], ..flow.destination }, ..*flow };
        let needs_trust = !cluster.evaluate_resolved(&unnamed, with_audited).egress.passes();
        Self { cluster, with_audited, needs_trust }
    }
}

pub(super) struct Query<'a> {
    pub flow: ResolvedFlow<'a>,
    pub verdict: Verdict,
    pub is_sure: bool,
}

/// A node's cache listens on a link-local address.
pub(crate) fn may_be_cache(block: &Block) -> bool {
    matches!(block.cidr.addr(), IpAddr::V4(address) if address.is_link_local() && address != METADATA)
}

/// A pod that has no address yet is tried at each that it could get, since several rules may share the private ranges
/// among them.
pub(super) fn query<'a>(terms: Terms<'_>, [from, to]: [Endpoint<'a>; 2], protocol: Protocol) -> Query<'a> {
    let Terms { cluster, with_audited, .. } = terms;
    let flow = from.flow(&to, Some((protocol, PORT)));
    let mut verdict = cluster.evaluate_resolved(&flow, with_audited);
    let mut varies = PerDirection::<bool>::default();
    for direction in Direction::ALL {
        let Location::Within(ranges) = flow.subject(direction.opposite()).at else { continue };
        let blocks = Vec::from_iter(ranges.iter().map(|cidr| Block { cidr: *cidr, except: Vec::new() }));
        let each =
            decisions(cluster, &flow, direction, with_audited, (to.family, &AddressSet::union(&blocks)));
        let each = each.into_iter().filter(|(sample, _)| sample.likely > 0).map(|(_, decision)| decision);
        let (passing, denying): (Vec<_>, Vec<_>) = each.partition(Decision::passes);
        varies[direction] = !passing.is_empty() && !denying.is_empty();
        let passes = if varies[direction] { verdict[direction].passes() } else { denying.is_empty() };
        // A draft must come before the earliest Deny.
        let order = |decision: &Decision| match decision {
            Decision::Denied(origin) => Ok(cluster.policies[&origin.policy].rank()),
            _ => Err(()),
        };
        if let Some(decision) = if passes { passing } else { denying }.into_iter().min_by_key(order) {
            verdict[direction] = decision;
        }
    }
    let is_sure = match verdict.allowed() {
        true => !varies.egress && !varies.ingress,
        false => Direction::ALL.into_iter().any(|each| !verdict[each].passes() && !varies[each]),
    };
    Query { flow, verdict, is_sure }
}

pub(super) fn through_cache(terms: Terms<'_>, flow: &ResolvedFlow<'_>) -> Option<(Block, Verdict)> {
    let policies = terms.cluster.policies_of(flow.source.pod?, Direction::Egress, terms.with_audited);
    let rules = policies.into_iter().flat_map(|policy| policy.rules.egress.iter().flatten());
    rules.filter(|rule| rule.action == Action::Accept).flat_map(Rule::blocks).find_map(|block| {
        let destination = FlowEndpoint { pod: None, at: Location::Address(block.cidr.addr()), names: &[] };
        let ask =
            || terms.cluster.evaluate_resolved(&ResolvedFlow { destination, ..*flow }, terms.with_audited);
        may_be_cache(block).then(ask).filter(Verdict::allowed).map(|verdict| (block.clone(), verdict))
    })
}
