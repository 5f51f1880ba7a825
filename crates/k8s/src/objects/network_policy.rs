//! NetworkPolicy. Unknown fields are refused throughout its spec, because in this API what is
//! left out allows more: a rule whose `from` is misspelt would admit everyone.

use std::sync::Arc;

use policy::{Action, Event, Id, Interner, Kind, PerDirection, Policy, Rule, Tier};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Metadata, Object, Rejected,
    peers::NetworkPolicyPeer,
    ports::NetworkPolicyPort,
    selector::{LabelSelector, in_namespace},
};
use crate::fault::{Fault, decode, each};

#[derive(Deserialize)]
pub struct NetworkPolicy {
    metadata: Metadata,
    /// Decoded apart, so that one policy's fault does not fail a whole list.
    #[serde(default)]
    spec: Value,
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
        let policy = decode::<Option<Spec>>(&self.spec).and_then(|spec| spec.unwrap_or_default().convert(id));
        let audited = self.metadata.is_audited();
        policy.map(|policy| Some(Policy { audited, ..policy })).map_err(|fault| {
            let fault = fault.under("spec");
            Rejected { fallback: Some(Policy { audited, ..closed(id, &self.spec, &fault) }.into()), fault }
        })
    }

    fn event(id: Id, model: Option<Arc<Policy>>) -> Event {
        Event::Policy(id, model)
    }

    fn intern(policy: &mut Policy, interner: &mut Interner) {
        interner.policy(policy);
    }
}

/// A policy that isolates whatever the faulty one might, and allows nothing.
fn closed(id: &Id, spec: &Value, fault: &Fault) -> Policy {
    let pods = decode(&spec["podSelector"]).and_then(|selector: LabelSelector| selector.convert(""));
    let types = decode::<Vec<PolicyType>>(&spec["policyTypes"]).ok().filter(|types| !types.is_empty());
    let isolates = |kind| types.as_ref().is_none_or(|types| types.contains(&kind)).then(Vec::new);
    Policy {
        id: id.clone(),
        tier: Tier::Namespace,
        subject: in_namespace(id, pods.unwrap_or_default()),
        rules: PerDirection { egress: isolates(PolicyType::Egress), ingress: isolates(PolicyType::Ingress) },
        fault: Some(fault.to_string()),
        audited: false,
    }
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
        Ok(Policy { id: id.clone(), tier: Tier::Namespace, subject, rules, fault: None, audited: false })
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
    use policy::Selector;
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
