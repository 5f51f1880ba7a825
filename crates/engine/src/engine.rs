//! Takes events one at a time, and works out what they change for the local pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
    sync::Arc,
    time::SystemTime,
};

use ipnet::IpNet;
use itertools::Itertools;
use policy::{Direction, Event, Id, Name, Namespace, Node, Pod, Policy, Sandbox};

use crate::{
    Change, GroupId, Member, PolicyUsage, Profile, View,
    admission::{self, Admission},
    demands::Demands,
    groups::Groups,
    limits,
    loads::{self, Loads},
    members::Peers,
    pods::Pods,
    policies::{Cause, Policies},
    profiles::Profiles,
    ranges::Ranges,
    sandboxes::Sandboxes,
    selection::Selection,
    slice::Shares,
};

/// It enforces every policy that it is given, whether or not that is audited.
#[derive(Default)]
pub struct Engine {
    peers: Peers,
    sandboxes: Sandboxes,
    ranges: Ranges,
    groups: Groups,
    policies: Policies,
    demands: Demands,
    admission: Admission,
    loads: Loads,
    profiles: Profiles,
    /// Addresses whose endpoint may have changed since the last [`Engine::changes`].
    dirty_addresses: BTreeSet<IpAddr>,
    /// Whether a cluster-wide policy of a local pod has changed since then.
    tiers_changed: bool,
    changes: Vec<Change>,
    local_revision: u64,
}

/// How much the engine holds and how much work it has done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub namespaces: usize,
    pub pods: usize,
    pub local_pods: usize,
    pub policies: usize,
    pub cluster_policies: usize,
    pub contested_addresses: usize,
    pub selector_evaluations: u64,
    /// How much of the node's budget the enforced policies take, from 0 to 1.
    pub budget_used: f64,
    /// How many policies fail closed because it has no room for them.
    pub past_the_budget: usize,
    /// How many namespaces have a change that is not wholly in force.
    pub loading_namespaces: usize,
}

impl Engine {
    /// Unless empty, `pod_ranges` replace the Node's.
    pub fn new(node: Name, pod_ranges: Vec<IpNet>) -> Self {
        let peers = Peers { pods: Pods::new(node), ..Peers::default() };
        Self { peers, ranges: Ranges::new(pod_ranges), ..Self::default() }
    }

    /// Sets the bytes that the table for all policies may take.
    #[must_use]
    pub fn with_budget(mut self, bytes: usize) -> Self {
        self.admission.budget = bytes;
        self
    }

    /// An engine with the same objects, whose changes start from nothing. It is for a table that only
    /// records, so it closes no pod whose rules are still to be written.
    pub fn fork(&self) -> Self {
        let Peers { pods, nodes, .. } = &self.peers;
        let mut fork = Self::new(pods.node.clone(), Vec::new());
        fork.loads.open_meanwhile = true;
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
        self.admission.is_due = true;
        self.policies
            .resume(|cause, _| cause == Cause::Kernel)
            .iter()
            .for_each(|policy| self.mark_dirty(policy));
    }

    /// Has the policies that are past a limit counted again. Events do not show when their sets shrink.
    pub fn recheck_limits(&mut self) {
        self.groups.forget_sizes();
        self.admission.is_due = true;
    }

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
            budget_used: limits::node_share(self.admission.used, self.admission.budget).min(1.0),
            past_the_budget: self.policies.count_suspended(Cause::Budget),
            loading_namespaces: self.loads.namespaces(),
        }
    }

    /// Notes that a policy's rules may have changed.
    fn refresh(&mut self, policy: &Id) {
        self.profiles.refresh(policy);
        if self.demands.by_policy.contains_key(policy) {
            self.tiers_changed |= policy.is_cluster_scoped();
            self.loads.refresh(&policy.namespace);
        }
    }

    /// The same, and so may the pods that it selects.
    fn mark_dirty(&mut self, policy: &Policy) {
        self.refresh(&policy.id);
        let selected = self.peers.pods.local_subjects(&policy.subject, &self.peers.matcher);
        self.dirty_addresses.extend(selected.flat_map(|pod| pod.addresses.iter()));
    }

    fn apply_policy(&mut self, id: Id, policy: Option<Arc<Policy>>) {
        let (had_any, was_suspended) = (self.policies.len() > 0, self.policies.is_suspended(&id));
        if id.is_cluster_scoped() {
            let orphans = self.peers.pods.local().filter(|pod| pod.is_orphan());
            self.dirty_addresses.extend(orphans.flat_map(|pod| &pod.addresses));
        }
        self.demands.refresh(&id);
        let old = self.policies.put(id, policy.clone());
        match (&old, &policy) {
            (Some(old), Some(new)) if !was_suspended && differ_in_rules_only(old, new) => {
                let holding = self
                    .profiles
                    .overridden
                    .iter()
                    .filter(|(_, all)| all.iter().any(|each| each.id == new.id));
                self.dirty_addresses.extend(holding.map(|(address, _)| address));
                self.refresh(&new.id);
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
        let after = self.groups.node_memberships(&addresses, &self.peers);
        self.groups.revise(&before, &after, &mut self.changes);
    }

    fn apply_with_sandboxes(&mut self, id: &Id, shown: Option<Arc<Pod>>) {
        for (id, pod) in self.sandboxes.overlay(id, shown, &self.peers.pods.node) {
            self.apply_pod(&id, pod);
        }
    }

    fn apply_pod(&mut self, id: &Id, pod: Option<Arc<Pod>>) {
        let versions = self.peers.pods.get(id).into_iter().chain(&pod);
        let addresses = versions.flat_map(|pod| pod.addresses.iter().copied()).collect();
        let before = self.visit(&addresses);
        self.peers.pods.put(id, pod);
        let after = self.visit(&addresses);
        self.groups.revise(&before, &after, &mut self.changes);
        addresses.iter().for_each(|address| self.ranges.revisit(*address, &self.peers.pods));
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
        let old = self.peers.pods.namespace(name).cloned();
        self.peers.pods.put_namespace(name, namespace);

        let Self { peers, groups, changes, .. } = self;
        let pods = regroups.then(|| peers.pods.in_namespace(name)).into_iter().flatten();
        let alike = pods.into_group_map_by(|pod| (&pod.labels, pod.is_orphan(), peers.pods.is_local(pod)));
        for replicas in alike.into_values() {
            let of_all = [old.as_ref(), peers.pods.namespace(name)]
                .map(|labels| groups.of_pod(replicas[0], labels, peers));
            for pod in replicas.into_iter().filter(|_| of_all[0] != of_all[1]) {
                let held = Vec::from_iter(peers.pods.held_by(pod));
                let [before, after] = of_all.each_ref().map(|ids| groups.memberships(ids, pod, &held));
                groups.revise(&before, &after, changes);
            }
        }
    }

    /// Returns the sorted memberships of the addresses, and marks the local ones as dirty.
    fn visit(&mut self, addresses: &BTreeSet<IpAddr>) -> Vec<(GroupId, Member)> {
        let (pods, mut memberships) = (&self.peers.pods, Vec::new());
        let held = addresses.iter().filter_map(|&address| Some((pods.holder(address)?, address)));
        for (_, held) in &held.chunk_by(|(pod, _)| &pod.id) {
            let (holders, held): (Vec<_>, Vec<_>) = held.unzip();
            let pod = holders[0];
            self.dirty_addresses.extend(held.iter().filter(|_| pods.is_local(pod)));
            let groups = self.groups.of_pod(pod, pods.namespace(&pod.id.namespace), &self.peers);
            memberships.extend(self.groups.memberships(&groups, pod, &held));
        }
        memberships.sort_unstable();
        memberships
    }
}

/// Whether two versions of a policy give every pod the same profiles.
fn differ_in_rules_only(old: &Policy, new: &Policy) -> bool {
    let shape =
        |policy: &Policy| Direction::ALL.map(|each| (policy.rules[each].is_some(), policy.can_deny(each)));
    old.tier == new.tier && old.subject == new.subject && shape(old) == shape(new)
}
