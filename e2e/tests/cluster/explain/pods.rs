//! The pods and Services that the random worlds share.

use std::net::{IpAddr, SocketAddr};

use fixtures::parse;
use netns::{Netns, Service};
use serde_json::{Value, json};

use crate::support::{
    await_eq,
    command::{json, processes},
    nodes::{CLIENT, NODES, OTHER_CLIENT, host_addresses, pod_range_addresses},
    objects::{API, await_ready, pod, pod_addresses, text},
};

pub const NAMESPACES: [&str; 2] = ["open", "default"];
pub const PODS: usize = 6;
/// Each pod has so many ports, which are TCP and UDP in turn.
pub const PORTS: u16 = 30;
/// The first few of them have host ports.
pub const HOST_PORTS: u16 = 4;
pub const FIRST_PORT: u16 = 9000;
pub const FIRST_HOST_PORT: u16 = 19000;
pub const FIRST_SERVICE_PORT: u16 = 7000;
pub const FIRST_NODE_PORT: u16 = 31000;
/// In the node-port range, and no Service's.
pub const FIRST_FREE_PORT: u16 = 32000;

/// A pod, a node or an outside host.
pub struct Host {
    /// For `explain`. An outside host has none.
    pub name: Option<String>,
    pub netns: Netns,
    /// IPv4, then IPv6.
    pub addresses: [IpAddr; 2],
    pub node: Option<u8>,
}

pub struct Hosts {
    /// The pods come first.
    pub all: Vec<Host>,
    /// Those of the Service of each pod, which has the first node's addresses as external ones too.
    pub cluster_ips: Vec<[IpAddr; 2]>,
}

pub fn service(index: u16, port: u16) -> Service {
    if index.is_multiple_of(2) { Service::Tcp(port) } else { Service::Udp(port) }
}

pub fn protocol(index: u16) -> &'static str {
    if index.is_multiple_of(2) { "TCP" } else { "UDP" }
}

/// Each pod has its own part of a range of ports.
pub fn port_of(pod: usize, first: u16, index: u16) -> u16 {
    first + pod as u16 * PORTS + index
}

fn node_of(pod: usize) -> u8 {
    NODES[pod % 2]
}

fn namespace_of(pod: usize) -> &'static str {
    NAMESPACES[pod / 4]
}

/// It sleeps for a time by which its process can be found.
pub fn sleeper(namespace: &str, name: &str, node: u8, seconds: usize) -> Value {
    let mut object = pod(namespace, name, node, "sleeper", &format!("sleep {seconds}"));
    object["spec"]["terminationGracePeriodSeconds"] = 0.into();
    object
}

pub fn netns_of_sleeper(seconds: usize) -> Netns {
    let found = || processes(|line| line == format!("sleep {seconds}"));
    await_eq(60, || found().len(), 1);
    Netns::open(format!("/proc/{}/ns/net", found()[0])).unwrap()
}

fn create_pod(number: usize) {
    let name = format!("end-{number}");
    let mut object = sleeper(namespace_of(number), &name, node_of(number), 7000 + number);
    object["metadata"]["labels"] =
        json!({"batch": "end", "name": name, "app": (["a", "b", "c"][number % 3])});
    let port = |index| {
        let host_port = (index < HOST_PORTS).then(|| port_of(number, FIRST_HOST_PORT, index));
        json!({"name": format!("p{index}"), "protocol": protocol(index), "containerPort": FIRST_PORT + index, "hostPort": host_port})
    };
    object["spec"]["containers"][0]["ports"] = (0..PORTS).map(port).collect();
    API.create(&object);
}

fn create_service(number: usize) -> [IpAddr; 2] {
    let name = format!("end-{number}");
    let port = |index| {
        json!({
            "name": format!("p{index}"),
            "protocol": protocol(index),
            "port": port_of(number, FIRST_SERVICE_PORT, index),
            "nodePort": port_of(number, FIRST_NODE_PORT, index),
            "targetPort": format!("p{index}"),
        })
    };
    let object = json!({
        "metadata": {"name": name, "labels": {"batch": "end"}},
        "spec": {
            "type": "NodePort",
            "externalTrafficPolicy": if number / 2 == 1 { "Local" } else { "Cluster" },
            "internalTrafficPolicy": if number == 5 { "Local" } else { "Cluster" },
            "externalIPs": host_addresses(1),
            "ipFamilyPolicy": "RequireDualStack",
            "selector": {"name": name},
            "ports": Vec::from_iter((0..PORTS).map(port)),
        },
    });
    let made = API.request("POST", &format!("/api/v1/namespaces/{}/services", namespace_of(number)), &object);
    [0, 1].map(|family| parse(text(&made["spec"]["clusterIPs"][family])))
}

/// The outside hosts get to a pod's address through its node.
fn route_to_pods(verb: &str) {
    for node in NODES {
        let ranges = pod_range_addresses(node, 0).into_iter().zip([24, 64]);
        for ((first, length), gateway) in ranges.zip(host_addresses(node)) {
            run!("ip route {verb} {first}/{length} via {gateway}");
        }
    }
}

impl Hosts {
    pub fn create() -> Self {
        (0..PODS).for_each(create_pod);
        let cluster_ips = Vec::from_iter((0..PODS).map(create_service));
        route_to_pods("add");
        await_ready(NAMESPACES[0], "batch=end", 4);
        await_ready(NAMESPACES[1], "batch=end", PODS - 4);
        let pods = (0..PODS).map(|number| {
            let (namespace, name) = (namespace_of(number), format!("end-{number}"));
            let mut addresses = pod_addresses(namespace, &name);
            addresses.sort();
            let (name, netns) = (Some(format!("{namespace}/{name}")), netns_of_sleeper(7000 + number));
            Host { name, netns, addresses, node: Some(node_of(number)) }
        });
        let nodes = NODES.map(|node| Host {
            name: Some(format!("node-{node}")),
            netns: Netns::open(format!("/run/netns/node-{node}")).unwrap(),
            addresses: host_addresses(node),
            node: Some(node),
        });
        let hub = Netns::open("/proc/self/ns/net").unwrap();
        let outside = [CLIENT, OTHER_CLIENT].map(|host| Host {
            name: None,
            netns: hub.clone(),
            addresses: host_addresses(host),
            node: None,
        });
        Self { all: pods.chain(nodes).chain(outside).collect(), cluster_ips }
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        route_to_pods("delete");
        _ = try_run!("kubectl delete pods,services -A -l batch=end --wait=false");
    }
}

/// The JSON of `podfence explain`, whatever its verdict.
pub fn explain(source: &str, target: SocketAddr) -> Value {
    let answer = try_run!("podfence explain {source} {} -p {} -o json", target.ip(), target.port());
    json(&answer.unwrap_or_else(|failure| failure.output))
}
