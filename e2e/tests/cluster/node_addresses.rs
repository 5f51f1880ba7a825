//! Addresses in a node's pod range that are no pod's.

use std::net::{IpAddr, SocketAddr};

use podfence_e2e::within;

use crate::support::{
    await_eq,
    cluster::{CHART, Cluster},
    command::{background, words},
    datagrams::{ALLOWED, Batch, DENIED, TALK, TALK_LOGS, receiver_pods},
    nodes::{HUB, NODES, host_addresses, in_netns, metric, pod_range_addresses, with_port},
    probes::{fetch, server_addresses},
};

/// The tunnel's and the gateway's, which are flannel's .0 and .1.
fn own_addresses(node: u8) -> Vec<IpAddr> {
    [pod_range_addresses(node, 0), pod_range_addresses(node, 1)].concat()
}

/// Routes an address of each node's range to the outside host, and has the other node's pod send to it.
pub fn send_to_unclaimed_addresses(name: &'static str) -> Batch {
    let batch = Batch::new(name);
    for node in NODES {
        let unclaimed = pod_range_addresses(node, 254);
        for (address, hub) in unclaimed.iter().zip(host_addresses(HUB)) {
            run!("ip address replace {address} dev hub");
            run!("{} ip route replace {address} via {hub}", in_netns(node));
        }
        batch.send_from_receiver(3 - node, &with_port(unclaimed, DENIED));
    }
    batch
}

#[test]
fn unclaimed_addresses_are_denied_by_default() {
    let _cluster = Cluster::with(CHART);
    assert_eq!(metric("podfence_closure_active"), [Some(1); 2]);
    send_to_unclaimed_addresses("unclaimed").assert_no_leak();
}

#[test]
fn the_default_deny_spares_the_nodes_own_addresses() {
    let _cluster = Cluster::with(CHART);
    assert_eq!(metric("podfence_closure_active"), [Some(1); 2]);
    let _listeners = NODES.map(|node| {
        let listener = background(&format!("{} {TALK} listen {TALK_LOGS} {ALLOWED}", in_netns(node)));
        within(20, || try_run!("{} grep :{ALLOWED:X} /proc/net/udp6", in_netns(node)));
        listener
    });

    // From each pod to both nodes.
    let to_nodes = Batch::new("tonodes");
    for node in NODES {
        to_nodes.send_from_receiver(node, &with_port(NODES.into_iter().flat_map(own_addresses), ALLOWED));
    }
    await_eq(20, || to_nodes.received.total(), 16);

    // From each of those addresses to the server on its node, which has to answer.
    for node in NODES {
        for source in own_addresses(node) {
            let server =
                server_addresses(node).into_iter().find(|it| it.is_ipv4() == source.is_ipv4()).unwrap();
            let curl = format!("{} curl --interface {source}", in_netns(node));
            assert_eq!(fetch(&curl, SocketAddr::new(server, 8080)), "open", "from {source}");
        }
    }

    // From each node to the other's pod, which sees the tunnel's address.
    let from_nodes = Batch::new("node");
    for node in NODES {
        run!("{} {TALK} send {TALK_LOGS} node-{node} 1 {}", in_netns(node), words(receiver_pods(ALLOWED)));
    }
    await_eq(20, || from_nodes.received.total(), 8);
}
