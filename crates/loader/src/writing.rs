//! Policies of the model as manifests.

use std::collections::BTreeMap;

use policy::{Direction, Name, Operator, Peer, PodSelector, Policy, Port, Rule, Selector, Tier};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use k8s::objects::{ClusterNetworkPolicy, NetworkPolicy, Object};

/// The fields that people expect to come first, in their order. The others follow by name.
const ORDER: [&str; 13] = [
    "apiVersion",
    "kind",
    "metadata",
    "name",
    "namespace",
    "tier",
    "priority",
    "subject",
    "namespaceSelector",
    "podSelector",
    "policyTypes",
    "action",
    "to",
];

/// It serves what `explain` and `suggest` propose: rules that accept pods or blocks on single ports.
pub fn manifest(policy: &Policy) -> Value {
    let mut metadata = json!({"name": policy.id.name});
    if policy.audited {
        metadata["annotations"] = json!({"podfence/audit": "true"});
    }
    let (version, mut spec) = match policy.tier {
        Tier::Namespace => {
            metadata["namespace"] = json!(policy.id.namespace);
            let types = [(Direction::Ingress, "Ingress"), (Direction::Egress, "Egress")].into_iter();
            let types = Vec::from_iter(
                types.filter(|(direction, _)| policy.rules[*direction].is_some()).map(|(_, name)| name),
            );
            (
                NetworkPolicy::API_VERSION,
                json!({"podSelector": selector(&policy.subject.pods), "policyTypes": types}),
            )
        }
        Tier::Admin(priority) | Tier::Baseline(priority) => {
            let tier = if policy.tier < Tier::Namespace { "Admin" } else { "Baseline" };
            (
                ClusterNetworkPolicy::API_VERSION,
                json!({"tier": tier, "priority": priority, "subject": {"pods": pods(&policy.subject)}}),
            )
        }
    };
    for (direction, peers) in [(Direction::Ingress, "from"), (Direction::Egress, "to")] {
        if let Some(rules) = &policy.rules[direction] {
            spec[direction.to_string()] = rules.iter().map(|each| rule(policy, each, peers)).collect();
        }
    }
    json!({"apiVersion": version, "kind": policy.kind().as_str(), "metadata": metadata, "spec": spec})
}

pub fn yaml(policy: &Policy) -> Result<String, impl std::error::Error + Send + Sync + 'static> {
    serde_saphyr::to_string(&Ordered(&manifest(policy)))
}

fn rule(policy: &Policy, rule: &Rule, peers_key: &str) -> Value {
    let cluster_wide = policy.tier != Tier::Namespace;
    let peer = |peer: &Peer| match peer {
        Peer::Pods(peer) if cluster_wide => json!({"pods": pods(peer)}),
        Peer::Pods(peer) if peer.namespaces == policy.subject.namespaces => {
            json!({"podSelector": selector(&peer.pods)})
        }
        Peer::Pods(peer) => pods(peer),
        Peer::Block(block) if cluster_wide => json!({"networks": [block.cidr.to_string()]}),
        Peer::Block(block) => json!({"ipBlock": {"cidr": block.cidr.to_string()}}),
        // No API takes it, where leaving it out could admit everyone.
        Peer::Nodes(_) | Peer::Nobody => json!({}),
    };
    let port = |port: &Port| match port {
        Port::Numbers(protocol, range) if cluster_wide => {
            json!({protocol.as_str().to_lowercase(): {"destinationPort": {"number": range.start()}}})
        }
        Port::Numbers(protocol, range) => json!({"protocol": protocol.as_str(), "port": range.start()}),
        Port::Named(port) if cluster_wide => json!({"destinationNamedPort": port.name}),
        Port::Named(port) => json!({"protocol": port.protocol.as_str(), "port": port.name}),
    };
    let mut written = json!({peers_key: Value::from_iter(rule.peers.iter().map(peer))});
    if cluster_wide {
        written["action"] = format!("{:?}", rule.action).into();
    }
    if !rule.ports.is_empty() {
        written[if cluster_wide { "protocols" } else { "ports" }] = rule.ports.iter().map(port).collect();
    }
    written
}

fn pods(pods: &PodSelector) -> Value {
    json!({"namespaceSelector": selector(&pods.namespaces), "podSelector": selector(&pods.pods)})
}

fn selector(selector: &Selector) -> Value {
    let (mut labels, mut expressions) = (BTreeMap::<&Name, _>::new(), Vec::new());
    for requirement in selector.requirements() {
        let key = &requirement.key;
        match &requirement.operator {
            Operator::In(values) if values.len() == 1 && !labels.contains_key(key) => {
                _ = labels.insert(key, values.first())
            }
            Operator::In(values) => expressions.push(json!({"key": key, "operator": "In", "values": values})),
            Operator::NotIn(values) => {
                expressions.push(json!({"key": key, "operator": "NotIn", "values": values}))
            }
            Operator::Exists => expressions.push(json!({"key": key, "operator": "Exists"})),
            Operator::DoesNotExist => expressions.push(json!({"key": key, "operator": "DoesNotExist"})),
        }
    }
    let mut written = json!({});
    if !labels.is_empty() {
        written["matchLabels"] = json!(labels);
    }
    if !expressions.is_empty() {
        written["matchExpressions"] = expressions.into();
    }
    written
}

struct Ordered<'a>(&'a Value);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Ordered)),
            Value::Object(fields) => {
                let mut fields = Vec::from_iter(fields);
                fields.sort_by_key(|(key, _)| {
                    ORDER.iter().position(|first| first == key).unwrap_or(ORDER.len())
                });
                serializer.collect_map(fields.into_iter().map(|(key, field)| (key, Ordered(field))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}
