//! What the policies decide about one query to a DNS server.

use std::net::{IpAddr, Ipv4Addr};

use policy::{
    Action, Block, Cluster, Direction, FlowEndpoint, Location, PerDirection, Protocol, ResolvedFlow, Rule,
    Verdict,
};

use crate::{endpoints::Endpoint, inventory::AgentSettings, verdicts::decide};

pub(crate) const PORT: u16 = 53;
/// The link-local address that clouds use for something else.
const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);

/// The terms on which a pod asks.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    /// It must have the namespace of the servers.
    pub cluster: &'a Cluster,
    pub agent: &'a AgentSettings,
    pub with_audited: bool,
    /// Only a domain rule can allow the connection, so only an answer that the agent trusts will do.
    pub needs_trust: bool,
}

impl<'a> Terms<'a> {
    /// For the source of a flow to a name.
    pub fn of(
        cluster: &'a Cluster,
        agent: &'a AgentSettings,
        flow: &ResolvedFlow<'_>,
        with_audited: bool,
    ) -> Self {
        let unnamed = ResolvedFlow { destination: FlowEndpoint { names: &[], ..flow.destination }, ..*flow };
        let needs_trust = !cluster.evaluate_resolved(&unnamed, with_audited).egress.passes();
        Self { cluster, agent, with_audited, needs_trust }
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

pub(super) fn query<'a>(terms: Terms<'_>, [from, to]: [Endpoint<'a>; 2], protocol: Protocol) -> Query<'a> {
    let Terms { cluster, agent, with_audited, .. } = terms;
    let flow = from.flow(&to, Some((protocol, PORT)));
    let outcomes = PerDirection::from_fn(|direction| decide(cluster, agent, &flow, direction, with_audited));
    let verdict = PerDirection::from_fn(|direction| outcomes[direction].decision.clone());
    let is_sure = |direction| !outcomes[direction].varies && outcomes[direction].possible_exemption.is_none();
    let is_sure = match verdict.allowed() {
        true => Direction::ALL.into_iter().all(is_sure),
        false => Direction::ALL.into_iter().any(|each| !verdict[each].passes() && is_sure(each)),
    };
    Query { flow, verdict, is_sure }
}

/// The verdict of the first of the agent's `--dns-servers` that the pod can ask.
pub(super) fn through_named_server(terms: Terms<'_>, flow: &ResolvedFlow<'_>) -> Option<Verdict> {
    let servers = terms.agent.dns_servers.iter().flatten();
    servers.map(|address| ask(terms, flow, *address)).find(Verdict::allowed)
}

pub(super) fn ask(terms: Terms<'_>, flow: &ResolvedFlow<'_>, server: IpAddr) -> Verdict {
    let destination = FlowEndpoint { pod: None, at: Location::Address(server), names: &[] };
    terms.cluster.evaluate_resolved(&ResolvedFlow { destination, ..*flow }, terms.with_audited)
}

pub(super) fn through_cache(terms: Terms<'_>, flow: &ResolvedFlow<'_>) -> Option<(Block, Verdict)> {
    let policies = terms.cluster.policies_of(flow.source.pod?, Direction::Egress, terms.with_audited);
    let rules = policies.into_iter().flat_map(|policy| policy.rules.egress.iter().flatten());
    rules.filter(|rule| rule.action == Action::Accept).flat_map(Rule::blocks).find_map(|block| {
        let verdict = may_be_cache(block).then(|| ask(terms, flow, block.cidr.addr()));
        verdict.filter(Verdict::allowed).map(|verdict| (block.clone(), verdict))
    })
}
