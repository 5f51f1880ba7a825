//! A state of the engine that other threads can read while it moves on.

use std::{net::IpAddr, sync::Arc};

use policy::{Cluster, Pod};

use crate::{
    Endpoint,
    addresses::AddressIndex,
    nodes::Nodes,
    pods::Namespaces,
    profiles::{ActivePolicies, Endpoints, Overridden},
};

/// It shares all its parts with the engine, which copies a part before it changes it.
#[derive(Clone, Default)]
pub struct View {
    pub(crate) addresses: Arc<AddressIndex>,
    pub(crate) namespaces: Arc<Namespaces>,
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) endpoints: Arc<Endpoints>,
    pub(crate) policies: Arc<ActivePolicies>,
    pub(crate) overridden: Arc<Overridden>,
}

impl View {
    /// Whether the engine has changed nothing between the two.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.addresses, &other.addresses)
            && Arc::ptr_eq(&self.namespaces, &other.namespaces)
            && Arc::ptr_eq(&self.nodes, &other.nodes)
            && Arc::ptr_eq(&self.endpoints, &other.endpoints)
            && Arc::ptr_eq(&self.policies, &other.policies)
    }

    pub fn holder(&self, address: IpAddr) -> Option<&Pod> {
        self.addresses.holder(address)
    }

    /// Each local address, with its pod and the policies that apply to it.
    pub fn endpoints(&self) -> impl Iterator<Item = (IpAddr, &Pod, &Endpoint)> {
        self.endpoints
            .iter()
            .filter_map(|(&address, endpoint)| Some((address, self.addresses.holder(address)?, endpoint)))
    }

    /// The pods and nodes at these addresses, and the policies that apply to those pods which are local.
    /// That is all that the evaluator needs to give a reason for this node's verdict.
    pub fn cluster_at(&self, addresses: [IpAddr; 2]) -> Cluster {
        let mut cluster = Cluster::default();
        for address in addresses {
            cluster.nodes.extend(self.nodes.at(address).map(|node| (node.id.name.clone(), node.clone())));
            let Some(pod) = self.addresses.holder(address) else { continue };
            cluster.pods.insert(pod.id.clone(), Arc::new(pod.clone()));
            cluster.namespaces.extend(
                self.namespaces.get(&pod.id.namespace).map(|found| (found.id.name.clone(), found.clone())),
            );
            let tiers =
                self.endpoints.get(&address).into_iter().flat_map(|each| [&each.egress, &each.ingress]);
            let ids =
                tiers.flatten().flat_map(|tiers| tiers.profiles()).flat_map(|profile| &profile.policies);
            let policies = ids
                .filter_map(|id| self.policies.get(id))
                .chain(self.overridden.get(&address).into_iter().flatten());
            cluster.policies.extend(policies.map(|policy| (policy.id.clone(), policy.clone())));
        }
        cluster
    }
}
