//! One rule of a ClusterNetworkPolicy.

use std::ops::RangeInclusive;

use policy::{Action, Block, Direction, Name, NamedPort, Peer, Port, Protocol, Rule, parse_cidr};
use serde::Deserialize;
use serde_json::Value;

use super::{Pods, in_namespaces};
use crate::{
    fault::{Fault, decode, each},
    objects::{port::port_number, selector::LabelSelector},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule with an action and peers")]
struct Written {
    name: Option<Name>,
    #[serde(with = "ActionName")]
    action: Action,
    from: Option<Vec<WrittenPeer>>,
    to: Option<Vec<WrittenPeer>>,
    protocols: Option<Vec<WrittenProtocol>>,
}

#[derive(Deserialize)]
#[serde(remote = "Action")]
enum ActionName {
    Accept,
    Deny,
    Pass,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a peer")]
struct WrittenPeer {
    namespaces: Option<LabelSelector>,
    pods: Option<Pods>,
    nodes: Option<LabelSelector>,
    networks: Option<Vec<String>>,
    domain_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "an entry with `tcp`, `udp`, `sctp` or `destinationNamedPort`"
)]
struct WrittenProtocol {
    tcp: Option<Transport>,
    udp: Option<Transport>,
    sctp: Option<Transport>,
    destination_named_port: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a destinationPort")]
struct Transport {
    destination_port: Ports,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `number` or a `range`")]
struct Ports {
    number: Option<Value>,
    range: Option<Range>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a `start` and an `end`")]
struct Range {
    start: Value,
    end: Value,
}

/// The outer error is a rule that is not understood, and the inner a valid one that is not supported.
pub(super) fn convert(value: &Value, direction: Direction) -> Result<Result<Rule, Fault>, Fault> {
    let Written { name, action, from, to, protocols } = decode(value)?;
    let ((field, peers), (other_field, others)) = match direction {
        Direction::Ingress => (("from", from), ("to", to)),
        Direction::Egress => (("to", to), ("from", from)),
    };
    if others.is_some() {
        return Err(Fault::at(other_field, format!("an {direction} rule has its peers in `{field}`")));
    }
    let Some(peers) = peers.filter(|peers| !peers.is_empty()) else {
        return Err(Fault::at(field, "a rule needs at least one peer"));
    };
    if protocols.as_ref().is_some_and(Vec::is_empty) {
        return Err(Fault::at(
            "protocols",
            "it needs at least one entry (leave it out to match all traffic)",
        ));
    }
    let by_domain = peers.iter().position(|peer| peer.domain_names.is_some());
    let peers = each::<_, _, Vec<_>>(field, Some(peers), |peer| peer.convert(direction))?.concat();
    let ports = each::<_, _, Vec<_>>("protocols", protocols, WrittenProtocol::convert)?.concat();
    let only_pods = by_domain.is_none() && peers.iter().all(|peer| matches!(peer, Peer::Pods(_)));
    if !only_pods && ports.iter().any(|port| matches!(port, Port::Named(_))) {
        return Err(Fault::at("protocols", "only pods have named ports, and this rule has other peers"));
    }
    let Some(index) = by_domain else {
        return Ok(Ok(Rule { name, action, peers: peers.into(), ports: ports.into() }));
    };
    let effect = if action == Action::Accept { "accepts nothing" } else { "denies everything" };
    Ok(Err(Fault::at("domainNames", format!("not supported, so this rule {effect}"))
        .under_index(index)
        .under(field)))
}

/// What stands in for a rule that cannot be enforced as written.
pub(super) fn closed(value: &Value) -> Rule {
    let action = ActionName::deserialize(&value["action"]).unwrap_or(Action::Deny);
    Rule::closed(action, value["name"].as_str().map(Into::into))
}

impl WrittenPeer {
    fn convert(self, direction: Direction) -> Result<Vec<Peer>, Fault> {
        let is_egress = direction == Direction::Egress;
        match (self.namespaces, self.pods, self.nodes, self.networks, self.domain_names) {
            (Some(namespaces), None, None, None, None) => Ok(vec![Peer::Pods(in_namespaces(namespaces)?)]),
            (None, Some(pods), None, None, None) => Ok(vec![Peer::Pods(pods.convert()?)]),
            (None, None, Some(nodes), None, None) if is_egress => {
                Ok(vec![Peer::Nodes(nodes.convert("nodes")?)])
            }
            (None, None, None, Some(networks), None) if is_egress && networks.is_empty() => {
                Err(Fault::at("networks", "it needs at least one CIDR"))
            }
            (None, None, None, networks @ Some(_), None) if is_egress => each("networks", networks, |text| {
                Ok(Peer::Block(Block { cidr: parse_cidr(&text).map_err(Fault::new)?, except: Vec::new() }))
            }),
            (None, None, None, None, Some(_)) if is_egress => Ok(Vec::new()),
            _ => {
                let more = if is_egress { ", `nodes`, `networks`, `domainNames`" } else { "" };
                Err(Fault::new(format!(
                    "an {direction} peer needs exactly one of `namespaces`, `pods`{more} (an empty selector is `{{}}`)"
                )))
            }
        }
    }
}

impl WrittenProtocol {
    fn convert(self) -> Result<Vec<Port>, Fault> {
        let numbers = |protocol: Protocol, transport: Transport| {
            let place =
                |fault: Fault| fault.under("destinationPort").under(&protocol.as_str().to_lowercase());
            Ok(vec![Port::Numbers(protocol, transport.destination_port.convert().map_err(place)?)])
        };
        match (self.tcp, self.udp, self.sctp, self.destination_named_port) {
            (Some(tcp), None, None, None) => numbers(Protocol::Tcp, tcp),
            (None, Some(udp), None, None) => numbers(Protocol::Udp, udp),
            (None, None, Some(sctp), None) => numbers(Protocol::Sctp, sctp),
            // The container's port says which protocol it is.
            (None, None, None, Some(name)) if !name.is_empty() => Ok(Protocol::ALL
                .map(|protocol| Port::Named(NamedPort { protocol, name: name.as_str().into() }))
                .into()),

            _ => Err(Fault::new("it needs exactly one of `tcp`, `udp`, `sctp` and `destinationNamedPort`")),
        }
    }
}

impl Ports {
    fn convert(self) -> Result<RangeInclusive<u16>, Fault> {
        match (self.number, self.range) {
            (Some(number), None) => port_number("number", &number).map(|number| number..=number),
            (None, Some(range)) => range.convert().map_err(|fault| fault.under("range")),
            _ => Err(Fault::new("it needs exactly one of `number` and `range`")),
        }
    }
}

impl Range {
    fn convert(self) -> Result<RangeInclusive<u16>, Fault> {
        match (port_number("start", &self.start)?, port_number("end", &self.end)?) {
            (start, end) if start < end => Ok(start..=end),
            (start, end) => Err(Fault::at("end", format!("{end} is not above the start, {start}"))),
        }
    }
}
