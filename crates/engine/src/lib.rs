//! Turns cluster events into changes to what one node must enforce.
//!
//! ```text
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
mod pods;
mod profiles;
mod subjects;
mod term;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

pub use change::{Change, Endpoint, Group, GroupId, Member, Profile, Scope};
use policy::{Event, Id, Name, Namespace, Node, Pod};
pub use term::{PortMatch, Term};

use crate::{groups::Groups, index::Matcher, pods::Pods, profiles::Profiles, subjects::Subjects};

pub struct Engine {
    node: Option<Arc<Node>>,
    pods: Pods,
    groups: Groups,
    subjects: Subjects,
    profiles: Profiles,
    matcher: Matcher,
    /// Addresses whose endpoint may have changed since the last [`Engine::changes`].
    unsettled: BTreeSet<IpAddr>,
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
    pub fn new(node: Name) -> Self {
        Self {
            node: None,
            pods: Pods::new(node),
            groups: Groups::default(),
            subjects: Subjects::default(),
            profiles: Profiles::default(),
            matcher: Matcher::default(),
            unsettled: BTreeSet::new(),
            changes: Vec::new(),
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Pod(id, pod) => self.apply_pod(&id, pod),
            Event::Namespace(name, namespace) => self.apply_namespace(&name, namespace),
            Event::Node(name, node) if name == *self.pods.node() => {
                self.changes.push(Change::NodeAddresses(
                    node.iter().flat_map(|node| node.addresses.clone()).collect(),
                ));
                self.node = node;
            }
            Event::Node(..) => {}
            Event::Policy(id, policy) => {
                let had_any = self.subjects.len() > 0;
                let old = self.subjects.put(id, policy.clone());
                for policy in old.iter().chain(&policy) {
                    let selected = self.pods.local_subjects(&policy.subject, &self.matcher);
                    self.unsettled.extend(selected.flat_map(|pod| pod.addresses.iter()));
                }
                if had_any != (self.subjects.len() > 0) {
                    self.changes.push(Change::AnyPolicy(!had_any));
                }
            }
        }
    }

    /// What the events since the last call have changed, to be applied in order.
    ///
    /// Which policies select a local pod is settled here and not per event, so a burst of
    /// policies for one pod builds one profile.
    pub fn changes(&mut self) -> Vec<Change> {
        let selections = mem::take(&mut self.unsettled).into_iter().map(|address| {
            let holder = self.pods.holder(address).filter(|pod| self.pods.is_local(pod));
            let policies = holder
                .map(|pod| self.subjects.selecting(&self.pods.subject_namespace(pod), pod, &self.matcher));
            (address, policies)
        });
        let mut changes = mem::take(&mut self.changes);
        self.profiles.settle(selections, &mut self.groups, &self.pods, &self.matcher, &mut changes);
        changes
    }

    /// This node's own object, if the cluster has one.
    pub fn node(&self) -> Option<&Node> {
        self.node.as_deref()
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

    /// Why each policy that is not understood is not.
    pub fn faults(&self) -> BTreeMap<&Id, &str> {
        self.subjects.faults().collect()
    }

    /// Each address that several pods show, with those pods, the holder first.
    pub fn conflicts(&self) -> BTreeMap<IpAddr, Vec<Id>> {
        self.pods.conflicts()
    }

    pub fn stats(&self) -> Stats {
        Stats {
            namespaces: self.pods.namespace_count(),
            pods: self.pods.len(),
            local_pods: self.pods.local().count(),
            policies: self.subjects.len(),
            faulty_policies: self.subjects.faulty(),
            contested_addresses: self.pods.contested_count(),
            selector_evaluations: self.matcher.evaluations(),
        }
    }

    fn apply_pod(&mut self, id: &Id, pod: Option<Arc<Pod>>) {
        let versions = self.pods.get(id).into_iter().chain(pod.as_deref());
        let addresses = versions.flat_map(|pod| pod.addresses.iter().copied()).collect();
        self.revise(&addresses, |pods| pods.put(id, pod));
    }

    fn apply_namespace(&mut self, name: &Name, namespace: Option<Arc<Namespace>>) {
        let new = namespace.as_ref().map(|namespace| &namespace.labels);
        let regroups = self.groups.tell_apart(self.pods.namespace(name), new, &self.matcher);
        // A subject selector reads only the name label, which never changes.
        let affected = regroups.then(|| self.pods.in_namespace(name)).into_iter().flatten();
        let addresses = affected.flat_map(|pod| pod.addresses.iter().copied()).collect();
        self.revise(&addresses, |pods| pods.put_namespace(name, namespace));
    }

    /// Makes an edit that can affect only `addresses`, and reports what it did to them.
    fn revise(&mut self, addresses: &BTreeSet<IpAddr>, edit: impl FnOnce(&mut Pods)) {
        let before = self.visit(addresses);
        edit(&mut self.pods);
        let after = self.visit(addresses);
        let left = before.difference(&after).map(|&(group, member)| Change::Left(group, member));
        let joined = after.difference(&before).map(|&(group, member)| Change::Joined(group, member));
        self.changes.extend(left.chain(joined));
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
