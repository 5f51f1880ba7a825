//! Removals that run no cleanup.

use crate::{
    agent_downtime::start_senders,
    support::{
        await_eq,
        cluster::{Cluster, Install, agent_processes},
        datagrams::{Batch, DENIED},
        nodes::{NODES, in_netns, podfence_files, run_boot_unit},
        probes::{assert_enforced, assert_no_table_and_all_open},
    },
};

/// Deletes something of the plain manifests, and checks that each agent took it for an uninstall.
fn delete(cluster: &mut Cluster, what: &str) {
    cluster.forget_install();
    assert_eq!(podfence_files().matches("state.json").count(), 2);
    run!("kubectl delete {what} --timeout 120s");
    await_eq(60, agent_processes, []);
    assert!(!podfence_files().contains("state.json"));
    for node in NODES {
        assert!(run!("{} nft list set inet podfence lease", in_netns(node)).contains("expires"));
    }
}

/// As at the next start of kubelet.
fn assert_the_boot_unit_removes_the_rest() {
    NODES.into_iter().for_each(run_boot_unit);
    assert_eq!(podfence_files(), "");
    assert_no_table_and_all_open();
}

#[test]
fn deleting_the_daemon_set_with_no_hook_run_leaves_a_working_node() {
    let mut cluster = Cluster::with(Install::Manifests);
    assert_enforced();
    delete(&mut cluster, "-n podfence daemonset/podfence");
    let batch = Batch::new("lapsed");
    start_senders(&batch, 1..=2);
    await_eq(60, || batch.sent.senders(), 2);
    batch.await_more_sent(100);
    assert_eq!(batch.received.total(), 0);
    // Five minutes pass.
    for node in NODES {
        let elements = "{ ipv4 timeout 1s, ipv6 timeout 1s }";
        run!(
            "{} nft flush set inet podfence lease ; add element inet podfence lease {elements}",
            in_netns(node)
        );
    }
    batch.await_paths(60, DENIED, 12);
    batch.delete();
    assert_the_boot_unit_removes_the_rest();
}

#[test]
fn deleting_the_manifests_or_only_their_namespace_counts_as_an_uninstall() {
    for what in ["-f manifests/install.yaml", "namespace podfence"] {
        delete(&mut Cluster::with(Install::Manifests), what);
    }
    assert_the_boot_unit_removes_the_rest();
}
