//! Sorts pods into classes that no policy can tell apart, so that replicas are judged once.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use policy::{
    Cluster, Direction, FlowEndpoint, Kind, Location, NAMESPACE_NAME_LABEL, Name, Peer, PodSelector, Rule,
    inventory::{Gap, Instance, Inventory},
    step,
};

use crate::{Addressing, Family};

pub struct Scene<'a> {
    pub inventory: &'a Inventory,
    pub(crate) cluster: &'a Cluster,
    pub(crate) addressing: &'a Addressing,
    pub(crate) classes: Vec<Class<'a>>,
    /// In the order of the inventory's workloads.
    pub(crate) casts: Vec<Cast>,
}

/// Pods of one namespace, in one address family.
pub(crate) struct Class<'a> {
    /// Any one of them.
    pub party: FlowEndpoint<'a>,
    pub namespace: &'a Name,
    pub family: Family,
    pub workloads: Vec<usize>,
}

/// The classes of one workload.
#[derive(Default)]
pub(crate) struct Cast {
    /// For each pod and family.
    pub pods: Vec<[Option<usize>; 2]>,
    /// For each family, sorted and distinct.
    pub classes: [Vec<usize>; 2],
}

impl<'a> Scene<'a> {
    pub fn new(inventory: &'a Inventory, addressing: &'a Addressing) -> Self {
        let cluster = &inventory.cluster;
        let requirements = pod_selectors(cluster).flat_map(|selector| selector.pods.requirements());
        let keys: HashSet<_> = requirements.map(|requirement| &requirement.key).collect();
        let borders = borders(cluster);
        let (mut known, mut classes, mut casts) = (HashMap::new(), Vec::new(), Vec::new());
        for (index, workload) in inventory.workloads.iter().enumerate() {
            let mut cast = Cast::default();
            for instance @ Instance { pod, host_network, .. } in &workload.pods {
                let labels = Vec::from_iter(pod.labels.iter().filter(|(key, _)| keys.contains(key)));
                cast.pods.push(Family::ALL.map(|family| {
                    let at = addressing.locate(instance, family)?;
                    let stretch = match at {
                        Location::Address(address) => {
                            Some(borders.partition_point(|border| *border <= address))
                        }
                        Location::Within(_) => None,
                    };
                    let likeness =
                        (&pod.id.namespace, labels.clone(), &pod.ports, host_network, family, stretch);
                    let class = *known.entry(likeness).or_insert_with(|| {
                        let party = FlowEndpoint { pod: (!host_network).then_some(pod), at };
                        classes.push(Class {
                            party,
                            namespace: &pod.id.namespace,
                            family,
                            workloads: Vec::new(),
                        });
                        classes.len() - 1
                    });
                    if classes[class].workloads.last() != Some(&index) {
                        classes[class].workloads.push(index);
                        cast.classes[family as usize].push(class);
                    }
                    Some(class)
                }));
            }
            cast.classes.iter_mut().for_each(|classes| classes.sort_unstable());
            casts.push(cast);
        }
        Self { inventory, cluster, addressing, classes, casts }
    }

    /// What was not read, and could change a verdict for the pods of these namespaces.
    pub fn doubts<'n>(&self, mut namespaces: impl Iterator<Item = &'n Name>) -> Vec<&'a Gap> {
        let gap = |kind: Kind, namespace| self.inventory.gap(kind.as_str(), namespace);
        let needs_labels = || {
            let mut requirements =
                pod_selectors(self.cluster).flat_map(|selector| selector.namespaces.requirements());
            requirements.any(|requirement| requirement.key != NAMESPACE_NAME_LABEL)
        };
        let doubts = [
            gap(Kind::ClusterNetworkPolicy, None),
            namespaces.find_map(|namespace| gap(Kind::NetworkPolicy, Some(namespace))),
            gap(Kind::Namespace, None).filter(|_| needs_labels()),
            gap(Kind::Node, None)
                .filter(|_| self.cluster.policies.values().any(|policy| policy.selects_nodes())),
        ];
        doubts.into_iter().flatten().collect()
    }

    /// Whether a block was taken not to match a pod only because that has no address yet.
    pub fn guesses(&self) -> bool {
        let mut places = Vec::new();
        for class in self.classes.iter().filter(|class| matches!(class.party.at, Location::Within(_))) {
            if !places.contains(&class.party.at) {
                places.push(class.party.at);
            }
        }
        peers(self.cluster)
            .any(|peer| matches!(peer, Peer::Block(block) if places.iter().any(|at| at.straddles(block))))
    }
}

fn peers(cluster: &Cluster) -> impl Iterator<Item = &Peer> {
    let rules =
        cluster.policies.values().flat_map(|policy| Direction::ALL.map(|direction| &policy.rules[direction]));
    rules.flatten().flatten().flat_map(|rule: &Rule| &*rule.peers)
}

fn pod_selectors(cluster: &Cluster) -> impl Iterator<Item = &PodSelector> {
    let peers =
        peers(cluster).filter_map(|peer| if let Peer::Pods(selector) = peer { Some(selector) } else { None });
    cluster.policies.values().map(|policy| &policy.subject).chain(peers)
}

/// The addresses that some peer may treat differently from the one before, in order.
fn borders(cluster: &Cluster) -> Vec<IpAddr> {
    let blocks =
        peers(cluster).filter_map(|peer| if let Peer::Block(block) = peer { Some(block) } else { None });
    let ranges = blocks
        .flat_map(|block| block.except.iter().chain([&block.cidr]))
        .map(|net| (net.network(), net.broadcast()));
    let by_node = cluster.policies.values().any(|policy| policy.selects_nodes());
    let nodes = cluster.nodes.values().filter(|_| by_node).flat_map(|node| &node.status_addresses);
    let mut borders = Vec::from_iter(ranges.chain(nodes.map(|address| (*address, *address))).flat_map(edges));
    borders.sort_unstable();
    borders.dedup();
    borders
}

/// The first address of a range, and the first after it.
pub(crate) fn edges((first, last): (IpAddr, IpAddr)) -> impl Iterator<Item = IpAddr> {
    [first].into_iter().chain(step(last, 1))
}
