//! Sandboxes that the API describes wrongly: one that outlives its pod, and one that is made anew.

use crate::support::{
    await_eq,
    cluster::{CHART, Cluster, agent_pod},
    datagrams::{ALLOWED, Batch, DENIED, FIVE_MINUTES, TWO_SECONDS, both_ports},
    nodes::{NODES, in_mounts},
    objects::{API, get, text},
};

/// Starts a pod a node that sends to both ports until it is stopped, and waits until the agents know both.
pub fn start_senders(name: &'static str) -> Batch {
    let batch = Batch::new(name);
    for node in NODES {
        let mut pod = batch.sender(node, "allowed", FIVE_MINUTES, &both_ports());
        pod["spec"]["restartPolicy"] = "Always".into();
        API.create(&pod);
    }
    batch.await_ready(2);
    batch.await_paths(20, ALLOWED, 12);
    batch
}

pub fn force_delete(batch: &Batch) {
    assert_eq!(batch.running_senders(), 2);
    run!("kubectl -n restricted delete pods -l batch={} --force --grace-period 0 --wait=false", batch.name);
    let before = batch.sent.count(DENIED);
    await_eq(60, || batch.running_senders(), 0);
    let sent = batch.sent.count(DENIED) - before;
    assert_ne!(sent, 0);
    println!("{sent} denied datagrams were sent after the pods had left the API");
}

/// Kills the process that holds each sandbox, whereupon kubelet makes a new one with new addresses.
pub fn kill_sandboxes(batch: &Batch) {
    for node in NODES {
        let pod = get(&format!("/api/v1/namespaces/restricted/pods/{}-{node}", batch.name));
        let (ctr, uid) = (in_mounts(node) + " ctr -n k8s.io", text(&pod["metadata"]["uid"]));
        let filter =
            format!(r#"labels."io.kubernetes.pod.uid"=={uid},labels."io.cri-containerd.kind"==sandbox"#);
        let sandbox = run!("{ctr} containers list --quiet {filter}");
        run!("{ctr} tasks kill --signal SIGKILL {sandbox}");
    }
    // Twelve paths from the old addresses, and twelve from the new.
    batch.await_paths(90, ALLOWED, 24);
}

#[test]
fn a_force_deleted_pod_leaks_nothing_and_is_not_warned_of() {
    let _cluster = Cluster::with(CHART);
    let batch = start_senders("forced");
    force_delete(&batch);
    batch.assert_no_leak();
    for agent in NODES.map(agent_pod) {
        let log = run!("kubectl -n podfence logs {agent}");
        assert!(
            !log.lines().any(|line| line.contains("WARN") && line.contains("restricted/forced-")),
            "{log}"
        );
    }
}

#[test]
fn a_new_sandbox_leaks_nothing_and_gets_what_is_allowed() {
    let _cluster = Cluster::with(CHART);
    let batch = start_senders("renewed");
    kill_sandboxes(&batch);
    batch.await_more_sent(24 * TWO_SECONDS);
    batch.delete();
    batch.assert_no_leak();
}
