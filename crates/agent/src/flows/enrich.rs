//! Gives a logged packet, or an open connection, its names and its reason.

use std::net::IpAddr;

use compiler::{Cause, LogPrefix, Outcome};
use netlink::LoggedPacket;
use nft::protocol;
use policy::{Cluster, Decision, Direction, DomainName, Id, Protocol};

use super::{
    packet,
    record::{End, Flow, Verdict},
};
use crate::snapshot::{FlowNames, Snapshot};

/// Every flow keeps its own copy of their names.
const MOST_POLICIES: usize = 16;

/// The ends of a packet, and what one table's engine knows of them.
pub struct Ends<'a> {
    snapshot: &'a Snapshot,
    pub known: Cluster,
    pub flow: policy::Flow,
    name: Option<DomainName>,
}

impl<'a> Ends<'a> {
    pub fn new(snapshot: &'a Snapshot, with_audited: bool, flow: policy::Flow) -> Self {
        let FlowNames { enforced, audit, .. } = &snapshot.flow_names;
        let view = audit.as_ref().filter(|_| with_audited).unwrap_or(enforced);
        let (name, names) = snapshot.lookups.names(flow.source, flow.destination);
        let known = view.cluster_at([flow.source, flow.destination]);
        Self { snapshot, known, flow: policy::Flow { names, ..flow }, name }
    }

    /// The model may have moved on since the packet. A `decision` of another kind than `cause` is then left out.
    pub fn describe(
        &self,
        verdict: Verdict,
        direction: Direction,
        cause: Cause,
        decision: &Decision,
    ) -> Flow {
        let Self { snapshot, known, flow, name } = self;
        let (policies, rule) = match (cause, decision) {
            (Cause::Isolated, Decision::Isolated(policies)) => (&policies[..], None),
            (Cause::Rule, Decision::Denied(origin)) => (std::slice::from_ref(&origin.policy), Some(origin)),
            _ => (&[][..], None),
        };
        let own_node = |address| snapshot.flow_names.routes.is_own(address).then_some(&*snapshot.node);
        let end = |address| end(address, known, own_node(address));
        let (source, name) = match cause {
            Cause::Forged => (End::unnamed(flow.source), None),
            _ => (end(flow.source), name.as_ref().map(DomainName::to_string)),
        };
        Flow {
            verdict,
            direction: direction.to_string(),
            source,
            destination: End { name, ..end(flow.destination) },
            protocol: flow.port.map(|(protocol, _)| protocol.to_string()).unwrap_or_default(),
            port: flow.port.map(|(_, port)| port),
            may_be_reply: false,
            cause: cause.to_string(),
            policies: policies.iter().take(MOST_POLICIES).map(Id::to_string).collect(),
            rule: rule.map(|origin| format!("spec.{direction}[{}]", origin.rule)),
            rule_name: rule.and_then(|origin| origin.name.as_deref()).map(Into::into),
        }
    }
}

pub fn protocol_of(number: Option<u8>) -> Option<Protocol> {
    Protocol::ALL.into_iter().find(|each| Some(each.number()) == number)
}

/// The kernel has said the verdict and the cause. It is `None` for a packet that someone else's rule has logged, for
/// noise, and for one that the enforced policies have a record of.
pub fn flow(packet: &LoggedPacket, snapshot: &Snapshot) -> Option<Flow> {
    let LogPrefix { outcome, direction, cause } = LogPrefix::parse(&packet.prefix)?;
    if packet::is_noise(packet, cause == Cause::Forged) {
        return None;
    }
    let (protocol, by_audited) = (protocol_of(packet.protocol), outcome == Outcome::AuditedPolicy);
    let flow = policy::Flow::new(packet.source, packet.destination, protocol.zip(packet.port));
    let ends = Ends::new(snapshot, by_audited, flow);
    // In audit mode the audit table sees those packets too.
    if by_audited && !ends.known.evaluate(&ends.flow)[direction].passes() {
        return None;
    }
    let decision = &ends.known.evaluate_with_audited(&ends.flow)[direction];
    // The audit table can lack an address for a moment: after an answer by TCP, or when it is new.
    if by_audited && cause != Cause::Forged && !ends.flow.names.is_empty() && decision.passes() {
        return None;
    }
    let verdict = if outcome == Outcome::Denied { Verdict::Denied } else { Verdict::Audit };
    Some(Flow {
        protocol: match (protocol, packet.protocol) {
            (Some(protocol), _) => protocol.to_string(),
            (None, Some(protocol::ICMP)) => "ICMP".into(),
            (None, Some(protocol::ICMPV6)) => "ICMPv6".into(),
            (None, Some(number)) => number.to_string(),
            (None, None) => "ARP".into(),
        },
        may_be_reply: packet::may_be_reply(packet),
        ..ends.describe(verdict, direction, cause, decision)
    })
}

fn end(address: IpAddr, known: &Cluster, own_node: Option<&str>) -> End {
    let Some(pod) = known.holder(address) else {
        let other = known.nodes.values().find(|node| node.status_addresses.contains(&address));
        return End {
            node: own_node.or(other.map(|node| &*node.id.name)).map(Into::into),
            ..End::unnamed(address)
        };
    };
    End {
        namespace: Some(pod.id.namespace.to_string()),
        pod: Some(pod.id.name.to_string()),
        workload: Some(pod.workload.to_string()).filter(|workload| !workload.is_empty()),
        ..End::unnamed(address)
    }
}
