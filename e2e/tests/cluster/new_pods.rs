//! Pods that send from their first instruction.

use crate::support::{
    cluster::{CHART, Cluster},
    datagrams::{Batch, DENIED, TWO_SECONDS, drain_receivers, receivers},
};

#[test]
fn pods_that_no_policy_selects_reach_every_receiver() {
    let _cluster = Cluster::with(CHART);
    let mut batch = Batch::new("unselected");
    batch.namespace = "open";
    batch.run(2, "none", TWO_SECONDS, &receivers(DENIED));
    drain_receivers();
    assert_eq!(batch.received.paths(DENIED).len(), 12);
    println!("{} of {} datagrams arrived", batch.received.total(), batch.sent.total());
}

#[test]
fn a_hundred_denied_pods_leak_nothing() {
    let _cluster = Cluster::with(CHART);
    let batch = Batch::new("denied");
    batch.run(100, "denied", TWO_SECONDS, &receivers(DENIED));
    batch.assert_no_leak();
}

#[test]
fn a_hundred_allowed_pods_lose_no_first_datagram() {
    let _cluster = Cluster::with(CHART);
    let batch = Batch::new("allowed");
    batch.run_once(100);
    batch.assert_allowed_arrived();
}
