//! Policies with `podfence/audit: namespace`, which are audited until their namespace has a label.
//!
//! A NetworkPolicy isolates what it selects, so several that are enforced one by one deny in between what they
//! allow together. One label enforces them all in one commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{Cluster, Event, Id, Name, Namespace, Policy};

pub const ENFORCE_LABEL: &str = "podfence/enforce";

#[derive(Default)]
pub struct NamespaceAudits {
    /// The namespaces that are known to lack the label. The policies of any other are enforced.
    unlabelled: BTreeSet<Name>,
    policies: BTreeMap<Id, Arc<Policy>>,
}

fn is_unlabelled(namespace: &Namespace) -> bool {
    namespace.labels.get(ENFORCE_LABEL).is_none_or(|value| value == "false")
}

fn with_audit(policy: &Arc<Policy>, audited: bool) -> Arc<Policy> {
    if policy.audited == audited {
        policy.clone()
    } else {
        Policy { audited, ..Policy::clone(policy) }.into()
    }
}

impl NamespaceAudits {
    /// Gives `take` the event with the policy's audit settled, and an event for each policy whose audit it ends or begins.
    pub fn apply(&mut self, event: Event, mut take: impl FnMut(Event)) {
        match &event {
            Event::Policy(id, Some(policy)) if let Some(namespace) = &policy.audited_with => {
                self.policies.insert(id.clone(), policy.clone());
                take(Event::Policy(
                    id.clone(),
                    Some(with_audit(policy, self.unlabelled.contains(namespace))),
                ));
            }
            Event::Policy(id, _) => {
                self.policies.remove(id);
                take(event);
            }
            Event::Namespace(name, namespace) => {
                let (name, audited) = (name.clone(), namespace.as_deref().is_some_and(is_unlabelled));
                let is_changed = if audited {
                    self.unlabelled.insert(name.clone())
                } else {
                    self.unlabelled.remove(&name)
                };
                take(event);
                for policy in self.policies.values().take_while(|_| is_changed) {
                    if policy.audited_with.as_ref() == Some(&name) {
                        take(Event::Policy(policy.id.clone(), Some(with_audit(policy, audited))));
                    }
                }
            }
            _ => take(event),
        }
    }
}

impl Cluster {
    /// The same for a snapshot.
    pub fn settle_audits(&mut self) {
        for policy in self.policies.values_mut() {
            if let Some(name) = &policy.audited_with {
                *policy =
                    with_audit(policy, self.namespaces.get(name).is_some_and(|each| is_unlabelled(each)));
            }
        }
    }
}
