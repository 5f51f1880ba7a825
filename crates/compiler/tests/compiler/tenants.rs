//! Clusters in which each tenant has a pod on the node.

use std::net::IpAddr;

use fixtures::{
    Pod,
    hostile::admits,
    model, namespace, pod_addresses,
    workload::{PODS_PER_NAMESPACE, remote_addresses},
};
use nft::{Hook, Packet, Table, protocol::UDP};
use policy::Cluster;
use serde_json::{Value, json};

/// With this many namespaces of other nodes' pods, and a policy for each tenant.
pub fn tenants(teams: usize, policies: impl IntoIterator<Item = Vec<Value>>) -> Cluster {
    model(&objects(teams, policies))
}

pub fn objects(teams: usize, policies: impl IntoIterator<Item = Vec<Value>>) -> Vec<Value> {
    let mut objects = Vec::new();
    for team in 0..teams {
        objects.push(namespace(&format!("team{team}"), json!({})));
        let pod = |number| {
            Pod::new(&format!("team{team}/pod{number}"), 1, 0).addresses(&remote_addresses(team, number)).0
        };
        objects.extend((0..PODS_PER_NAMESPACE).map(pod));
    }
    for (tenant, rules) in policies.into_iter().enumerate() {
        objects.extend([
            namespace(&format!("tenant{tenant}"), json!({})),
            Pod::new(&format!("tenant{tenant}/pod"), 0, 2 + tenant as u8).labels(json!({"app": "tenant"})).0,
            admits(&format!("tenant{tenant}/policy"), rules),
        ]);
    }
    objects
}

pub fn address(tenant: usize) -> IpAddr {
    pod_addresses(0, 2 + tenant as u8)[0]
}

pub fn passes(table: &Table, source: IpAddr, tenant: usize, port: u16) -> bool {
    table.trace(Hook::Forward, &Packet::new(source, address(tenant), UDP, port)).accepted
}

/// The sets that are there for policies, and their elements.
pub fn sets(table: &Table) -> (usize, usize) {
    let sizes = table.sets.iter().filter(|(name, _)| name.contains('/')).map(|(_, set)| set.elements.len());
    (sizes.clone().count(), sizes.sum())
}
