//! Parts of a policy in words, and where they were written.

use std::fmt;

use policy::{
    Direction, FlowEndpoint, NAMESPACE_NAME_LABEL, Name, Operator, Peer, PodSelector, Policy, Port,
    Requirement, Selector,
    inventory::{Field, Object, WrittenRule},
};
use serde::Serialize;

use crate::{Ports, Scene};

/// A field of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Citation {
    #[serde(flatten)]
    pub object: Object,
    #[serde(flatten)]
    pub field: Field,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_name: Option<Name>,
}

impl Citation {
    pub(crate) fn of(object: &Object, field: &Field) -> Self {
        Self { object: object.clone(), field: field.clone(), rule_name: None }
    }

    pub(crate) fn in_policy(policy: &Policy, field: &Field) -> Self {
        Self::of(&object_of(policy), field)
    }
}

pub(crate) fn object_of(policy: &Policy) -> Object {
    Object::new(policy.kind().as_str(), &policy.id)
}

/// One rule of a policy, with the way in which it was written.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    policy: &'a Policy,
    name: Option<&'a Name>,
    pub written: &'a WrittenRule,
}

impl<'a> Scene<'a> {
    pub(crate) fn cite_subject(&self, policy: &Policy) -> Citation {
        Citation::in_policy(policy, &self.inventory.sources[&policy.id].subject)
    }

    pub(crate) fn site(&self, policy: &'a Policy, direction: Direction, index: usize) -> Site<'a> {
        let name = policy.rules[direction].as_ref().and_then(|rules| rules[index].name.as_ref());
        Site { policy, name, written: &self.inventory.sources[&policy.id].rules[direction][index] }
    }

    /// The first peer of a rule that matches, or the rule itself if it has none.
    pub(crate) fn cite_match(
        &self,
        policy: &'a Policy,
        direction: Direction,
        index: usize,
        party: FlowEndpoint<'_>,
    ) -> Citation {
        let mut peers = policy.rules[direction].iter().flat_map(|rules| &*rules[index].peers);
        self.site(policy, direction, index).peer(peers.position(|peer| self.cluster.is_peer(peer, party)))
    }
}

impl Site<'_> {
    pub fn rule(self) -> Citation {
        self.cite(None)
    }

    pub fn peer(self, index: Option<usize>) -> Citation {
        self.cite(index.and_then(|index| self.written.peers.get(index)).map(|(_, field)| field))
    }

    pub fn port(self, index: usize) -> Citation {
        self.cite(self.written.ports.get(index))
    }

    fn cite(self, field: Option<&Field>) -> Citation {
        Citation {
            rule_name: self.name.cloned(),
            ..Citation::in_policy(self.policy, field.unwrap_or(&self.written.field))
        }
    }
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object.kind.escape_debug(), self.object.id())?;
        if !self.field.path.is_empty() {
            write!(f, " {}", self.field.path)?;
        }
        self.rule_name.iter().try_for_each(|name| write!(f, " {:?}", name.as_str()))?;
        match (&self.field.file, self.field.line) {
            (Some(file), Some(line)) => write!(f, " ({file}:{line})"),
            _ => Ok(()),
        }
    }
}

/// As `kubectl -l` spells it.
pub(crate) fn requirement(Requirement { key, operator }: &Requirement) -> String {
    match operator {
        Operator::In(values) if values.len() == 1 => format!("{key}={}", listed(values)),
        Operator::NotIn(values) if values.len() == 1 => format!("{key}!={}", listed(values)),
        Operator::In(values) => format!("{key} in ({})", listed(values)),
        Operator::NotIn(values) => format!("{key} notin ({})", listed(values)),
        Operator::Exists => key.to_string(),
        Operator::DoesNotExist => format!("!{key}"),
    }
}

pub(crate) fn selector(selector: &Selector) -> String {
    listed(selector.requirements().iter().map(requirement))
}

/// The one namespace that a selector can match, if it says so by name.
pub(crate) fn named_namespace(selector: &Selector) -> Option<&Name> {
    selector.requirements().iter().find_map(|requirement| match &requirement.operator {
        Operator::In(values) if requirement.key == NAMESPACE_NAME_LABEL && values.len() == 1 => {
            values.first()
        }
        _ => None,
    })
}

pub(crate) fn pods(PodSelector { namespaces, pods }: &PodSelector) -> String {
    let which = if pods.requirements().is_empty() {
        "all pods".into()
    } else {
        format!("pods with {}", selector(pods))
    };
    match (namespaces.requirements().len(), named_namespace(namespaces)) {
        (0, _) => format!("{which} in any namespace"),
        (1, Some(name)) => format!("{which} in {name}"),
        _ => format!("{which} in namespaces with {}", selector(namespaces)),
    }
}

pub(crate) fn peer(peer: &Peer) -> String {
    match peer {
        Peer::Pods(selector) => pods(selector),
        Peer::Nodes(nodes) if nodes.requirements().is_empty() => "all nodes".into(),
        Peer::Nodes(nodes) => format!("nodes with {}", selector(nodes)),
        Peer::Block(block) if block.except.is_empty() => block.cidr.to_string(),
        Peer::Block(block) => format!("{} except {}", block.cidr, listed(&block.except)),
        Peer::Nobody => "nothing (the rule is not supported)".into(),
    }
}

pub(crate) fn port(port: crate::ends::Port) -> String {
    port.map_or("ICMP".into(), |(protocol, number)| format!("{protocol}/{number}"))
}

pub(crate) fn ports(ports: &[Port]) -> String {
    let mut names = Vec::from_iter(ports.iter().map(|port| match port {
        Port::Numbers(protocol, range) => Ports::range(*protocol, range).to_string(),
        Port::Named(port) => format!("{}/{}", port.protocol, port.name),
    }));
    names.extend(ports.is_empty().then(|| "all".into()));
    listed(names)
}

pub(crate) fn listed(items: impl IntoIterator<Item: fmt::Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// The first few, and how many more there are.
pub(crate) fn some(items: impl IntoIterator<Item: fmt::Display>) -> String {
    let mut items = items.into_iter();
    let first = listed(items.by_ref().take(5));
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
