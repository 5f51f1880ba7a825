//! Works out what the events so far change for the local pods: selection, then admission, then loads.

use std::{collections::BTreeSet, mem};

use policy::Name;

use super::Engine;
use crate::{Change, GroupId, admission, loads, members::Peers, selection::Selection, slice::Shares};

impl Engine {
    /// What the events since the last call have changed, to be applied in order.
    ///
    /// Which policies select a local pod is settled here and not per event, so a burst of
    /// policies for one pod builds one profile.
    pub fn changes(&mut self) -> Vec<Change> {
        self.loads.cancel(|_| true, &mut self.profiles, &mut self.changes);
        self.work(&Shares::Whole);
        mem::take(&mut self.changes)
    }

    /// The same, but of a large change to a namespace's policies only the next slice.
    pub fn next_changes(&mut self) -> Vec<Change> {
        if self.groups.recent.overflowed {
            return self.changes();
        }
        // Each round leaves fewer namespaces with work.
        let mut urgent = self.work(&Shares::Equal);
        while !urgent.is_empty() {
            self.loads.cancel(|namespace| urgent.contains(namespace), &mut self.profiles, &mut self.changes);
            urgent = self.work(&Shares::WholeFor(urgent));
        }
        mem::take(&mut self.changes)
    }

    /// Whether [`Engine::next_changes`] has more to do without any event.
    pub fn is_busy(&self) -> bool {
        !self.loads.is_idle() || self.admission.is_counting()
    }

    /// Has [`Engine::owes`] hold until the events so far are in force, whatever comes later.
    pub fn mark(&mut self) {
        self.loads.mark();
    }

    pub fn owes(&self) -> bool {
        self.loads.owes()
    }

    /// Returns the namespaces whose changes must be finished before the next commit.
    fn work(&mut self, shares: &Shares) -> BTreeSet<Name> {
        self.select();
        self.admit(shares);
        let is_wider = |group: &GroupId| self.groups.recent.widened.contains(group);
        let peers_changed = !self.loads.is_idle() && self.demands.cluster_wide_groups().any(is_wider);
        if mem::take(&mut self.tiers_changed) || peers_changed {
            self.loads.note_other_tiers(|_| true);
        }

        let Self { demands, policies, profiles, groups, peers, dirty_addresses, changes: out, .. } = self;
        let mut parts = loads::Parts { demands, policies, profiles, groups, peers, dirty_addresses, out };
        let undecided = self.admission.undecided(policies);
        let urgent = self.loads.advance(&undecided, shares, &mut parts);

        self.local_revision += u64::from(!self.dirty_addresses.is_empty());
        self.changes.extend(self.ranges.change());
        self.changes.extend(
            self.domain_policies.change(&self.peers, !self.dirty_addresses.is_empty()).map(Change::Dns),
        );
        let Self { policies, peers, sandboxes, loads, .. } = self;
        let selections = mem::take(&mut self.dirty_addresses).into_iter().map(|address| {
            let holder = peers.pods.holder(address).filter(|pod| peers.pods.is_local(pod));
            (
                address,
                holder.map(|pod| Selection::of(pod, loads.in_force(address), policies, peers, sandboxes)),
            )
        });
        self.profiles.update(selections, policies, &mut self.groups, peers, &mut self.changes);
        if mem::take(&mut self.groups.recent.overflowed) {
            self.groups.catch_up(&self.peers, &mut self.changes);
        }
        self.groups.recent.begin();
        urgent
    }

    /// Works out which policies select the addresses that may have changed.
    fn select(&mut self) {
        let Peers { pods, matcher, .. } = &self.peers;
        for &address in &self.dirty_addresses {
            let holder = pods.holder(address).filter(|pod| pods.is_local(pod) && !pod.is_orphan());
            let known = holder.and_then(|pod| Some((pod, pods.namespace(&pod.id.namespace)?)));
            let selecting =
                known.iter().flat_map(|(pod, labels)| self.policies.as_written(labels, pod, matcher));
            let before = self.demands.cluster_wide(address);
            let wanted = self.demands.select(address, &Vec::from_iter(selecting));
            self.loads.want(address, known.map(|(pod, _)| pod), wanted, &self.profiles);
            if let Some((pod, _)) =
                known.filter(|_| !before.is_empty() && before != self.demands.cluster_wide(address))
            {
                self.loads.note_other_tiers(|namespace| *namespace == pod.id.namespace);
            }
        }
    }

    /// Holds those policies against the limits.
    fn admit(&mut self, shares: &Shares) {
        let Self { demands, policies, groups, peers, .. } = self;
        let changed = demands.update(policies, groups);
        let changed =
            self.admission.update(changed, admission::Parts { demands, policies, groups, peers }, shares);
        let is_suspended = |namespace: &Name| {
            changed
                .iter()
                .any(|policy| policy.id.namespace == *namespace && self.policies.is_suspended(&policy.id))
        };
        self.loads.cancel(is_suspended, &mut self.profiles, &mut self.changes);
        for policy in changed {
            if policy.id.is_cluster_scoped() { self.mark_dirty(&policy) } else { self.refresh(&policy.id) }
        }

        let crossed = mem::take(&mut self.groups.recent.crossed_zero);
        let omitting =
            self.demands.by_policy.iter().take_while(|_| !crossed.is_empty()).filter(|(id, demand)| {
                demand.omits_empty_groups(id) && demand.groups.iter().any(|group| crossed.contains(group))
            });
        Vec::from_iter(omitting.map(|(id, _)| id.clone())).iter().for_each(|id| self.refresh(id));
    }
}
