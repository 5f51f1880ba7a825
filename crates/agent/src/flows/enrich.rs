//! Gives a logged packet its names and its reason. The kernel has said the verdict and the cause.

use std::net::IpAddr;

use compiler::{Cause, LogPrefix, Outcome};
use netlink::LoggedPacket;
use nft::protocol;
use policy::{Cluster, Id, Protocol};

use super::record::{End, Flow, Verdict};
use crate::snapshot::{FlowNames, Snapshot};

/// `None` for a packet that someone else's rule has logged, or that the enforced policies have a record of.
pub fn flow(packet: &LoggedPacket, snapshot: &Snapshot) -> Option<Flow> {
    let FlowNames { enforced, audit, routes } = &snapshot.flow_names;
    let LogPrefix { outcome, direction, cause } = LogPrefix::parse(&packet.prefix)?;
    let &LoggedPacket { source, destination, port, .. } = packet;
    let known = audit
        .as_ref()
        .filter(|_| outcome == Outcome::AuditedPolicy)
        .unwrap_or(enforced)
        .cluster_at([source, destination]);
    let protocol = Protocol::ALL.into_iter().find(|each| Some(each.number()) == packet.protocol);
    let (name, names) =
        if cause == Cause::Forged { Default::default() } else { snapshot.lookups.names(source, destination) };
    let flow = policy::Flow { names, ..policy::Flow::new(source, destination, protocol.zip(port)) };
    // In audit mode the audit table sees those packets too.
    if outcome == Outcome::AuditedPolicy && !known.evaluate(&flow)[direction].passes() {
        return None;
    }
    let verdict = known.evaluate_with_audited(&flow);
    // The audit table can lack an address for a moment: after an answer by TCP, or when it is new.
    if outcome == Outcome::AuditedPolicy && !flow.names.is_empty() && verdict[direction].passes() {
        return None;
    }
    // The model may have moved on since the packet. A reason of another kind is then left out.
    let (policies, rule) = match (cause, &verdict[direction]) {
        (Cause::Isolated, policy::Decision::Isolated(policies)) => (&policies[..], None),
        (Cause::Rule, policy::Decision::Denied(origin)) => {
            (std::slice::from_ref(&origin.policy), Some(origin))
        }
        _ => (&[][..], None),
    };
    let end = |address| end(address, &known, routes.is_own(address).then_some(&*snapshot.node));
    Some(Flow {
        verdict: if outcome == Outcome::Denied { Verdict::Denied } else { Verdict::Audit },
        direction: direction.to_string(),
        source: if cause == Cause::Forged { End::unnamed(source) } else { end(source) },
        destination: End { name: name.map(|name| name.to_string()), ..end(destination) },
        protocol: match (protocol, packet.protocol) {
            (Some(protocol), _) => protocol.to_string(),
            (None, Some(protocol::ICMP)) => "ICMP".into(),
            (None, Some(protocol::ICMPV6)) => "ICMPv6".into(),
            (None, Some(number)) => number.to_string(),
            (None, None) => "ARP".into(),
        },
        port,
        cause: cause.to_string(),
        policies: policies.iter().map(Id::to_string).collect(),
        rule: rule.map(|origin| format!("spec.{direction}[{}]", origin.rule)),
        rule_name: rule.and_then(|origin| origin.name.as_deref()).map(Into::into),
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
