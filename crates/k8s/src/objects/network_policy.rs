//! NetworkPolicy. Unknown fields are refused throughout its spec, because in this API what is
//! left out allows more: a rule whose `from` is misspelt would admit everyone.

use std::sync::Arc;

use policy::{Action, Event, Id, Interner, Kind, PerDirection, PodSelector, Policy, Rule, Selector, Tier};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::{
    Metadata, Object, Rejected,
    peers::NetworkPolicyPeer,
    ports::NetworkPolicyPort,
    selector::{LabelSelector, in_namespace},
};
use crate::fault::{Fault, decode, each};

/// Of a spec, counted as its objects and its commas. Decoding takes up to 200 bytes for each, and the API server
/// takes five times as many.
pub const MOST_ENTRIES: usize = 300_000;
/// A policy that fails closed keeps no subject that takes more bytes than this, and isolates its whole namespace.
const LARGEST_KEPT_SUBJECT: usize = 2 << 10;

#[derive(Deserialize)]
pub struct NetworkPolicy {
    metadata: Metadata,
    /// Decoded apart, so that one policy's fault does not fail a whole list.
    spec: Option<Box<RawValue>>,
}

/// What is needed of a spec that cannot be used.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline {
    pod_selector: Option<Box<RawValue>>,
    policy_types: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a NetworkPolicy's spec")]
struct Spec {
    pod_selector: Option<LabelSelector>,
    policy_types: Option<Vec<PolicyType>>,
    ingress: Option<Vec<IngressRule>>,
    egress: Option<Vec<EgressRule>>,
}

#[derive(PartialEq, Deserialize)]
enum PolicyType {
    Ingress,
    Egress,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule with `from` and `ports`, or `{}` to allow everything")]
struct IngressRule {
    from: Option<Vec<NetworkPolicyPeer>>,
    ports: Option<Vec<NetworkPolicyPort>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule with `to` and `ports`, or `{}` to allow everything")]
struct EgressRule {
    to: Option<Vec<NetworkPolicyPeer>>,
    ports: Option<Vec<NetworkPolicyPort>>,
}

impl Object for NetworkPolicy {
    type Model = Policy;

    const KIND: Kind = Kind::NetworkPolicy;
    const API_VERSION: &str = "networking.k8s.io/v1";
    const NAMESPACED: bool = true;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn convert(self, id: &Id) -> Result<Option<Policy>, Rejected<Policy>> {
        // A tree of values takes ten times the memory, and is made only for the sake of its errors.
        let spec = serde_json::from_str::<Option<Spec>>(self.text())
            .or_else(|_| decode(&serde_json::from_str::<Value>(self.text()).map_err(Fault::new)?));
        match spec.and_then(|spec| spec.unwrap_or_default().convert(id)) {
            Ok(policy) => Ok(Some(self.metadata.with_audit(policy))),
            Err(fault) => Err(self.reject(id, fault)),
        }
    }

    fn convert_within_limits(self, id: &Id) -> Result<Option<Policy>, Rejected<Policy>> {
        if self.text().bytes().filter(|byte| matches!(byte, b'{' | b',')).count() <= MOST_ENTRIES {
            return self.convert(id);
        }
        Err(self.reject(id, Fault::new(format!("it has more than {MOST_ENTRIES} entries"))))
    }

    fn bytes(policy: &Policy) -> usize {
        if policy.fault.is_some() { 0 } else { policy.bytes() }
    }

    fn evicted(policy: &Policy, reason: String) -> Option<Policy> {
        Some(Policy {
            subject: kept_subject(&policy.id, policy.subject.pods.clone()),
            ..policy.closed(reason)
        })
    }

    fn event(id: Id, model: Option<Arc<Policy>>) -> Event {
        Event::Policy(id, model)
    }

    fn intern(policy: &mut Policy, interner: &mut Interner) {
        interner.policy(policy);
    }
}

impl NetworkPolicy {
    fn text(&self) -> &str {
        self.spec.as_deref().map_or("null", RawValue::get)
    }

    /// Its place is taken by a policy that isolates whatever this one might, and allows nothing.
    fn reject(&self, id: &Id, fault: Fault) -> Rejected<Policy> {
        fn read<T: DeserializeOwned>(field: Option<Box<RawValue>>) -> Option<T> {
            serde_json::from_str(field.filter(|text| text.get().len() <= LARGEST_KEPT_SUBJECT)?.get()).ok()
        }
        let Outline { pod_selector, policy_types } = serde_json::from_str(self.text()).unwrap_or_default();
        let pods = read(pod_selector).and_then(|selector: LabelSelector| selector.convert("").ok());
        let types = read::<Vec<PolicyType>>(policy_types).filter(|types| !types.is_empty());
        let isolates = |kind| types.as_ref().is_none_or(|types| types.contains(&kind)).then(Vec::new);
        let fault = fault.under("spec");
        let fallback = Policy {
            id: id.clone(),
            tier: Tier::Namespace,
            subject: kept_subject(id, pods.unwrap_or_default()),
            rules: PerDirection {
                egress: isolates(PolicyType::Egress),
                ingress: isolates(PolicyType::Ingress),
            },
            fault: Some(fault.to_string()),
            audited: false,
            audited_with: None,
        };
        Rejected { fault, fallback: Some(self.metadata.with_audit(fallback).into()) }
    }
}

fn kept_subject(id: &Id, pods: Selector) -> PodSelector {
    in_namespace(id, Some(pods).filter(|pods| pods.bytes() <= LARGEST_KEPT_SUBJECT).unwrap_or_default())
}

impl Spec {
    fn convert(self, id: &Id) -> Result<Policy, Fault> {
        let subject = in_namespace(id, self.pod_selector.unwrap_or_default().convert("podSelector")?);
        let ingress: Vec<_> = each("ingress", self.ingress, |each| rule(id, "from", each.from, each.ports))?;
        let egress: Vec<_> = each("egress", self.egress, |each| rule(id, "to", each.to, each.ports))?;
        // The API server's default, for files.
        let (has_ingress, has_egress) = match self.policy_types.filter(|types| !types.is_empty()) {
            Some(types) => (types.contains(&PolicyType::Ingress), types.contains(&PolicyType::Egress)),
            None => (true, !egress.is_empty()),
        };
        let rules =
            PerDirection { egress: has_egress.then_some(egress), ingress: has_ingress.then_some(ingress) };
        Ok(Policy {
            id: id.clone(),
            tier: Tier::Namespace,
            subject,
            rules,
            fault: None,
            audited: false,
            audited_with: None,
        })
    }
}

fn rule(
    id: &Id,
    field: &str,
    peers: Option<Vec<NetworkPolicyPeer>>,
    ports: Option<Vec<NetworkPolicyPort>>,
) -> Result<Rule, Fault> {
    Ok(Rule {
        name: None,
        action: Action::Accept,
        peers: each(field, peers, |peer| peer.convert(id))?,
        ports: each("ports", ports, NetworkPolicyPort::convert)?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Only a newer API server can send such a policy, so no test with a real one reaches this.
    #[test]
    fn a_policy_that_is_not_understood_closes_what_it_might_select() {
        let id = Id::new("shop", "new");
        let fallback = |spec: Value| {
            let policy: NetworkPolicy = decode(&json!({"metadata": {}, "spec": spec})).unwrap();
            *policy.convert(&id).err().unwrap().fallback.unwrap()
        };

        let known = fallback(json!({
            "podSelector": {"matchLabels": {"app": "db"}},
            "policyTypes": ["Egress"],
            "egress": [{}, {"to": [{"serviceSelector": {}}]}],
        }));
        assert_eq!(known.subject.pods.requirements().len(), 1);
        assert_eq!(known.rules, PerDirection { egress: Some(vec![]), ingress: None });
        assert!(known.fault.unwrap().starts_with("spec.egress[1].to[0].serviceSelector: unknown field"));

        let unknown = fallback(
            json!({"podSelector": {"matchExpressions": [{"key": "a", "operator": "Gt"}]}, "policyTypes": ["Both"]}),
        );
        assert_eq!(unknown.subject, in_namespace(&id, Selector::default()));
        assert_eq!(unknown.rules, PerDirection::from_fn(|_| Some(vec![])));
    }
}
