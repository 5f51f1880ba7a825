//! The nodes, and the addresses that `e2e/cluster/network.sh` gives out. A pair is IPv4, then IPv6.

use std::net::{IpAddr, SocketAddr};

use fixtures::parse;

use super::command::{Failure, processes};

pub const NODES: [u8; 2] = [1, 2];
/// Hosts on the nodes' network. The clients stand for machines outside the cluster.
pub const HUB: u8 = 100;
pub const CLIENT: u8 = 201;
pub const OTHER_CLIENT: u8 = 202;

/// Takes the number of a node or of another host.
pub fn host_addresses(host: u8) -> [IpAddr; 2] {
    [parse(&format!("172.30.0.{host}")), parse(&format!("fd00:30::{host}"))]
}

pub fn pod_range_addresses(node: u8, number: u8) -> [IpAddr; 2] {
    [parse(&format!("10.244.{node}.{number}")), parse(&format!("fd00:244:{node}::{number}"))]
}

pub fn with_port(addresses: impl IntoIterator<Item = IpAddr>, port: u16) -> Vec<SocketAddr> {
    addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect()
}

/// The start of a command line that runs in a node's network namespace.
pub fn in_netns(node: u8) -> String {
    format!("nsenter --net=/run/netns/node-{node}")
}

/// The start of a command line that runs among a node's mounts.
pub fn in_mounts(node: u8) -> String {
    let kubelets =
        processes(|line| line.starts_with("kubelet ") && line.contains(&format!("/node-{node}.conf")));
    format!("nsenter --mount --target {}", kubelets[0])
}

pub fn nodes_with_table() -> Vec<u8> {
    NODES
        .into_iter()
        .filter(|&node| run!("{} nft list tables", in_netns(node)).contains("podfence"))
        .collect()
}

pub fn delete_tables(node: u8) {
    let tables = run!("{} nft list tables", in_netns(node));
    for table in tables.lines().filter(|table| table.contains("podfence")) {
        run!("{} nft delete {table}", in_netns(node));
    }
}

/// The paths of the state and of the boot unit's files on both nodes, one a line.
pub fn podfence_files() -> String {
    let find = "find /etc/systemd /var/lib/kubelet/plugins -path *podfence* ! -type d";
    NODES.map(|node| run!("{} {find}", in_mounts(node))).concat()
}

/// Runs the command of the unit that the node's kubelet wants, with the unit's one capability.
pub fn run_boot_unit(node: u8) {
    let unit =
        run!("{} cat /etc/systemd/system/kubelet.service.wants/podfence-boot.service", in_mounts(node));
    let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    run!("{} --net setpriv --bounding-set -all,+net_admin --no-new-privs {command}", in_mounts(node));
}

pub fn scrape(node: u8) -> Result<String, Failure> {
    try_run!("curl -fsS --max-time 5 http://{}:20245/metrics", host_addresses(node)[0])
}

/// A metric's value on each node, or `None` where it is missing or no agent answers.
pub fn metric(name: &str) -> [Option<u64>; 2] {
    let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
    NODES.map(|node| scrape(node).ok()?.lines().find_map(value))
}
