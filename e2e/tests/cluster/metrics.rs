//! The metrics, as Prometheus sees them.

use std::fs;

use crate::support::{
    await_eq,
    cluster::{Cluster, Install},
    command::output,
    nodes::{NODES, scrape},
    prometheus::Prometheus,
};

#[test]
fn prometheus_scrapes_each_agent() {
    let _cluster = Cluster::with(Install::Manifests);
    let prometheus = Prometheus::start("prometheus");
    assert_eq!(prometheus.query("podfence_ready"), ["node-1=1", "node-2=1"]);
    // An earlier test's pods may still be terminating.
    await_eq(30, || prometheus.query("podfence_local_pods"), ["node-1=4", "node-2=4"]);
}

#[test]
fn promtool_finds_no_fault_in_the_metrics() {
    let _cluster = Cluster::with(Install::Manifests);
    for node in NODES {
        let metrics = scrape(node).unwrap();
        assert!(metrics.lines().any(|line| line == "podfence_ready 1"), "{metrics}");
        fs::write("target/cluster/state/metrics", metrics).unwrap();
        output("sh -c", &["promtool check metrics <target/cluster/state/metrics"]).unwrap();
    }
}
