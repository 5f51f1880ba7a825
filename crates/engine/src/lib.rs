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

mod change;
mod groups;
mod index;
mod limits;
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

pub use change::{Change, Endpoint, Group, GroupId, Member, Profile, Scope, Share};
use ipnet::IpNet;
use policy::{Event, Id, Name, Namespace, Node, Pod, Policy, Sandbox};
pub use term::{PortMatch, Term};

use crate::{
    groups::Groups,
    index::Matcher,
    limits::Review,
    pods::Pods,
    profiles::{Profiles, Selection},
    ranges::Ranges,
    sandboxes::Sandboxes,
    subjects::{Cause, Subjects},
};

pub struct Engine {
    node: Option<Arc<Node>>,
    pods: Pods,
    sandboxes: Sandboxes,
    ranges: Ranges,
    groups: Groups,
    subjects: Subjects,
    profiles: Profiles,
    matcher: Matcher,
    /// Addresses whose endpoint may have changed since the last [`Engine::changes`].
    unsettled: BTreeSet<IpAddr>,
    /// Namespaces whose policies may have passed a limit since then, or come back under it.
    unreviewed: BTreeSet<Name>,
    changes: Vec<Change>,
}

/// How much the engine holds and how much work it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stats {
    pub namespaces: usize,
    pub pods: usize,
    pub local_pods: usize,
    pub policies: usize,
    pub faulty_policies: usize,
    pub contested_addresses: usize,
    pub selector_evaluations: u64,
}

impl Engine {
    /// Unless empty, `pod_ranges` replace the Node's.
    pub fn new(node: Name, pod_ranges: Vec<IpNet>) -> Self {
        Self {
            node: None,
            pods: Pods::new(node),
            sandboxes: Sandboxes::default(),
            ranges: Ranges::new(pod_ranges),
            groups: Groups::default(),
            subjects: Subjects::default(),
            profiles: Profiles::default(),
            matcher: Matcher::default(),
            unsettled: BTreeSet::new(),
            unreviewed: BTreeSet::new(),
            changes: Vec::new(),
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Pod(id, pod) if self.sandboxes.has(&id) => self.apply_recorded(&id, pod),
            Event::Pod(id, pod) => self.apply_pod(&id, pod),
            Event::Namespace(name, namespace) => self.apply_namespace(&name, namespace),
            Event::Node(name, node) if name == *self.pods.node() => {
                self.changes.push(Change::NodeAddresses(
                    node.iter().flat_map(|node| node.addresses.clone()).collect(),
                ));
                self.ranges.set_node(node.as_deref(), &self.pods);
                self.node = node;
            }
            Event::Node(..) => {}
            Event::Policy(id, policy) => {
                let had_any = self.subjects.len() > 0;
                let old = self.subjects.put(id, policy.clone());
                old.iter().chain(&policy).for_each(|policy| self.unsettle(policy));
                if had_any != (self.subjects.len() > 0) {
                    self.changes.push(Change::AnyPolicy(!had_any));
                    self.unsettled.extend(self.pods.local().flat_map(|pod| &pod.addresses));
                }
            }
        }
    }

    /// Takes all the live records of this node's container runtime.
    pub fn set_sandboxes(&mut self, sandboxes: Vec<Sandbox>) {
        for id in self.sandboxes.replace(sandboxes) {
            let shown = self.sandboxes.shown(&id).or(self.pods.get(&id)).cloned();
            self.apply_recorded(&id, shown);
        }
    }

    /// Makes a policy that the kernel will not take allow nothing, until it changes or
    /// [`Engine::retry_refused`] is called. Returns false if it allowed nothing already.
    pub fn refuse(&mut self, policy: &Id, reason: String) -> bool {
        self.subjects.suspend(policy, Cause::Kernel, reason).map(|policy| self.unsettle(&policy)).is_some()
    }

    pub fn retry_refused(&mut self) {
        self.subjects.resume(Cause::Kernel, |_| true).iter().for_each(|policy| self.unsettle(policy));
    }

    /// Has every namespace held against the limits again. Events do that only for those whose
    /// policies or local pods change, and not when sets grow or shrink.
    pub fn review_limits(&mut self) {
        let ids = self.pods.local().map(|pod| &pod.id).chain(self.subjects.suspended().map(|(id, _)| id));
        self.unreviewed.extend(ids.map(|id| id.namespace.clone()));
    }

    /// What the events since the last call have changed, to be applied in order.
    ///
    /// Which policies select a local pod is settled here and not per event, so a burst of
    /// policies for one pod builds one profile.
    pub fn changes(&mut self) -> Vec<Change> {
        self.enforce_limits();
        self.changes.extend(self.ranges.change());
        let selections = mem::take(&mut self.unsettled).into_iter().map(|address| {
            let holder = self.pods.holder(address).filter(|pod| self.pods.is_local(pod));
            let select = |pod: &Pod| match self.pods.namespace(&pod.id.namespace) {
                None if self.subjects.len() == 0 => Selection::Exactly(Vec::new()),
                None => Selection::Unknown,
                Some(labels) if pod.is_orphan() => {
                    Selection::Perhaps(self.subjects.selecting(labels, pod, &self.matcher))
                }
                Some(labels) => Selection::Exactly(self.subjects.selecting(labels, pod, &self.matcher)),
            };
            (address, holder.map(select))
        });
        let mut changes = mem::take(&mut self.changes);
        self.profiles.settle(selections, &mut self.groups, &self.pods, &self.matcher, &mut changes);
        changes
    }

    /// This node's own object, if the cluster has one.
    pub fn node(&self) -> Option<&Node> {
        self.node.as_deref()
    }

    pub fn pod_ranges(&self) -> &[IpNet] {
        self.ranges.get()
    }

    /// The remote pods that hold an address in those ranges.
    pub fn remote_pods_in_ranges(&self) -> impl Iterator<Item = &Pod> {
        self.ranges.remote().iter().filter_map(|address| self.pods.holder(*address))
    }

    /// Each profile in use, with what each of its policies adds to it.
    pub fn profiles(&self) -> impl Iterator<Item = (&Profile, &[Share])> {
        self.profiles.shares()
    }

    /// The addresses of the local pods, as of the last [`Engine::changes`].
    pub fn local_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.profiles.endpoints().keys().copied()
    }

    /// Each of those addresses, with its pod and the policies that isolate it.
    pub fn endpoints(&self) -> impl Iterator<Item = (IpAddr, &Pod, &Endpoint)> {
        self.profiles
            .endpoints()
            .iter()
            .filter_map(|(&address, endpoint)| Some((address, self.pods.holder(address)?, endpoint)))
    }

    /// The policies that allow nothing against their will, each with the reason.
    pub fn faults(&self) -> BTreeMap<&Id, &str> {
        self.subjects.faults().collect()
    }

    /// Those of them that are past a limit, or that the kernel has refused.
    pub fn suspensions(&self) -> impl Iterator<Item = (&Id, &str)> {
        self.subjects.suspended()
    }

    /// Each address that several pods show, with those pods, the holder first.
    pub fn conflicts(&self) -> BTreeMap<IpAddr, Vec<Id>> {
        self.pods.conflicts()
    }

    pub fn stats(&self) -> Stats {
        Stats {
            namespaces: self.pods.namespace_count(),
            pods: self.pods.len(),
            local_pods: self.pods.local().filter(|pod| !pod.addresses.is_empty()).count(),
            policies: self.subjects.len(),
            faulty_policies: self.subjects.faults().count(),
            contested_addresses: self.pods.contested_count(),
            selector_evaluations: self.matcher.evaluations(),
        }
    }

    fn unsettle(&mut self, policy: &Policy) {
        let selected = self.pods.local_subjects(&policy.subject, &self.matcher);
        self.unsettled.extend(selected.flat_map(|pod| pod.addresses.iter()));
    }

    fn enforce_limits(&mut self) {
        let holders = self.unsettled.iter().filter_map(|address| self.pods.holder(*address));
        self.unreviewed.extend(holders.map(|pod| pod.id.namespace.clone()));
        for namespace in mem::take(&mut self.unreviewed) {
            let Self { subjects, pods, groups, matcher, .. } = &*self;
            let unfit = Review { subjects, pods, groups, matcher }.of(&namespace);
            let mut changed =
                self.subjects.resume(Cause::Limit, |id| id.namespace == namespace && !unfit.contains_key(id));
            changed.extend(
                unfit.into_iter().filter_map(|(id, reason)| self.subjects.suspend(&id, Cause::Limit, reason)),
            );
            changed.iter().for_each(|policy| self.unsettle(policy));
        }
    }

    fn apply_recorded(&mut self, id: &Id, shown: Option<Arc<Pod>>) {
        for (id, pod) in self.sandboxes.overlay(id, shown, self.pods.node()) {
            self.apply_pod(&id, pod);
        }
    }

    fn apply_pod(&mut self, id: &Id, pod: Option<Arc<Pod>>) {
        let versions = self.pods.get(id).into_iter().chain(&pod);
        let addresses = versions.flat_map(|pod| pod.addresses.iter().copied()).collect();
        self.revise(&addresses, |pods| pods.put(id, pod));
    }

    fn apply_namespace(&mut self, name: &Name, namespace: Option<Arc<Namespace>>) {
        let new = namespace.as_ref().map(|namespace| &namespace.labels);
        let regroups = self.groups.tell_apart(self.pods.namespace(name), new, &self.matcher);
        // A subject selector reads only the name label, so only the Namespace's coming or going matters to it.
        if self.pods.namespace(name).is_some() != namespace.is_some() {
            let local = self.pods.in_namespace(name).filter(|pod| self.pods.is_local(pod));
            self.unsettled.extend(local.flat_map(|pod| &pod.addresses));
        }
        let affected = regroups.then(|| self.pods.in_namespace(name)).into_iter().flatten();
        let addresses = affected.flat_map(|pod| pod.addresses.iter().copied()).collect();
        self.revise(&addresses, |pods| pods.put_namespace(name, namespace));
    }

    /// Makes an edit that can affect only `addresses`, and reports what it did to them.
    fn revise(&mut self, addresses: &BTreeSet<IpAddr>, edit: impl FnOnce(&mut Pods)) {
        let before = self.visit(addresses);
        edit(&mut self.pods);
        let after = self.visit(addresses);
        for &(group, member) in before.difference(&after) {
            self.groups.resize(group, -1);
            self.changes.push(Change::Left(group, member));
        }
        for &(group, member) in after.difference(&before) {
            self.groups.resize(group, 1);
            self.changes.push(Change::Joined(group, member));
        }
        addresses.iter().for_each(|address| self.ranges.revisit(*address, &self.pods));
    }

    /// Returns the memberships of the addresses, and unsettles the local ones.
    fn visit(&mut self, addresses: &BTreeSet<IpAddr>) -> BTreeSet<(GroupId, Member)> {
        let mut memberships = BTreeSet::new();
        for &address in addresses {
            let Some(pod) = self.pods.holder(address) else { continue };
            if self.pods.is_local(pod) {
                self.unsettled.insert(address);
            }
            memberships.extend(self.groups.memberships(address, pod, &self.pods, &self.matcher));
        }
        memberships
    }
}
