//! Every policy of the cluster, indexed by the pods that it selects.

use std::{collections::HashMap, sync::Arc};

use policy::{Id, Labels, Pod, Policy};

use crate::index::{Matcher, SelectorIndex};

#[derive(Default)]
pub(crate) struct Subjects {
    policies: HashMap<Id, Arc<Policy>>,
    index: SelectorIndex<Id>,
    faulty: usize,
}

impl Subjects {
    /// Returns the version that this one replaces.
    pub fn put(&mut self, id: Id, policy: Option<Arc<Policy>>) -> Option<Arc<Policy>> {
        let old = self.policies.remove(&id);
        if let Some(old) = &old {
            self.index.remove(&old.subject, &id);
            self.faulty -= usize::from(old.fault.is_some());
        }
        if let Some(new) = policy {
            self.index.insert(&new.subject, &id);
            self.faulty += usize::from(new.fault.is_some());
            self.policies.insert(id, new);
        }
        old
    }

    /// The policies that select a pod, sorted by name.
    pub fn selecting(&self, namespace: &Labels, pod: &Pod, matcher: &Matcher) -> Vec<Arc<Policy>> {
        let candidates = self.index.candidates(namespace, &pod.labels).into_iter();
        candidates
            .map(|id| &self.policies[id])
            .filter(|policy| matcher.matches(&policy.subject, namespace, &pod.labels))
            .cloned()
            .collect()
    }

    pub fn len(&self) -> usize {
        self.policies.len()
    }

    pub fn faults(&self) -> impl Iterator<Item = (&Id, &str)> {
        self.policies.iter().filter_map(|(id, policy)| Some((id, policy.fault.as_deref()?)))
    }

    pub fn faulty(&self) -> usize {
        self.faulty
    }
}
