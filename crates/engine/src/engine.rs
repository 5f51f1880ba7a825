//! Takes events one at a time, and works out what they change for the local pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
    sync::Arc,
    time::SystemTime,
};

use ipnet::IpNet;
use policy::{Direction, Event, Id, Name, Namespace, Node, PerDirection, Pod, Policy, Sandbox};

use crate::{
    Change, GroupId, Member, PolicyUsage, Profile, View,
    limits::LimitCheck,
    members::{Groups, Peers},
    pods::Pods,
    policies::{Cause, Policies},
    profiles::{Profiles, Selection},
    ranges::Ranges,
    sandboxes::Sandboxes,
};

/// It enforces every policy that it is given, whether or not that is audited.
#[derive(Default)]
pub struct Engine {
    peers: Peers,
    sandboxes: Sandboxes,
    ranges: Ranges,
    groups: Groups,
    policies: Policies,
    profiles: Profiles,
    /// Addresses whose endpoint may have changed since the last [`Engine::changes`].
    dirty_addresses: BTreeSet<IpAddr>,
    /// Namespaces whose policies may have passed a limit since then, or come back under it.
    dirty_namespaces: BTreeSet<Name>,
    changes: Vec<Change>,
    local_revision: u64,
}

/// How much the engine holds and how much work it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub namespaces: usize,
    pub pods: usize,
    pub local_pods: usize,
    pub policies: usize,
    pub cluster_policies: usize,
    pub contested_addresses: usize,
    pub selector_evaluations: u64,
}

impl Engine {
    /// Unless empty, `pod_ranges` replace the Node's.
    pub fn new(node: Name, pod_ranges: Vec<IpNet>) -> Self {
        let peers = Peers { pods: Pods::new(node), ..Peers::default() };
        Self { peers, ranges: Ranges::new(pod_ranges), ..Self::default() }
    }

    /// An engine with the same objects, whose changes start from nothing.
    pub fn fork(&self) -> Self {
        let Peers { pods, nodes, .. } = &self.peers;
        let mut fork = Self::new(pods.node.clone(), Vec::new());
        pods.replay().for_each(|event| fork.apply(event));
        fork.sandboxes = self.sandboxes.clone();
        nodes.all().for_each(|node| fork.apply_node(&node.id.name, Some(node.clone())));
        self.policies.all().for_each(|policy| fork.apply_policy(policy.id.clone(), Some(policy.clone())));
        fork
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Pod(id, pod) if self.sandboxes.has(&id) => self.apply_with_sandboxes(&id, pod),
            Event::Pod(id, pod) => self.apply_pod(&id, pod),
            Event::Namespace(name, namespace) => self.apply_namespace(&name, namespace),
            Event::Node(name, node) => self.apply_node(&name, node),
            Event::Policy(id, policy) => self.apply_policy(id, policy),
        }
    }

    /// Takes all the live sandboxes of this node's container runtime.
    pub fn set_sandboxes(&mut self, sandboxes: Vec<Sandbox>) {
        for id in self.sandboxes.replace(sandboxes) {
            let shown = self.sandboxes.shown(&id).or(self.peers.pods.get(&id)).cloned();
            self.apply_with_sandboxes(&id, shown);
        }
    }

    /// Takes the time up to which the model surely has every object. A later sandbox with no Pod is closed.
    pub fn set_known_until(&mut self, time: SystemTime) {
        let orphans = Vec::from_iter(self.peers.pods.local().filter(|pod| pod.is_orphan()));
        let before = Vec::from_iter(orphans.iter().map(|pod| self.sandboxes.is_ahead(pod)));
        self.sandboxes.known_until = Some(time);
        let changed =
            orphans.iter().zip(before).filter(|(pod, before)| self.sandboxes.is_ahead(pod) != *before);
        self.dirty_addresses.extend(changed.flat_map(|(pod, _)| &pod.addresses));
    }

    /// Makes a policy that the kernel will not take fail closed, until it changes or
    /// [`Engine::retry_refused`] is called. Returns false if it did so already.
    pub fn refuse(&mut self, policy: &Id, reason: String) -> bool {
        self.policies.suspend(policy, Cause::Kernel, reason).map(|policy| self.mark_dirty(&policy)).is_some()
    }

    pub fn retry_refused(&mut self) {
        self.policies.resume(Cause::Kernel, |_| true).iter().for_each(|policy| self.mark_dirty(policy));
    }

    /// Has every namespace held against the limits again. Events do that only for those whose
    /// policies or local pods change, and not when sets grow or shrink.
    pub fn recheck_limits(&mut self) {
        let ids =
            self.peers.pods.local().map(|pod| &pod.id).chain(self.policies.suspended().map(|(id, _)| id));
        self.dirty_namespaces.extend(ids.map(|id| id.namespace.clone()).chain([Name::default()]));
    }

    /// What the events since the last call have changed, to be applied in order.
    ///
    /// Which policies select a local pod is settled here and not per event, so a burst of
    /// policies for one pod builds one profile.
    pub fn changes(&mut self) -> Vec<Change> {
        self.enforce_limits();
        self.local_revision += u64::from(!self.dirty_addresses.is_empty());
        self.changes.extend(self.ranges.change());
        let selections = mem::take(&mut self.dirty_addresses).into_iter().map(|address| {
            let holder = self.peers.pods.holder(address).filter(|pod| self.peers.pods.is_local(pod));
            let select = |pod: &Pod| match self.peers.pods.namespace(&pod.id.namespace) {
                None if self.policies.len() == 0 => Selection::Exactly(Vec::new()),
                // Its policies may not have been seen either.
                None => Selection::Closed(PerDirection::from_fn(|_| true), Vec::new()),
                Some(labels) if pod.is_orphan() => {
                    let Peers { matcher, .. } = &self.peers;
                    let perhaps = self.policies.selecting(labels, pod, matcher);
                    let is_ahead = self.policies.len() > 0 && self.sandboxes.is_ahead(pod);
                    let closed = PerDirection::from_fn(|direction| {
                        is_ahead
                            || perhaps.iter().any(|policy| policy.can_deny(direction))
                            || self.policies.need_to_know(labels, direction.opposite(), matcher)
                    });
                    Selection::Closed(closed, perhaps)
                }
                Some(labels) => Selection::Exactly(self.policies.selecting(labels, pod, &self.peers.matcher)),
            };
            (address, holder.map(select))
        });
        let mut changes = mem::take(&mut self.changes);
        self.profiles.update(selections, &self.policies, &mut self.groups, &self.peers, &mut changes);
        changes
    }

    /// This node's own object, if the cluster has one.
    pub fn node(&self) -> Option<&Node> {
        self.peers.nodes.get(&self.peers.pods.node).map(|node| &**node)
    }

    pub fn pod_ranges(&self) -> &[IpNet] {
        &self.ranges.current
    }

    /// The remote pods that hold an address in those ranges.
    pub fn remote_pods_in_ranges(&self) -> impl Iterator<Item = &Pod> {
        self.ranges.remote.iter().filter_map(|address| self.peers.pods.holder(*address))
    }

    /// Each profile in use, with what each of its policies adds to it.
    pub fn profiles(&self) -> impl Iterator<Item = (&Profile, &[PolicyUsage])> {
        self.profiles.usage()
    }

    /// The addresses of the local pods, as of the last [`Engine::changes`].
    pub fn local_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.profiles.endpoints.keys().copied()
    }

    /// It grows whenever one of those may have changed hands.
    pub fn local_revision(&self) -> u64 {
        self.local_revision
    }

    /// The pods as they are now, and their policies as of the last [`Engine::changes`].
    pub fn view(&self) -> View {
        let Peers { pods, nodes, .. } = &self.peers;
        let (addresses, namespaces) = (pods.addresses.index.clone(), pods.namespaces.clone());
        let (endpoints, policies) = (self.profiles.endpoints.clone(), self.profiles.policies.clone());
        View {
            addresses,
            namespaces,
            nodes: nodes.clone(),
            endpoints,
            policies,
            overridden: self.profiles.overridden.clone(),
        }
    }

    /// The policies that fail closed, wholly or in some rule, each with the reason.
    pub fn faults(&self) -> BTreeMap<&Id, &str> {
        self.policies.faults().collect()
    }

    /// Those of them that are past a limit, or that the kernel has refused.
    pub fn suspensions(&self) -> impl Iterator<Item = (&Id, &str)> {
        self.policies.suspended()
    }

    /// Each address that several pods show, with those pods, the holder first.
    pub fn conflicts(&self) -> BTreeMap<IpAddr, Vec<Id>> {
        self.peers.pods.conflicts()
    }

    pub fn stats(&self) -> Stats {
        Stats {
            namespaces: self.peers.pods.namespaces.len(),
            pods: self.peers.pods.addressed,
            local_pods: self.peers.pods.local().filter(|pod| !pod.addresses.is_empty()).count(),
            policies: self.policies.len() - self.policies.cluster_scoped().len(),
            cluster_policies: self.policies.cluster_scoped().len(),
            contested_addresses: self.peers.pods.addresses.contested.len(),
            selector_evaluations: self.peers.matcher.evaluations(),
        }
    }

    fn mark_dirty(&mut self, policy: &Policy) {
        self.profiles.refresh(&policy.id);
        self.dirty_namespaces.insert(policy.id.namespace.clone());
        let selected = self.peers.pods.local_subjects(&policy.subject, &self.peers.matcher);
        self.dirty_addresses.extend(selected.flat_map(|pod| pod.addresses.iter()));
    }

    fn enforce_limits(&mut self) {
        let holders = self.dirty_addresses.iter().filter_map(|address| self.peers.pods.holder(*address));
        self.dirty_namespaces.extend(holders.map(|pod| pod.id.namespace.clone()));
        if !self.dirty_addresses.is_empty() && self.policies.cluster_scoped().len() > 0 {
            self.dirty_namespaces.insert(Name::default());
        }
        for namespace in mem::take(&mut self.dirty_namespaces) {
            let Self { policies, profiles, groups, peers, .. } = &*self;
            let unfit = LimitCheck { policies, profiles, groups, peers }.of(&namespace);
            let mut changed =
                self.policies.resume(Cause::Limit, |id| id.namespace == namespace && !unfit.contains_key(id));
            changed.extend(
                unfit.into_iter().filter_map(|(id, reason)| self.policies.suspend(&id, Cause::Limit, reason)),
            );
            changed.iter().for_each(|policy| self.mark_dirty(policy));
        }
    }

    fn apply_policy(&mut self, id: Id, policy: Option<Arc<Policy>>) {
        let (had_any, was_suspended) = (self.policies.len() > 0, self.policies.is_suspended(&id));
        if id.is_cluster_scoped() {
            let orphans = self.peers.pods.local().filter(|pod| pod.is_orphan());
            self.dirty_addresses.extend(orphans.flat_map(|pod| &pod.addresses));
        }
        let old = self.policies.put(id, policy.clone());
        match (&old, &policy) {
            (Some(old), Some(new)) if !was_suspended && differ_in_rules_only(old, new) => {
                let holding = self
                    .profiles
                    .overridden
                    .iter()
                    .filter(|(_, all)| all.iter().any(|each| each.id == new.id));
                self.dirty_addresses.extend(holding.map(|(address, _)| address));
                self.profiles.refresh(&new.id);
                self.dirty_namespaces.insert(new.id.namespace.clone());
            }
            _ => old.iter().chain(&policy).for_each(|policy| self.mark_dirty(policy)),
        }
        if had_any != (self.policies.len() > 0) {
            self.changes.push(Change::AnyPolicy(!had_any));
            self.dirty_addresses.extend(self.peers.pods.local().flat_map(|pod| &pod.addresses));
        }
    }

    fn apply_node(&mut self, name: &Name, node: Option<Arc<Node>>) {
        if *name == self.peers.pods.node {
            self.changes
                .push(Change::NodeAddresses(node.iter().flat_map(|node| node.addresses.clone()).collect()));
            self.ranges.set_node(node.as_deref(), &self.peers.pods);
        }
        let versions = self.peers.nodes.get(name).into_iter().chain(&node);
        let addresses = versions.flat_map(|node| node.status_addresses.iter().copied()).collect();
        let before = self.groups.node_memberships(&addresses, &self.peers);
        Arc::make_mut(&mut self.peers.nodes).put(name, node);
        self.announce(&before, &self.groups.node_memberships(&addresses, &self.peers));
    }

    fn apply_with_sandboxes(&mut self, id: &Id, shown: Option<Arc<Pod>>) {
        for (id, pod) in self.sandboxes.overlay(id, shown, &self.peers.pods.node) {
            self.apply_pod(&id, pod);
        }
    }

    fn apply_pod(&mut self, id: &Id, pod: Option<Arc<Pod>>) {
        let versions = self.peers.pods.get(id).into_iter().chain(&pod);
        let addresses = versions.flat_map(|pod| pod.addresses.iter().copied()).collect();
        self.revise(&addresses, |pods| pods.put(id, pod));
    }

    fn apply_namespace(&mut self, name: &Name, namespace: Option<Arc<Namespace>>) {
        let new = namespace.as_ref().map(|namespace| &namespace.labels);
        let regroups = self.groups.tell_apart(self.peers.pods.namespace(name), new, &self.peers.matcher);
        // A NetworkPolicy's subject reads only the name label.
        if self.policies.cluster_scoped().len() > 0
            || self.peers.pods.namespace(name).is_some() != namespace.is_some()
        {
            let local = self.peers.pods.in_namespace(name).filter(|pod| self.peers.pods.is_local(pod));
            self.dirty_addresses.extend(local.flat_map(|pod| &pod.addresses));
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

    /// Returns the memberships of the addresses, and marks the local ones as dirty.
    fn visit(&mut self, addresses: &BTreeSet<IpAddr>) -> BTreeSet<(GroupId, Member)> {
        let mut memberships = BTreeSet::new();
        for &address in addresses {
            let Some(pod) = self.peers.pods.holder(address) else { continue };
            if self.peers.pods.is_local(pod) {
                self.dirty_addresses.insert(address);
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
