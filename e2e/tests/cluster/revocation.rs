//! Open connections through ClusterIPs, on which both ends keep writing.

use std::{net::SocketAddr, thread, time::Duration};

use fixtures::parse;

use crate::support::{
    await_eq,
    cluster::{CHART, Cluster},
    command::{in_parallel, words},
    datagrams::{Batch, Log},
    nodes::{NODES, with_port},
    objects::{API, set_policies},
    probes::probe,
};

fn receiver_services() -> Vec<SocketAddr> {
    with_port(["10.96.2.1", "10.96.2.2", "fd00:96::201", "fd00:96::202"].map(parse), 71)
}

/// The outcomes of eight new connections.
pub fn new_connections() -> Vec<String> {
    in_parallel(NODES, |node| probe(&format!("stranger-{node}"), &receiver_services())).concat()
}

/// Opens eight: from a pod on each node to each receiver's Service in each family.
pub fn open_connections(name: &'static str) -> Batch {
    await_eq(30, new_connections, ["open"; 8]);
    let (batch, targets) = (Batch::new(name), words(receiver_services()));
    for node in NODES {
        API.create(&batch.pod(node, "allowed", &format!("talk stream /talk {name}-{node} {targets}")));
    }
    await_eq(60, flowing_directions, 16);
    batch
}

/// In how many directions of the connections something arrives within a second.
pub fn flowing_directions() -> usize {
    let log = Log::follow("streamed", "");
    thread::sleep(Duration::from_secs(1));
    log.all_paths().len()
}

/// The senders never connect again, so what flows afterwards is the old connections.
#[test]
fn connections_through_a_service_stop_when_denied_and_go_on_when_allowed() {
    let _cluster = Cluster::with(CHART);
    let batch = open_connections("stream");

    set_policies("open", &["deny-ingress"]);
    await_eq(20, flowing_directions, 0);
    assert_eq!(flowing_directions(), 0);
    set_policies("open", &[]);
    await_eq(60, flowing_directions, 16);

    batch.relabel("denied");
    await_eq(20, flowing_directions, 0);
    assert_eq!(flowing_directions(), 0);
    batch.relabel("allowed");
    await_eq(60, flowing_directions, 16);
}
