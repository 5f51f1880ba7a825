//! The controls of other modules' tests: the same steps leak once the chart turns the protections off.

use podfence_e2e::within;

use crate::{
    agent_downtime::{self, await_senders, kill_agents, restore_agents},
    node_addresses::send_to_unclaimed_addresses,
    revocation::{flowing_directions, new_connections, open_connections},
    sandboxes::{self, force_delete, kill_sandboxes},
    support::{
        await_eq,
        cluster::{Cluster, Install},
        datagrams::{Batch, DENIED, TWO_SECONDS, drain_receivers, receivers},
        nodes::metric,
        objects::set_policies,
    },
};

const UNPROTECTED: Install = Install::Chart("cniResultsDir=,newPods=open,revokeConnections=false");

#[test]
fn new_pods_leak() {
    let _cluster = Cluster::with(UNPROTECTED);
    let batch = Batch::new("leaky");
    batch.run(10, "denied", TWO_SECONDS, &receivers(DENIED));
    drain_receivers();
    batch.print_denied();
    // The policy holds once the address is in the API, so the leak is at the start.
    assert!((1..batch.sent.total()).contains(&batch.received.total()));
}

/// Waits until a batch has stopped leaking, and returns how much it has leaked.
fn settled_leaks(batch: &Batch) -> usize {
    within(20, || {
        let before = batch.received.count(DENIED);
        batch.await_more_sent(500);
        (batch.received.count(DENIED) == before).then_some(before).ok_or("the leak goes on")
    })
}

#[test]
fn a_new_sandbox_and_a_force_deleted_pod_leak() {
    let _cluster = Cluster::with(UNPROTECTED);
    let batch = sandboxes::start_senders("stale");
    let at_start = settled_leaks(&batch);
    kill_sandboxes(&batch);
    let renewed = settled_leaks(&batch);
    force_delete(&batch);
    let leaks = [renewed - at_start, batch.received.count(DENIED) - renewed];
    println!(
        "{} denied datagrams arrived from the new sandboxes, and {} from the force delete on",
        leaks[0], leaks[1]
    );
    assert!(!leaks.contains(&0));
}

#[test]
fn pods_leak_while_the_agents_are_away() {
    let _cluster = Cluster::with(UNPROTECTED);
    kill_agents();
    let batch = Batch::new("leakyaway");
    agent_downtime::start_senders(&batch, 1..=2);
    await_senders(&batch, 2);
    assert_eq!(batch.received.paths(DENIED).len(), 12);
    batch.delete();
    batch.print_denied();
    restore_agents();
}

#[test]
fn unclaimed_addresses_are_open() {
    let _cluster = Cluster::with(UNPROTECTED);
    assert_eq!(metric("podfence_closure_active"), [Some(0); 2]);
    let batch = send_to_unclaimed_addresses("leakyunclaimed");
    await_eq(20, || batch.received.total(), 4);
}

#[test]
fn connections_outlive_a_denial() {
    let _cluster = Cluster::with(UNPROTECTED);
    let _batch = open_connections("leakystream");
    set_policies("open", &["deny-ingress"]);
    await_eq(20, new_connections, ["dropped"; 8]);
    await_eq(5, flowing_directions, 16);
}
