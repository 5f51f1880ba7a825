//! Keeps the policies that fail closed in step with the limits, and counts members to that end.

mod check;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use itertools::Itertools;
use policy::{Id, Name, Policy};

use self::check::{LimitCheck, Outcome};
use crate::{
    cost::Cost,
    demands::Demands,
    groups::Groups,
    limits::of_scope,
    members::Peers,
    policies::{Cause, Policies},
    slice::{Shares, Slice},
};

#[derive(educe::Educe)]
#[educe(Default)]
pub(crate) struct Admission {
    /// The bytes that all policies together may take.
    #[educe(Default = policy::MemoryLimit::default().for_table())]
    pub budget: usize,
    /// What the admitted ones take.
    pub used: Cost,
    /// Whether something other than a demand or a size may have changed the outcome.
    pub is_due: bool,
    uncounted: BTreeSet<Id>,
}

/// The parts of the engine that admission works on.
pub(crate) struct Parts<'a> {
    pub demands: &'a Demands,
    pub policies: &'a mut Policies,
    pub groups: &'a mut Groups,
    pub peers: &'a Peers,
}

impl Admission {
    pub fn is_counting(&self) -> bool {
        !self.uncounted.is_empty()
    }

    /// The namespaces with a policy of which it is not yet known whether it fits, and which is not failing closed.
    pub fn undecided(&self, policies: &Policies) -> BTreeSet<Name> {
        self.uncounted.iter().filter(|id| !policies.is_suspended(id)).map(|id| id.namespace.clone()).collect()
    }

    /// Takes the policies whose demands have changed. Returns those that have begun or ceased to fail closed.
    pub fn update(&mut self, changed: BTreeSet<Id>, parts: Parts<'_>, shares: &Shares) -> Vec<Arc<Policy>> {
        let Parts { demands, policies, groups, peers } = parts;
        if !(mem::take(&mut self.is_due) | mem::take(&mut groups.recent.resized))
            && changed.is_empty()
            && !self.is_counting()
        {
            return Vec::new();
        }
        self.uncounted.extend(changed);
        let mut slices = BTreeMap::new();
        // Each round counts at least one more group, so the rounds end.
        let outcome = loop {
            let check = LimitCheck { demands, groups, budget: self.budget };
            let all_fit =
                check.all_fit().filter(|_| !groups.recent.overflowed && !policies.any_past_limits());
            let outcome = match all_fit {
                Some(used) => {
                    let is_uncounted = |id: &Id| {
                        demands
                            .by_policy
                            .get(id)
                            .is_some_and(|each| each.groups.iter().any(|id| !groups.is_tracked(*id)))
                    };
                    self.uncounted.retain(is_uncounted);
                    Outcome { used, ..Outcome::default() }
                }
                None => {
                    let mut outcome = check.admit(|id| policies.is_suspended(id));
                    self.uncounted = mem::take(&mut outcome.uncounted);
                    outcome
                }
            };
            if !self.count(demands, groups, peers, shares, &mut slices) {
                if all_fit.is_none() {
                    groups.track_only(&outcome.groups);
                }
                break outcome;
            }
        };
        groups.recent.resized = false;
        self.used = outcome.used;

        let Outcome { past_a_limit, past_the_budget, .. } = outcome;
        let fits = |id: &Id| {
            !past_a_limit.contains_key(id)
                && !past_the_budget.contains_key(id)
                && !self.uncounted.contains(id)
        };
        let mut changed = policies.resume(|cause, id| cause != Cause::Kernel && fits(id));
        for (cause, unfit) in [(Cause::Limit, past_a_limit), (Cause::Budget, past_the_budget)] {
            changed.extend(unfit.into_iter().filter_map(|(id, reason)| policies.suspend(&id, cause, reason)));
        }
        changed
    }

    /// Counts groups for each namespace until its slice is spent, or they have more members than it may have.
    /// Returns whether it has counted any.
    fn count(
        &self,
        demands: &Demands,
        groups: &mut Groups,
        peers: &Peers,
        shares: &Shares,
        slices: &mut BTreeMap<Name, Slice>,
    ) -> bool {
        let by_namespace = self.uncounted.iter().into_group_map_by(|id| &id.namespace);
        let (namespaces, mut has_counted) = (by_namespace.len(), false);
        for (namespace, ids) in by_namespace {
            let own = shares.of(namespace, namespaces);
            let (slice, limits, mut found) =
                (slices.entry(namespace.clone()).or_insert(own), of_scope(ids[0]), Cost::default());
            let smallest_first =
                ids.into_iter().map(|id| &demands.by_policy[id]).sorted_by_key(|demand| demand.size);
            for &group in smallest_first.flat_map(|demand| &demand.groups) {
                if slice.is_spent() || limits.exceeded_by(found).is_some() {
                    break;
                }
                if !groups.is_tracked(group) {
                    groups.track(group, peers, slice);
                    found.elements += groups.get(group).1.elements;
                    has_counted = true;
                }
            }
        }
        has_counted
    }
}
