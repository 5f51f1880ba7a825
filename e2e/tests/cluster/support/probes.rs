//! TCP connections to the servers. The outcome of each is `open`, `dropped`, which means a timeout,
//! or a description of another failure.

use std::net::{IpAddr, SocketAddr};

use fixtures::parse;

use super::{
    await_eq,
    command::{in_parallel, words},
    nodes::{NODES, host_addresses, nodes_with_table, with_port},
    objects::pod_addresses,
};

pub const CLIENT_PODS: [&str; 4] = ["friend-1", "friend-2", "stranger-1", "stranger-2"];
pub const NO_ERRORS: [&str; 0] = [];

/// Gives a port of both servers in both families, from the port that their pods listen on.
pub type Targets = fn(u16) -> Vec<SocketAddr>;

pub fn server_addresses(node: u8) -> [IpAddr; 2] {
    pod_addresses("default", &format!("server-{node}"))
}

pub fn server_pods(port: u16) -> Vec<SocketAddr> {
    with_port(NODES.into_iter().flat_map(server_addresses), port)
}

pub fn server_cluster_ips(port: u16) -> Vec<SocketAddr> {
    with_port(["10.96.1.1", "10.96.1.2", "fd00:96::101", "fd00:96::102"].map(parse), port - 8000)
}

/// The arguments of the pods' scripts `probe` and `traffic`.
pub fn probe_arguments(targets: &[SocketAddr]) -> String {
    words(targets.iter().map(|target| format!("{}/{}", target.ip(), target.port())))
}

/// Connects from a pod in `default` to all targets at once, and returns the outcomes in their order.
pub fn probe(pod: &str, targets: &[SocketAddr]) -> Vec<String> {
    let arguments = probe_arguments(targets);
    let output = run!("kubectl exec {pod} -- probe {arguments}");
    let outcome = |target| output.lines().find_map(|line| line.strip_prefix(&format!("{target} ")));
    arguments.split(' ').map(|target| outcome(target).expect(&output).into()).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    Open,
    /// As `friends.yaml` says.
    Enforced,
}

/// Probes both ports of both servers from the four clients, and describes each unexpected outcome.
pub fn wrong_verdicts(expect: Expect, targets: Targets) -> Vec<String> {
    let targets = [targets(8080), targets(8081)];
    let outcomes = in_parallel(CLIENT_PODS, |client| probe(client, &targets.concat()));
    let mut wrong = Vec::new();
    for (client, outcomes) in CLIENT_PODS.iter().zip(outcomes) {
        assert_eq!(outcomes.len(), 8);
        for (target, outcome) in targets.concat().iter().zip(outcomes) {
            let allowed =
                expect == Expect::Open || client.starts_with("friend") && targets[0].contains(target);
            if outcome != if allowed { "open" } else { "dropped" } {
                wrong.push(format!("{client} -> {target}: {outcome}"));
            }
        }
    }
    wrong
}

#[track_caller]
pub fn assert_enforced() {
    assert_eq!(nodes_with_table(), NODES);
    await_eq(20, || wrong_verdicts(Expect::Enforced, server_pods), NO_ERRORS);
}

#[track_caller]
pub fn assert_no_table_and_all_open() {
    assert_eq!(nodes_with_table(), [0; 0]);
    await_eq(20, || wrong_verdicts(Expect::Open, server_pods), NO_ERRORS);
}

/// Gets a server's page. `curl` is a command line that ends in that program or its options.
pub fn fetch(curl: &str, server: SocketAddr) -> String {
    match try_run!("{curl} --silent --fail --connect-timeout 2 --max-time 10 http://{server}/ready") {
        Ok(_) => "open".into(),
        Err(failure) if failure.code == Some(28) => "dropped".into(),
        Err(failure) => failure.to_string(),
    }
}

/// The port on each node that leads to its own server.
pub type NodePorts = [u16; 2];
pub const MASQUERADED_NODE_PORT: NodePorts = [30001, 30002];
pub const LOCAL_NODE_PORT: NodePorts = [30011, 30012];
pub const HOST_PORT: NodePorts = [18080, 18080];

/// Connects from a host outside the cluster to both nodes in both families, and describes each outcome
/// but the expected one.
pub fn wrong_from_outside(client: u8, ports: &[NodePorts], expected: &str) -> Vec<String> {
    let nodes = ports.iter().flat_map(|ports| NODES.into_iter().zip(*ports));
    let paths = nodes.flat_map(|(node, port)| with_port(host_addresses(node), port));
    let outcomes = in_parallel(paths, |target| {
        let source = host_addresses(client)[usize::from(target.is_ipv6())];
        let outcome = fetch(&format!("curl --interface {source}"), target);
        (outcome != expected).then(|| format!("{source} -> {target}: {outcome}"))
    });
    outcomes.into_iter().flatten().collect()
}
