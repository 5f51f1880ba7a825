//! Every policy of the cluster, indexed by the pods that it selects.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use policy::{Action, ById, Direction, Id, Labels, Peer, Pod, Policy, Port, Rule, Tier};

use crate::index::{Matcher, SelectorIndex};

#[derive(Default)]
pub(crate) struct Policies {
    policies: HashSet<ById<Policy>>,
    index: SelectorIndex<Id>,
    cluster_scoped: BTreeSet<Id>,
    not_understood: BTreeSet<Id>,
    /// Those that [rest on remote pods](Policy::rests_on_remote_pods).
    with_remote_pods: HashSet<ById<Policy>>,
    /// What is enforced in place of a policy that cannot be: see [`Policy::closed`].
    suspended: BTreeMap<Id, (Cause, Arc<Policy>)>,
}

/// Why a policy is suspended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// That of its namespace, or of the cluster-wide policies.
    Limit,
    /// The node's.
    Budget,
    Kernel,
}

impl Policies {
    /// Returns the version that this one replaces.
    pub fn put(&mut self, id: Id, policy: Option<Arc<Policy>>) -> Option<Arc<Policy>> {
        let old = self.policies.take(&id).map(|ById(old)| old);
        if let Some(old) = &old {
            self.index.remove(&old.subject, &id);
            self.cluster_scoped.remove(&id);
            self.not_understood.remove(&id);
            self.suspended.remove(&id);
            self.with_remote_pods.remove(&id);
        }
        if let Some(new) = policy {
            self.index.insert(&new.subject, &id);
            self.cluster_scoped.extend(id.is_cluster_scoped().then(|| id.clone()));
            self.not_understood.extend(new.fault.is_some().then(|| id.clone()));
            self.with_remote_pods.extend(new.rests_on_remote_pods().then(|| ById(new.clone())));
            self.policies.insert(ById(new));
        }
        old
    }

    pub fn get(&self, id: &Id) -> Option<&Arc<Policy>> {
        self.policies.get(id).map(|ById(policy)| policy)
    }

    fn known(&self, id: &Id) -> &Arc<Policy> {
        self.get(id).expect("the indexes name only policies that are there")
    }

    /// Makes a policy fail closed. Returns it, unless it was so already.
    pub fn suspend(&mut self, id: &Id, cause: Cause, reason: String) -> Option<Arc<Policy>> {
        let policy = self.get(id)?;
        if self.suspended.get(id).is_some_and(|(known, _)| *known == cause || cause == Cause::Kernel) {
            return None;
        }
        let closed = Arc::new(policy.closed(reason));
        self.suspended.insert(id.clone(), (cause, closed.clone())).is_none().then_some(closed)
    }

    /// Ends the suspensions that `over` accepts, and returns those policies.
    pub fn resume(&mut self, over: impl Fn(Cause, &Id) -> bool) -> Vec<Arc<Policy>> {
        let ended = self.suspended.extract_if(.., |id, (cause, _)| over(*cause, id));
        ended.map(|(_, (_, policy))| policy).collect()
    }

    pub fn is_suspended(&self, id: &Id) -> bool {
        self.suspended.contains_key(id)
    }

    pub fn count_suspended(&self, cause: Cause) -> usize {
        self.suspended.values().filter(|(known, _)| *known == cause).count()
    }

    pub fn any_past_limits(&self) -> bool {
        self.count_suspended(Cause::Kernel) < self.suspended.len()
    }

    pub fn suspended(&self) -> impl Iterator<Item = (&Id, &str)> {
        self.suspended.iter().filter_map(|(id, (_, policy))| Some((id, policy.fault.as_deref()?)))
    }

    /// The policies that select a pod, sorted by name. An orphan's labels are not known, so it
    /// has all that might.
    pub fn as_written<'a>(
        &'a self,
        namespace: &Labels,
        pod: &Pod,
        matcher: &Matcher,
    ) -> impl Iterator<Item = &'a Arc<Policy>> {
        let candidates = self.index.candidates_for(namespace, pod);
        let policies = candidates.into_iter().map(|id| self.known(id));
        policies.filter(move |policy| matcher.selects(&policy.subject, namespace, pod))
    }

    /// Whether any of those rests on remote pods.
    pub fn need_remote_pods(&self, namespace: &Labels, pod: &Pod, matcher: &Matcher) -> bool {
        let candidates = self.index.candidates_for(namespace, pod).into_iter();
        candidates
            .filter_map(|id| self.with_remote_pods.get(id))
            .any(|ById(policy)| matcher.selects(&policy.subject, namespace, pod))
    }

    /// The cluster-wide ones among those, as [`Policies::selecting`] has them.
    pub fn cluster_wide(&self, namespace: &Labels, pod: &Pod, matcher: &Matcher) -> Vec<&Arc<Policy>> {
        let mut policies =
            if self.cluster_scoped.is_empty() { Vec::new() } else { self.selecting(namespace, pod, matcher) };
        policies.retain(|policy| policy.id.is_cluster_scoped());
        policies
    }

    /// Those that select a pod, in the order of evaluation, with those that are suspended failing closed.
    pub fn selecting(&self, namespace: &Labels, pod: &Pod, matcher: &Matcher) -> Vec<&Arc<Policy>> {
        let mut policies =
            Vec::from_iter(self.as_written(namespace, pod, matcher).map(|policy| self.as_enforced(policy)));
        policies.sort_by_key(|policy| policy.tier);
        policies
    }

    /// Whether a rule might need the labels or the ports of an orphan in this namespace, as its peer,
    /// to come to a denial. A plain Deny needs neither, since it takes in every orphan that it might name.
    pub fn need_to_know(&self, namespace: &Labels, direction: Direction, matcher: &Matcher) -> bool {
        let might_name = |rule: &Rule| {
            rule.peers.iter().any(
                |peer| matches!(peer, Peer::Pods(selector) if matcher.matches_namespace(selector, namespace)),
            )
        };
        self.cluster_scoped().any(|policy| {
            policy.rules[direction].iter().flatten().any(|rule| match rule.action {
                Action::Accept => false,
                Action::Pass => policy.tier < Tier::Namespace && might_name(rule),
                Action::Deny => {
                    direction == Direction::Egress
                        && rule.ports.iter().any(|port| matches!(port, Port::Named(_)))
                        && (might_name(rule) || !rule.peers.iter().all(|peer| matches!(peer, Peer::Pods(_))))
                }
            })
        })
    }

    pub fn enforced(&self, id: &Id) -> Option<&Arc<Policy>> {
        self.get(id).map(|policy| self.as_enforced(policy))
    }

    fn as_enforced<'a>(&'a self, policy: &'a Arc<Policy>) -> &'a Arc<Policy> {
        self.suspended.get(&policy.id).map_or(policy, |(_, closed)| closed)
    }

    pub fn cluster_scoped(&self) -> impl ExactSizeIterator<Item = &Arc<Policy>> {
        self.cluster_scoped.iter().map(|id| self.known(id))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.iter().map(|ById(policy)| policy)
    }

    pub fn len(&self) -> usize {
        self.policies.len()
    }

    pub fn faults(&self) -> impl Iterator<Item = (&Id, &str)> {
        let fault = |id| Some((id, self.get(id)?.fault.as_deref()?));
        self.not_understood.iter().filter_map(fault).chain(self.suspended())
    }
}
