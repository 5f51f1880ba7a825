//! The runtime's folder of CNI results, which tells a new pod's addresses before the API does.

use crate::support::{
    Defer, await_eq,
    cluster::{CHART, Cluster, Install},
    command::count_lines,
    datagrams::{ALLOWED, Batch},
    nodes::{NODES, in_mounts, metric},
};

const WITHOUT_RESULTS: Install = Install::Chart("cniResultsDir=");
const RESULTS: &str = "/var/lib/cni/results";

#[test]
fn first_datagrams_are_lost_without_them_but_nothing_leaks() {
    let _cluster = Cluster::with(WITHOUT_RESULTS);
    let batch = Batch::new("noresults");
    batch.run_once(10);
    batch.print_allowed();
    assert!(batch.received.count(ALLOWED) < batch.sent.count(ALLOWED));
}

/// As on a node that has run no pod. The four older pods lose their results, which the agents report.
#[test]
fn they_are_read_from_a_folder_that_kubelet_made() {
    let mut cluster = Cluster::with(WITHOUT_RESULTS);
    let nodes = NODES.map(in_mounts);
    for node in &nodes {
        await_eq(60, || count_lines(&run!("{node} ls {RESULTS}"), &["-eth0"]), 4);
    }
    let _restore = Defer(|| {
        for node in &nodes {
            _ = try_run!("{node} find {RESULTS}.old -type f -exec mv -t {RESULTS} {{}} +");
        }
    });
    for node in &nodes {
        run!("{node} mv {RESULTS} {RESULTS}.old");
    }
    cluster.install(CHART);
    for node in &nodes {
        // The runtime would make it with mode 700.
        assert_eq!(run!("{node} stat -c %a {RESULTS}"), "755\n");
    }
    let batch = Batch::new("fresh");
    batch.run_once(2);
    batch.assert_allowed_arrived();
    await_eq(30, || metric("podfence_pods_without_record"), [Some(4); 2]);
}
