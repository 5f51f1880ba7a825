//! ClusterNetworkPolicy. A rule with anything unknown in it fails closed by itself, and anything
//! unknown outside the rules has all of them fail closed.

mod rule;

use std::sync::Arc;

use policy::{Direction, Event, Id, Interner, Kind, PerDirection, PodSelector, Policy, Tier};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Metadata, Object, Rejected,
    selector::{LabelSelector, Pods, in_namespaces},
};
use crate::fault::{Fault, decode};

const LOWEST_PRIORITY: u16 = 1000;

#[derive(Deserialize)]
pub struct ClusterNetworkPolicy {
    metadata: Metadata,
    /// Decoded apart, so that one policy's fault does not fail a whole list.
    #[serde(default)]
    spec: Value,
}

/// Only the outline is checked here. Each part is decoded apart, to save what can be saved.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a spec with a tier, a priority and a subject")]
#[expect(dead_code)]
struct Spec {
    tier: IgnoredAny,
    priority: IgnoredAny,
    subject: IgnoredAny,
    ingress: Option<Vec<IgnoredAny>>,
    egress: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
enum TierName {
    Admin,
    Baseline,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a subject with `namespaces` or `pods`")]
struct Subject {
    namespaces: Option<LabelSelector>,
    pods: Option<Pods>,
}

impl Object for ClusterNetworkPolicy {
    type Model = Policy;

    const KIND: Kind = Kind::ClusterNetworkPolicy;
    const API_VERSION: &str = "policy.networking.k8s.io/v1beta1";
    const API_VERSIONS: &[&str] = &[Self::API_VERSION, "policy.networking.k8s.io/v1alpha2"];
    const CUSTOM: bool = true;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn convert(self, id: &Id) -> Result<Option<Policy>, Rejected<Policy>> {
        let spec = &self.spec;
        let mut faults = Vec::from_iter(decode::<Spec>(spec).err());
        // A policy whose place or subject is not understood comes first, and selects every pod.
        let priority = priority(&spec["priority"]).map_err(|fault| faults.push(fault.under("priority")));
        let tier = match decode(&spec["tier"]).map_err(|fault| faults.push(fault.under("tier"))) {
            Ok(TierName::Baseline) => Tier::Baseline(priority.unwrap_or(0)),
            Ok(TierName::Admin) | Err(()) => Tier::Admin(priority.unwrap_or(0)),
        };
        let subject = decode(&spec["subject"]).and_then(Subject::convert);
        let subject = subject.map_err(|fault| faults.push(fault.under("subject"))).unwrap_or_default();
        let is_sound = faults.is_empty();

        let mut unsupported = Vec::new();
        let rules = PerDirection::from_fn(|direction: Direction| {
            let field = direction.to_string();
            let written = spec[&field].as_array().filter(|rules| !rules.is_empty())?;
            let convert = |(index, written)| {
                let place = |fault: Fault| fault.under_index(index).under(&field);
                match rule::convert(written, direction) {
                    Ok(Ok(rule)) => return rule,
                    Ok(Err(fault)) => unsupported.push(place(fault)),
                    Err(fault) => faults.push(place(fault)),
                }
                rule::closed(written)
            };
            Some(written.iter().enumerate().map(convert).collect())
        });

        let shown =
            faults.iter().chain(&unsupported).next().map(|fault| fault.clone().under("spec").to_string());
        let policy = Policy {
            id: id.clone(),
            tier,
            subject,
            rules,
            fault: shown.clone(),
            audited: false,
            audited_with: None,
        };
        let policy = self.metadata.with_audit(policy);
        let Some(fault) = faults.into_iter().next() else { return Ok(Some(policy)) };
        let fallback = if is_sound { policy } else { policy.closed(shown.unwrap_or_default()) };
        Err(Rejected { fault: fault.under("spec"), fallback: Some(fallback.into()) })
    }

    fn event(id: Id, model: Option<Arc<Policy>>) -> Event {
        Event::Policy(id, model)
    }

    fn intern(policy: &mut Policy, interner: &mut Interner) {
        interner.policy(policy);
    }

    fn unsupported(policy: &Policy) -> Option<&str> {
        policy.fault.as_deref()
    }
}

fn priority(value: &Value) -> Result<u16, Fault> {
    let number = value.as_u64().and_then(|number| u16::try_from(number).ok());
    number
        .filter(|number| *number <= LOWEST_PRIORITY)
        .ok_or_else(|| Fault::new(format!("{value} is not a number from 0 to {LOWEST_PRIORITY}")))
}

impl Subject {
    fn convert(self) -> Result<PodSelector, Fault> {
        match (self.namespaces, self.pods) {
            (Some(namespaces), None) => in_namespaces(namespaces),
            (None, Some(pods)) => pods.convert(),
            _ => {
                Err(Fault::new("it needs exactly one of `namespaces` and `pods` (an empty selector is `{}`)"))
            }
        }
    }
}
