//! Policies of the model as manifests.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::networking::v1::{
        IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer,
        NetworkPolicyPort, NetworkPolicySpec,
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, LabelSelectorRequirement, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use policy::{Direction, Name, Peer, PodSelector, Policy, Port, Rule, Selector, Tier};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::describe;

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

/// It serves what `explain` and `suggest` propose: rules that accept pods, blocks or names on single ports.
/// `version` is the `apiVersion` of a ClusterNetworkPolicy.
pub fn manifest(policy: &Policy, version: &str) -> Value {
    let audit =
        if policy.audited_with.is_some() { Some("namespace") } else { policy.audited.then_some("true") };
    let metadata = ObjectMeta {
        name: Some(policy.id.name.to_string()),
        namespace: (policy.tier == Tier::Namespace).then(|| policy.id.namespace.to_string()),
        annotations: audit.map(|value| [("podfence/audit".into(), value.into())].into()),
        ..ObjectMeta::default()
    };
    let (tier, priority) = match policy.tier {
        Tier::Namespace => return json!(NetworkPolicy { metadata, spec: Some(namespaced_spec(policy)) }),
        Tier::Admin(priority) => ("Admin", priority),
        Tier::Baseline(priority) => ("Baseline", priority),
    };
    // `k8s-openapi` has no custom resources.
    let mut spec = json!({"tier": tier, "priority": priority, "subject": {"pods": pods(&policy.subject)}});
    for (direction, peers) in [(Direction::Ingress, "from"), (Direction::Egress, "to")] {
        if let Some(rules) = &policy.rules[direction] {
            spec[direction.to_string()] = rules.iter().map(|rule| cluster_rule(rule, peers)).collect();
        }
    }
    let kind = policy.kind().into_str();
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn yaml(
    policy: &Policy,
    version: &str,
) -> Result<String, impl std::error::Error + Send + Sync + 'static + use<>> {
    serde_saphyr::to_string(&Ordered(&manifest(policy, version)))
}

fn namespaced_spec(policy: &Policy) -> NetworkPolicySpec {
    let peer = |peer: &Peer| match peer {
        Peer::Pods(peer) if peer.namespaces == policy.subject.namespaces => {
            NetworkPolicyPeer { namespace_selector: None, ..pods(peer) }
        }
        Peer::Pods(peer) => pods(peer),
        Peer::Block(block) => {
            let ip_block = Some(IPBlock { cidr: block.cidr.to_string(), except: None });
            NetworkPolicyPeer { ip_block, ..Default::default() }
        }
        // No API takes an empty peer, where leaving it out could admit everyone.
        Peer::Nodes(_) | Peer::Domain(_) | Peer::Nobody => NetworkPolicyPeer::default(),
    };
    let port = |port: &Port| {
        let (protocol, port) = match port {
            Port::Numbers(protocol, range) => (*protocol, IntOrString::Int((*range.start()).into())),
            Port::Named(port) => (port.protocol, IntOrString::String(port.name.to_string())),
        };
        NetworkPolicyPort { protocol: Some(protocol.to_string()), port: Some(port), end_port: None }
    };
    let peers = |rule: &Rule| Some(rule.peers.iter().map(peer).collect());
    let ports = |rule: &Rule| non_empty(rule.ports.iter().map(port).collect());
    let ingress = |rule| NetworkPolicyIngressRule { from: peers(rule), ports: ports(rule) };
    let egress = |rule| NetworkPolicyEgressRule { to: peers(rule), ports: ports(rule) };
    let types =
        [Direction::Ingress, Direction::Egress].into_iter().filter(|each| policy.rules[*each].is_some());
    NetworkPolicySpec {
        pod_selector: Some(selector(&policy.subject.pods)),
        policy_types: Some(types.map(|direction| format!("{direction:?}")).collect()),
        ingress: policy.rules.ingress.as_ref().map(|rules| rules.iter().map(ingress).collect()),
        egress: policy.rules.egress.as_ref().map(|rules| rules.iter().map(egress).collect()),
    }
}

fn cluster_rule(rule: &Rule, peers_key: &str) -> Value {
    let are_names = |one: &Peer, other: &Peer| matches!((one, other), (Peer::Domain(_), Peer::Domain(_)));
    let peers = rule.peers.chunk_by(are_names).map(|peers| match &peers[0] {
        Peer::Pods(peer) => json!({"pods": pods(peer)}),
        Peer::Block(block) => json!({"networks": [block.cidr]}),
        Peer::Domain(_) => json!({"domainNames": Value::from_iter(peers.iter().map(describe::peer))}),
        Peer::Nodes(_) | Peer::Nobody => json!({}),
    });
    let ports = rule.ports.iter().map(|port| match port {
        Port::Numbers(protocol, range) => {
            json!({protocol.to_string().to_lowercase(): {"destinationPort": {"number": range.start()}}})
        }
        Port::Named(port) => json!({"destinationNamedPort": port.name}),
    });
    let mut written = json!({"action": format!("{:?}", rule.action), peers_key: Value::from_iter(peers)});
    if !rule.ports.is_empty() {
        written["protocols"] = ports.collect();
    }
    written
}

fn pods(PodSelector { namespaces, pods }: &PodSelector) -> NetworkPolicyPeer {
    let [namespace_selector, pod_selector] = [namespaces, pods].map(|each| Some(selector(each)));
    NetworkPolicyPeer { namespace_selector, pod_selector, ip_block: None }
}

fn selector(selector: &Selector) -> LabelSelector {
    let (mut labels, mut expressions) = (BTreeMap::new(), Vec::new());
    for requirement in selector.requirements() {
        let (key, operator) = (requirement.key.to_string(), requirement.operator.as_ref());
        let values = requirement.operator.values().map(|all| Vec::from_iter(all.iter().map(Name::to_string)));
        match values.as_deref() {
            Some([value]) if operator == "In" && !labels.contains_key(&key) => {
                _ = labels.insert(key, value.clone())
            }
            _ => expressions.push(LabelSelectorRequirement { key, operator: operator.into(), values }),
        }
    }
    LabelSelector {
        match_labels: (!labels.is_empty()).then_some(labels),
        match_expressions: non_empty(expressions),
    }
}

fn non_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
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
