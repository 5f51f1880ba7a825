//! Turns cluster events into changes to what one node must enforce.
//!
//! ```text
//! records ─► Sandboxes
//!                      ▼
//! pods, namespaces ─► Pods ─────► Groups ───► Change::Joined, Left
//!                      │ local      ▲ in use    Change::GroupAdded, GroupRemoved
//!                      ▼            │
//! policies ────────► Subjects ─► Profiles ──► Change::Profile, Endpoint
//! ```
//!
//! Only policies that select a local pod are active, and only their peers are tracked. What
//! the changes add up to depends on the current state alone, never on the order of events.

mod audit;
mod change;
mod claims;
mod excerpt;
mod groups;
mod index;
mod limits;
mod nodes;
mod pods;
mod profiles;
mod ranges;
mod sandboxes;
mod subjects;
mod term;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

pub use change::{Change, Endpoint, Group, GroupId, Member, Profile, Scope, Share, Tiers};
use ipnet::IpNet;
use policy::{Direction, Event, Id, Name, Namespace, Node, PerDirection, Pod, Policy, Sandbox};
pub use term::{PortMatch, Term};

use crate::{
    groups::{Groups, Peers},
    limits::Review,
    pods::Pods,
    profiles::{Profiles, Selection},
    ranges::Ranges,
    sandboxes::Sandboxes,
    subjects::{Cause, Subjects},
};

pub struct Engine {
    peers: Peers,
    sandboxes: Sandboxes,
    ranges: Ranges,
    groups: Groups,
    subjects: Subjects,
    profiles: Profiles,
    /// Addresses whose endpoint may have changed since the last [`Engine::changes`].
    unsettled: BTreeSet<IpAddr>,
    /// Namespaces whose policies may have passed a limit since then, or come back under it.
    unreviewed: BTreeSet<Name>,
    changes: Vec<Change>,
    /// The policies that count for nothing here, and only in the trial.
    audited: BTreeSet<Id>,
    trial: Option<Box<Self>>,
    local_revision: u64,
}

/// How much the engine holds and how much work it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    pub namespaces: usize,
    pub pods: usize,
    pub local_pods: usize,
    pub policies: usize,
    pub cluster_policies: usize,
    pub faulty_policies: usize,
    pub audited_policies: usize,
    pub contested_addresses: usize,
    pub selector_evaluations: u64,
}

impl Engine {
    /// Unless empty, `pod_ranges` replace the Node's.
    pub fn new(node: Name, pod_ranges: Vec<IpNet>) -> Self {
        Self {
            peers: Peers { pods: Pods::new(node), ..Peers::default() },
            sandboxes: Sandboxes::default(),
            ranges: Ranges::new(pod_ranges),
            groups: Groups::default(),
            subjects: Subjects::default(),
            profiles: Profiles::default(),
            unsettled: BTreeSet::new(),
            unreviewed: BTreeSet::new(),
            changes: Vec::new(),
            audited: BTreeSet::new(),
            trial: None,
            local_revision: 0,
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Pod(id, pod) if self.sandboxes.has(&id) => self.apply_recorded(&id, pod),
            Event::Pod(id, pod) => self.apply_pod(&id, pod),
            Event::Namespace(name, namespace) => self.apply_namespace(&name, namespace),
            Event::Node(name, node) => self.apply_node(&name, node),
            Event::Policy(id, policy) => self.route_policy(id, policy),
        }
    }

    /// Takes all the live records of this node's container runtime.
    pub fn set_sandboxes(&mut self, sandboxes: Vec<Sandbox>) {
        for id in self.sandboxes.replace(sandboxes) {
            let shown = self.sandboxes.shown(&id).or(self.peers.pods.get(&id)).cloned();
            self.apply_recorded(&id, shown);
        }
    }

    /// Makes a policy that the kernel will not take fail closed, until it changes or
    /// [`Engine::retry_refused`] is called. Returns false if it did so already.
    pub fn refuse(&mut self, policy: &Id, reason: String) -> bool {
        self.subjects.suspend(policy, Cause::Kernel, reason).map(|policy| self.unsettle(&policy)).is_some()
    }

    pub fn retry_refused(&mut self) {
        self.subjects.resume(Cause::Kernel, |_| true).iter().for_each(|policy| self.unsettle(policy));
    }

    /// Has every namespace held against the limits again. Events do that only for those whose
    /// policies or local pods change, and not when sets grow or shrink.
    pub fn review_limits(&mut self) {
        self.trial.iter_mut().for_each(|trial| trial.review_limits());
        let ids =
            self.peers.pods.local().map(|pod| &pod.id).chain(self.subjects.suspended().map(|(id, _)| id));
        self.unreviewed.extend(ids.map(|id| id.namespace.clone()).chain([Name::default()]));
    }

    /// What the events since the last call have changed, to be applied in order.
    ///
    /// Which policies select a local pod is settled here and not per event, so a burst of
    /// policies for one pod builds one profile.
    pub fn changes(&mut self) -> Vec<Change> {
        self.end_idle_trial();
        self.enforce_limits();
        self.local_revision += u64::from(!self.unsettled.is_empty());
        self.changes.extend(self.ranges.change());
        let selections = mem::take(&mut self.unsettled).into_iter().map(|address| {
            let holder = self.peers.pods.holder(address).filter(|pod| self.peers.pods.is_local(pod));
            let select = |pod: &Pod| match self.peers.pods.namespace(&pod.id.namespace) {
                None if self.subjects.len() == 0 => Selection::Exactly(Vec::new()),
                // Its policies may not have been seen either.
                None => Selection::Closed(PerDirection::from_fn(|_| true)),
                Some(labels) if pod.is_orphan() => {
                    let Peers { matcher, .. } = &self.peers;
                    let perhaps = self.subjects.selecting(labels, pod, matcher);
                    Selection::Closed(PerDirection::from_fn(|direction| {
                        perhaps.iter().any(|policy| policy.can_deny(direction))
                            || self.subjects.need_to_know(labels, direction.opposite(), matcher)
                    }))
                }
                Some(labels) => Selection::Exactly(self.subjects.selecting(labels, pod, &self.peers.matcher)),
            };
            (address, holder.map(select))
        });
        let mut changes = mem::take(&mut self.changes);
        self.profiles.settle(selections, &self.subjects, &mut self.groups, &self.peers, &mut changes);
        changes
    }

    /// This node's own object, if the cluster has one.
    pub fn node(&self) -> Option<&Node> {
        self.peers.nodes.get(self.peers.pods.node()).map(|node| &**node)
    }

    pub fn pod_ranges(&self) -> &[IpNet] {
        self.ranges.get()
    }

    /// The remote pods that hold an address in those ranges.
    pub fn remote_pods_in_ranges(&self) -> impl Iterator<Item = &Pod> {
        self.ranges.remote().iter().filter_map(|address| self.peers.pods.holder(*address))
    }

    /// Each profile in use, with what each of its policies adds to it.
    pub fn profiles(&self) -> impl Iterator<Item = (&Profile, &[Share])> {
        self.profiles.shares()
    }

    /// The addresses of the local pods, as of the last [`Engine::changes`].
    pub fn local_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.profiles.endpoints().keys().copied()
    }

    /// It grows whenever one of those may have changed hands.
    pub fn local_revision(&self) -> u64 {
        self.local_revision
    }

    /// Each of those addresses, with its pod and the policies that isolate it.
    pub fn endpoints(&self) -> impl Iterator<Item = (IpAddr, &Pod, &Endpoint)> {
        self.profiles
            .endpoints()
            .iter()
            .filter_map(|(&address, endpoint)| Some((address, self.peers.pods.holder(address)?, endpoint)))
    }

    /// The policies that fail closed, wholly or in some rule, or would unless audited, each with the reason.
    pub fn faults(&self) -> BTreeMap<&Id, &str> {
        let on_trial = self.trial.iter().flat_map(|trial| trial.subjects.faults());
        self.subjects.faults().chain(on_trial.filter(|(id, _)| self.audited.contains(id))).collect()
    }

    /// Those of them that are past a limit, or that the kernel has refused.
    pub fn suspensions(&self) -> impl Iterator<Item = (&Id, &str)> {
        self.subjects.suspended()
    }

    /// Each address that several pods show, with those pods, the holder first.
    pub fn conflicts(&self) -> BTreeMap<IpAddr, Vec<Id>> {
        self.peers.pods.conflicts()
    }

    pub fn stats(&self) -> Stats {
        Stats {
            namespaces: self.peers.pods.namespace_count(),
            pods: self.peers.pods.len(),
            local_pods: self.peers.pods.local().filter(|pod| !pod.addresses.is_empty()).count(),
            policies: self.subjects.len() - self.subjects.cluster_scoped().len(),
            cluster_policies: self.subjects.cluster_scoped().len(),
            faulty_policies: self.faults().len(),
            audited_policies: self.audited.len(),
            contested_addresses: self.peers.pods.contested_count(),
            selector_evaluations: self.peers.matcher.evaluations(),
        }
    }

    fn unsettle(&mut self, policy: &Policy) {
        self.profiles.refresh(&policy.id);
        self.unreviewed.insert(policy.id.namespace.clone());
        let selected = self.peers.pods.local_subjects(&policy.subject, &self.peers.matcher);
        self.unsettled.extend(selected.flat_map(|pod| pod.addresses.iter()));
    }

    fn enforce_limits(&mut self) {
        let holders = self.unsettled.iter().filter_map(|address| self.peers.pods.holder(*address));
        self.unreviewed.extend(holders.map(|pod| pod.id.namespace.clone()));
        if !self.unsettled.is_empty() && self.subjects.cluster_scoped().len() > 0 {
            self.unreviewed.insert(Name::default());
        }
        for namespace in mem::take(&mut self.unreviewed) {
            let Self { subjects, profiles, groups, peers, .. } = &*self;
            let unfit = Review { subjects, profiles, groups, peers }.of(&namespace);
            let mut changed =
                self.subjects.resume(Cause::Limit, |id| id.namespace == namespace && !unfit.contains_key(id));
            changed.extend(
                unfit.into_iter().filter_map(|(id, reason)| self.subjects.suspend(&id, Cause::Limit, reason)),
            );
            changed.iter().for_each(|policy| self.unsettle(policy));
        }
    }

    fn apply_policy(&mut self, id: Id, policy: Option<Arc<Policy>>) {
        let (had_any, was_suspended) = (self.subjects.len() > 0, self.subjects.is_suspended(&id));
        if id.is_cluster_scoped() {
            let orphans = self.peers.pods.local().filter(|pod| pod.is_orphan());
            self.unsettled.extend(orphans.flat_map(|pod| &pod.addresses));
        }
        let old = self.subjects.put(id, policy.clone());
        match (&old, &policy) {
            (Some(old), Some(new)) if !was_suspended && differ_in_rules_only(old, new) => {
                self.profiles.refresh(&new.id);
                self.unreviewed.insert(new.id.namespace.clone());
            }
            _ => old.iter().chain(&policy).for_each(|policy| self.unsettle(policy)),
        }
        if had_any != (self.subjects.len() > 0) {
            self.changes.push(Change::AnyPolicy(!had_any));
            self.unsettled.extend(self.peers.pods.local().flat_map(|pod| &pod.addresses));
        }
    }

    fn apply_node(&mut self, name: &Name, node: Option<Arc<Node>>) {
        self.trial.iter_mut().for_each(|trial| trial.apply_node(name, node.clone()));
        if name == self.peers.pods.node() {
            self.changes
                .push(Change::NodeAddresses(node.iter().flat_map(|node| node.addresses.clone()).collect()));
            self.ranges.set_node(node.as_deref(), &self.peers.pods);
        }
        let versions = self.peers.nodes.get(name).into_iter().chain(&node);
        let addresses = versions.flat_map(|node| node.status_addresses.iter().copied()).collect();
        let before = self.groups.node_memberships(&addresses, &self.peers);
        self.peers.nodes.put(name, node);
        self.announce(&before, &self.groups.node_memberships(&addresses, &self.peers));
    }

    fn apply_recorded(&mut self, id: &Id, shown: Option<Arc<Pod>>) {
        for (id, pod) in self.sandboxes.overlay(id, shown, self.peers.pods.node()) {
            self.apply_pod(&id, pod);
        }
    }

    fn apply_pod(&mut self, id: &Id, pod: Option<Arc<Pod>>) {
        self.trial.iter_mut().for_each(|trial| trial.apply_pod(id, pod.clone()));
        let versions = self.peers.pods.get(id).into_iter().chain(&pod);
        let addresses = versions.flat_map(|pod| pod.addresses.iter().copied()).collect();
        self.revise(&addresses, |pods| pods.put(id, pod));
    }

    fn apply_namespace(&mut self, name: &Name, namespace: Option<Arc<Namespace>>) {
        self.trial.iter_mut().for_each(|trial| trial.apply_namespace(name, namespace.clone()));
        let new = namespace.as_ref().map(|namespace| &namespace.labels);
        let regroups = self.groups.tell_apart(self.peers.pods.namespace(name), new, &self.peers.matcher);
        // A NetworkPolicy's subject reads only the name label.
        if self.subjects.cluster_scoped().len() > 0
            || self.peers.pods.namespace(name).is_some() != namespace.is_some()
        {
            let local = self.peers.pods.in_namespace(name).filter(|pod| self.peers.pods.is_local(pod));
            self.unsettled.extend(local.flat_map(|pod| &pod.addresses));
        }
        let affected = regroups.then(|| self.peers.pods.in_namespace(name)).into_iter().flatten();
        let addresses = affected.flat_map(|pod| pod.addresses.iter().copied()).collect();
        self.revise(&addresses, |pods| pods.put_namespace(name, namespace));
    }

    /// Makes an edit that can affect only `addresses`, and reports what it did to them.
    fn revise(&mut self, addresses: &BTreeSet<IpAddr>, edit: impl FnOnce(&mut Pods)) {
        let before = self.visit(addresses);
        edit(&mut self.peers.pods);
        let after = self.visit(addresses);
        self.announce(&before, &after);
        addresses.iter().for_each(|address| self.ranges.revisit(*address, &self.peers.pods));
    }

    fn announce(&mut self, before: &BTreeSet<(GroupId, Member)>, after: &BTreeSet<(GroupId, Member)>) {
        for &(group, member) in before.difference(after) {
            self.groups.resize(group, -1);
            self.changes.push(Change::Left(group, member));
        }
        for &(group, member) in after.difference(before) {
            self.groups.resize(group, 1);
            self.changes.push(Change::Joined(group, member));
        }
    }

    /// Returns the memberships of the addresses, and unsettles the local ones.
    fn visit(&mut self, addresses: &BTreeSet<IpAddr>) -> BTreeSet<(GroupId, Member)> {
        let mut memberships = BTreeSet::new();
        for &address in addresses {
            let Some(pod) = self.peers.pods.holder(address) else { continue };
            if self.peers.pods.is_local(pod) {
                self.unsettled.insert(address);
            }
            memberships.extend(self.groups.memberships(address, pod, &self.peers));
        }
        memberships
    }
}

/// Whether two versions of a policy give every pod the same profiles.
fn differ_in_rules_only(old: &Policy, new: &Policy) -> bool {
    let shape =
        |policy: &Policy| Direction::ALL.map(|each| (policy.rules[each].is_some(), policy.can_deny(each)));
    old.tier == new.tier && old.subject == new.subject && shape(old) == shape(new)
}
