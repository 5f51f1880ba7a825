//! Selectors, peers and ports as text for people.

use std::fmt;

use itertools::Itertools;
use policy::{Operator, Peer, PodSelector, Port, Requirement, Selector};

use crate::ports::{FlowPort, Ports};

/// As `kubectl -l` spells it.
pub(crate) fn requirement(Requirement { key, operator }: &Requirement) -> String {
    match operator {
        Operator::In(values) if values.len() == 1 => format!("{key}={}", list(values)),
        Operator::NotIn(values) if values.len() == 1 => format!("{key}!={}", list(values)),
        Operator::In(values) => format!("{key} in ({})", list(values)),
        Operator::NotIn(values) => format!("{key} notin ({})", list(values)),
        Operator::Exists => key.to_string(),
        Operator::DoesNotExist => format!("!{key}"),
    }
}

pub(crate) fn selector(selector: &Selector) -> String {
    list(selector.requirements().iter().map(requirement))
}

pub(crate) fn pods(PodSelector { namespaces, pods }: &PodSelector) -> String {
    let which = if pods.requirements().is_empty() {
        "all pods".into()
    } else {
        format!("pods with {}", selector(pods))
    };
    match (namespaces.requirements().len(), namespaces.named_namespace()) {
        (0, _) => format!("{which} in any namespace"),
        (1, Some(name)) => format!("{which} in {name}"),
        _ => format!("{which} in namespaces with {}", selector(namespaces)),
    }
}

pub(crate) fn nodes(nodes: &Selector) -> String {
    if nodes.requirements().is_empty() {
        "all nodes".into()
    } else {
        format!("nodes with {}", selector(nodes))
    }
}

pub(crate) fn peer(peer: &Peer) -> String {
    match peer {
        Peer::Pods(selector) => pods(selector),
        Peer::Nodes(selector) => nodes(selector),
        Peer::Block(block) if block.except.is_empty() => block.cidr.to_string(),
        Peer::Block(block) => format!("{} except {}", block.cidr, list(&block.except)),
        Peer::Domain(pattern) => pattern.to_string(),
        Peer::Nobody => "nothing (the rule is not supported)".into(),
    }
}

pub(crate) fn port(port: FlowPort) -> String {
    port.map_or("ICMP".into(), |(protocol, number)| format!("{protocol}/{number}"))
}

pub(crate) fn ports(ports: &[Port]) -> String {
    let mut names = Vec::from_iter(ports.iter().map(|port| match port {
        Port::Numbers(protocol, range) => Ports::range(*protocol, range).to_string(),
        Port::Named(port) => format!("{}/{}", port.protocol, port.name),
    }));
    names.extend(ports.is_empty().then(|| "all".into()));
    list(names)
}

pub(crate) fn list(items: impl IntoIterator<Item: fmt::Display>) -> String {
    items.into_iter().join(", ")
}

/// The first few, and how many more there are.
pub(crate) fn first_few(items: impl IntoIterator<Item: fmt::Display>) -> String {
    let mut items = items.into_iter();
    let first = list(items.by_ref().take(5));
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
