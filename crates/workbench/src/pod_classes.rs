//! Sorts pods into classes that no policy can tell apart, so that replicas are evaluated once.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use itertools::Itertools;
use policy::{
    Cluster, Direction, FlowEndpoint, Kind, Location, NAMESPACE_NAME_LABEL, Name, Peer, PodSelector, Rule,
};

use crate::{
    addressing::{Addressing, Family, address_of, edges, straddles},
    inventory::{Gap, Instance, Inventory},
};

/// A class is known by its index here.
#[derive(derive_more::Deref)]
pub struct PodClasses<'a> {
    pub inventory: &'a Inventory,
    pub(crate) cluster: &'a Cluster,
    pub(crate) addressing: &'a Addressing,
    #[deref(forward)]
    classes: Vec<Class<'a>>,
    /// In the order of the inventory's workloads.
    pub(crate) by_workload: Vec<WorkloadClasses>,
}

/// Pods of one namespace, in one address family.
pub struct Class<'a> {
    /// Any one of them.
    pub flow_end: FlowEndpoint<'a>,
    pub namespace: &'a Name,
    pub family: Family,
    pub workloads: Vec<usize>,
}

/// The classes of one workload.
#[derive(Default)]
pub(crate) struct WorkloadClasses {
    /// For each pod and family.
    pub pods: Vec<[Option<usize>; 2]>,
    /// For each family, sorted and distinct.
    pub by_family: [Vec<usize>; 2],
}

impl<'a> PodClasses<'a> {
    pub fn new(inventory: &'a Inventory, addressing: &'a Addressing) -> Self {
        let cluster = &inventory.cluster;
        let requirements = pod_selectors(cluster).flat_map(|selector| selector.pods.requirements());
        let keys: HashSet<_> = requirements.map(|requirement| &requirement.key).collect();
        let boundaries = boundaries(inventory);
        let (mut known, mut classes, mut by_workload) = (HashMap::new(), Vec::new(), Vec::new());
        for (index, workload) in inventory.workloads.iter().enumerate() {
            let mut own = WorkloadClasses::default();
            for instance @ Instance { pod, host_network, .. } in &workload.pods {
                let labels = Vec::from_iter(pod.labels.iter().filter(|(key, _)| keys.contains(key)));
                own.pods.push(Family::ALL.map(|family| {
                    let at = addressing.locate(instance, family)?;
                    let interval =
                        address_of(at).map(|address| boundaries.partition_point(|edge| *edge <= address));
                    let key = (&pod.id.namespace, labels.clone(), &pod.ports, host_network, family, interval);
                    let class = *known.entry(key).or_insert_with(|| {
                        let flow_end = FlowEndpoint { pod: (!host_network).then_some(pod), at, names: &[] };
                        let namespace = &pod.id.namespace;
                        classes.push(Class { flow_end, namespace, family, workloads: Vec::new() });
                        classes.len() - 1
                    });
                    if classes[class].workloads.last() != Some(&index) {
                        classes[class].workloads.push(index);
                        own.by_family[family as usize].push(class);
                    }
                    Some(class)
                }));
            }
            own.by_family.iter_mut().for_each(|classes| classes.sort_unstable());
            by_workload.push(own);
        }
        Self { inventory, cluster, addressing, classes, by_workload }
    }

    /// Each pod of each workload, with its class in each family.
    pub(crate) fn pods(&self) -> impl Iterator<Item = (&'a Instance, &[Option<usize>; 2])> {
        let workloads = self.inventory.workloads.iter().zip(&self.by_workload);
        workloads.flat_map(|(workload, own)| workload.pods.iter().zip(&own.pods))
    }

    /// What was not read, and could change a verdict for the pods of these namespaces.
    pub fn deciding_gaps<'n>(&self, mut namespaces: impl Iterator<Item = &'n Name>) -> Vec<&'a Gap> {
        let gap = |kind: Kind, namespace| self.inventory.gap(kind.into_str(), namespace);
        let needs_labels = || {
            let mut requirements =
                pod_selectors(self.cluster).flat_map(|selector| selector.namespaces.requirements());
            requirements.any(|requirement| requirement.key != NAMESPACE_NAME_LABEL)
        };
        let gaps = [
            gap(Kind::ClusterNetworkPolicy, None),
            namespaces.find_map(|namespace| gap(Kind::NetworkPolicy, Some(namespace))),
            gap(Kind::Namespace, None).filter(|_| needs_labels()),
            gap(Kind::Node, None)
                .filter(|_| self.cluster.policies.values().any(|policy| policy.selects_nodes())),
        ];
        gaps.into_iter().flatten().collect()
    }

    /// Whether a block holds only some of the addresses that a pod may get.
    pub(crate) fn has_straddled_pods(&self) -> bool {
        let places = self.classes.iter().map(|class| class.flow_end.at);
        let places = Vec::from_iter(places.filter(|at| matches!(at, Location::Within(_))).unique());
        let trusted = &self.inventory.agent.trusted_sources;
        let is_straddled = |at: &Location<'_>| {
            matches!(at, Location::Within(ranges) if straddles(trusted, ranges))
                || rules(self.cluster).flat_map(Rule::blocks).any(|block| at.straddles(block))
        };
        places.iter().any(is_straddled)
    }
}

fn rules(cluster: &Cluster) -> impl Iterator<Item = &Rule> {
    let rules =
        cluster.policies.values().flat_map(|policy| Direction::ALL.map(|direction| &policy.rules[direction]));
    rules.flatten().flatten()
}

pub(crate) fn pod_selectors(cluster: &Cluster) -> impl Iterator<Item = &PodSelector> {
    let peers = rules(cluster)
        .flat_map(|rule| &*rule.peers)
        .filter_map(|peer| if let Peer::Pods(selector) = peer { Some(selector) } else { None });
    cluster.policies.values().map(|policy| &policy.subject).chain(peers)
}

/// The addresses that some peer may treat differently from the one before, in order.
pub(crate) fn boundaries(Inventory { cluster, agent, .. }: &Inventory) -> Vec<IpAddr> {
    let ranges = rules(cluster)
        .flat_map(Rule::blocks)
        .flat_map(|block| block.except.iter().chain([&block.cidr]))
        .map(|net| (net.network(), net.broadcast()));
    let by_node = cluster.policies.values().any(|policy| policy.selects_nodes());
    let nodes = cluster.nodes.values().filter(|_| by_node).flat_map(|node| &node.status_addresses);
    ranges
        .chain(nodes.map(|address| (*address, *address)))
        .chain(agent.trusted_sources.ranges().iter().copied())
        .flat_map(edges)
        .sorted_unstable()
        .dedup()
        .collect()
}
