//! The engine's state, and what can be asked of it.

mod changes;
mod events;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use policy::{Event, Id, Name, Node, Pod, Policy};

use crate::{
    Change, PolicyUsage, Profile, View,
    admission::Admission,
    demands::Demands,
    dns::DomainPolicies,
    groups::Groups,
    index::Matcher,
    limits,
    loads::Loads,
    members::Peers,
    pods::Pods,
    policies::{Cause, Policies},
    profiles::Profiles,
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
    domain_policies: DomainPolicies,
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
        nodes.all().for_each(|node| fork.apply(Event::Node(node.id.name.clone(), Some(node.clone()))));
        self.policies
            .all()
            .for_each(|policy| fork.apply(Event::Policy(policy.id.clone(), Some(policy.clone()))));
        fork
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

    /// Whether the table for the events so far can rest on a pod of another node.
    pub fn needs_remote_pods(&self) -> bool {
        let Peers { pods, .. } = &self.peers;
        // It is asked from time to time, and not for an event, so its evaluations are not counted.
        let is_selected = |pod: &Pod| {
            let namespace = pods.namespace(&pod.id.namespace);
            namespace.is_some_and(|labels| self.policies.need_remote_pods(labels, pod, &Matcher::default()))
        };
        pods.local().any(is_selected) || !self.ranges.are_exclusive(pods)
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
}
