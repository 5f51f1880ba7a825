//! NetworkPolicy. Unknown fields are refused throughout its spec, because in this API what is
//! left out allows more: a rule whose `from` is misspelt would admit everyone.

use std::sync::Arc;

use policy::{
    Action, Block, Event, Id, Interner, Kind, NamedPort, Peer, PerDirection, PodSelector, Policy, Port, Rule,
    Selector, Tier, names::looks_like_port_name, parse_cidr,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Metadata, Object, Protocol, Rejected, port::port_number, selector::LabelSelector};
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
    from: Option<Vec<RulePeer>>,
    ports: Option<Vec<RulePort>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule with `to` and `ports`, or `{}` to allow everything")]
struct EgressRule {
    to: Option<Vec<RulePeer>>,
    ports: Option<Vec<RulePort>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a peer")]
struct RulePeer {
    pod_selector: Option<LabelSelector>,
    namespace_selector: Option<LabelSelector>,
    ip_block: Option<IpBlock>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a block with a `cidr`")]
struct IpBlock {
    cidr: String,
    except: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an entry such as `port: 80`")]
struct RulePort {
    protocol: Option<Protocol>,
    port: Option<Value>,
    end_port: Option<Value>,
}

impl Object for NetworkPolicy {
    type Model = Policy;

    const KIND: Kind = Kind::NetworkPolicy;
    const API_VERSION: &str = "networking.k8s.io/v1";
    const PATH: &str = "/apis/networking.k8s.io/v1/networkpolicies";
    const NAMESPACED: bool = true;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn convert(self, id: &Id) -> Result<Option<Policy>, Rejected<Policy>> {
        let policy = decode::<Option<Spec>>(&self.spec).and_then(|spec| spec.unwrap_or_default().convert(id));
        let audited = self.metadata.is_audited();
        policy.map(|policy| Some(Policy { audited, ..policy })).map_err(|fault| {
            let fault = fault.under("spec");
            Rejected { stand_in: Some(Policy { audited, ..closed(id, &self.spec, &fault) }.into()), fault }
        })
    }

    fn id_of(policy: &Policy) -> &Id {
        &policy.id
    }

    fn event(id: Id, model: Option<Arc<Policy>>) -> Event {
        Event::Policy(id, model)
    }

    fn share(policy: &mut Policy, pool: &mut Interner) {
        pool.policy(policy);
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

fn in_namespace(policy: &Id, pods: Selector) -> PodSelector {
    PodSelector { namespaces: Selector::namespace(policy.namespace.clone()), pods }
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
    peers: Option<Vec<RulePeer>>,
    ports: Option<Vec<RulePort>>,
) -> Result<Rule, Fault> {
    Ok(Rule {
        name: None,
        action: Action::Accept,
        peers: each(field, peers, |peer| peer.convert(id))?,
        ports: each("ports", ports, RulePort::convert)?,
    })
}

impl RulePeer {
    fn convert(self, policy: &Id) -> Result<Peer, Fault> {
        match (self.ip_block, self.namespace_selector, self.pod_selector) {
            (Some(block), None, None) => {
                block.convert().map(Peer::Block).map_err(|fault| fault.under("ipBlock"))
            }
            (Some(_), ..) => Err(Fault::new("an ipBlock cannot share a peer with a selector")),
            (None, None, None) => Err(Fault::new(
                "a peer needs a podSelector, a namespaceSelector or an ipBlock (an empty selector is `{}`)",
            )),
            (None, namespaces, pods) => {
                let mut selector = in_namespace(policy, pods.unwrap_or_default().convert("podSelector")?);
                if let Some(namespaces) = namespaces {
                    selector.namespaces = namespaces.convert("namespaceSelector")?;
                }
                Ok(Peer::Pods(selector))
            }
        }
    }
}

impl IpBlock {
    fn convert(self) -> Result<Block, Fault> {
        let cidr = parse_cidr(&self.cidr).map_err(|error| Fault::at("cidr", error))?;
        let except = each("except", self.except, |text| match parse_cidr(&text).map_err(Fault::new)? {
            hole if cidr.contains(&hole) => Ok(hole),
            _ => Err(Fault::new(format!("{text:?} is not inside {cidr}"))),
        })?;
        Ok(Block { cidr, except })
    }
}

impl RulePort {
    fn convert(self) -> Result<Port, Fault> {
        let protocol = self.protocol.unwrap_or_default().into();
        match (self.port, self.end_port) {
            (None, None) => Ok(Port::Numbers(protocol, 0..=u16::MAX)),
            (Some(Value::String(name)), None) if looks_like_port_name(&name) => {
                Ok(Port::Named(NamedPort { protocol, name: name.into() }))
            }
            (Some(Value::String(text)), _) if !looks_like_port_name(&text) => Err(Fault::at(
                "port",
                format!(
                    "{text:?} is not a port name (write a number without quotes, and a range with endPort)"
                ),
            )),
            (None | Some(Value::String(_)), _) => Err(Fault::at("endPort", "it needs a numeric port")),
            (Some(start), end) => {
                let start = port_number("port", &start)?;
                match end.map_or(Ok(start), |end| port_number("endPort", &end))? {
                    end if end < start => {
                        Err(Fault::at("endPort", format!("{end} is below the port, {start}")))
                    }
                    end => Ok(Port::Numbers(protocol, start..=end)),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Only a newer API server can send such a policy, so no test with a real one reaches this.
    #[test]
    fn a_policy_that_is_not_understood_closes_what_it_might_select() {
        let id = Id::new("shop", "new");
        let stand_in = |spec: Value| {
            let policy: NetworkPolicy = decode(&json!({"metadata": {}, "spec": spec})).unwrap();
            *policy.convert(&id).err().unwrap().stand_in.unwrap()
        };

        let known = stand_in(json!({
            "podSelector": {"matchLabels": {"app": "db"}},
            "policyTypes": ["Egress"],
            "egress": [{}, {"to": [{"serviceSelector": {}}]}],
        }));
        assert_eq!(known.subject.pods.requirements().len(), 1);
        assert_eq!(known.rules, PerDirection { egress: Some(vec![]), ingress: None });
        assert!(known.fault.unwrap().starts_with("spec.egress[1].to[0].serviceSelector: unknown field"));

        let unknown = stand_in(
            json!({"podSelector": {"matchExpressions": [{"key": "a", "operator": "Gt"}]}, "policyTypes": ["Both"]}),
        );
        assert_eq!(unknown.subject, in_namespace(&id, Selector::default()));
        assert_eq!(unknown.rules, PerDirection::from_fn(|_| Some(vec![])));
    }
}
