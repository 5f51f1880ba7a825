//! Takes events one at a time. Groups follow at once, and what they mean for the local pods is only noted.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::SystemTime};

use itertools::Itertools;
use policy::{Direction, Event, Id, Name, Namespace, Node, Pod, Policy, Sandbox};

use super::Engine;
use crate::{Change, GroupId, Member};

impl Engine {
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

    fn apply_policy(&mut self, id: Id, policy: Option<Arc<Policy>>) {
        let (had_any, was_suspended) = (self.policies.len() > 0, self.policies.is_suspended(&id));
        if id.is_cluster_scoped() {
            let orphans = self.peers.pods.local().filter(|pod| pod.is_orphan());
            self.dirty_addresses.extend(orphans.flat_map(|pod| &pod.addresses));
        }
        self.demands.refresh(&id);
        self.domain_policies.put(&id, policy.as_ref());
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
