//! Kinds of pod that the default deny for unclaimed addresses could break.

use std::fs;

use serde_json::json;

use crate::support::{
    Defer, await_eq,
    cluster::{CHART, Cluster},
    command::{count_lines, words},
    datagrams::{ALLOWED, Batch, FIVE_MINUTES, TALK_LOGS, TWO_SECONDS, both_ports, receiver_pods},
    nodes::{NODES, metric},
    objects::{API, get, items, pod, pods},
    probes::{probe_arguments, server_pods},
    state_dir,
};

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

/// Creates a Job that is never tried again.
fn create_job(name: &str, node: u8, role: &str, command: &str) {
    let pod = pod("default", name, node, role, command);
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    let spec = json!({"backoffLimit": 0, "template": template});
    API.request(
        "POST",
        JOBS,
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": pod["metadata"], "spec": spec}),
    );
}

/// The servers admit friends by label, so another node's has to learn the Job's address first.
#[test]
fn an_allowed_job_connects_at_its_first_try() {
    let _cluster = Cluster::with(CHART);
    let servers = server_pods(8080);
    for node in NODES {
        for (index, server) in servers.iter().enumerate() {
            let command = format!("nc -w 30 {} 8080 -e true", server.ip());
            create_job(&format!("job-{node}-{index}"), node, "friend", &command);
        }
        create_job(
            &format!("job-stranger-{node}"),
            node,
            "stranger",
            &format!("probe {}", probe_arguments(&servers)),
        );
    }
    await_eq(
        60,
        || items(&get(JOBS)["items"]).iter().filter(|job| job["status"]["succeeded"] == 1).count(),
        10,
    );
    let log = run!("kubectl logs -l batch=job,role=stranger");
    assert_eq!(count_lines(&log, &[" dropped"]), 8, "{log}");
}

/// Starts a pod a node whose hook waits until it has reached both receivers in both families.
fn start_with_hook(name: &'static str, role: &str) -> Batch {
    let addresses = words(receiver_pods(ALLOWED).iter().map(|target| target.ip()));
    let script = format!(
        r#"echo {name} >>/talk/hooks
        for address in {addresses}; do
          timeout 120 sh -c "until nc -w 1 $address {ALLOWED} -e true; do sleep 0.1; done" || exit
        done"#
    );
    let batch = Batch::new(name);
    for node in NODES {
        let mut pod = batch.pod(node, role, "sleep 300");
        pod["spec"]["containers"][0]["lifecycle"] =
            json!({"postStart": {"exec": {"command": ["sh", "-c", script]}}});
        API.create(&pod);
    }
    batch
}

#[test]
fn a_post_start_hook_connects_while_another_pod_is_stuck() {
    let _cluster = Cluster::with(CHART);
    let stuck = start_with_hook("stuck", "denied");
    await_eq(60, || fs::read_to_string(format!("{TALK_LOGS}/hooks")).unwrap_or_default(), "stuck\nstuck\n");
    let hooked = start_with_hook("hooked", "allowed");
    hooked.await_ready(2);
    // kubelet reports no address while a hook runs.
    let pods = pods("restricted", "batch=stuck");
    let states = pods.iter().map(|pod| (pod["status"]["phase"].as_str(), pod["status"]["podIP"].as_str()));
    assert_eq!(Vec::from_iter(states), [(Some("Pending"), None); 2]);
    // Only the policy held them.
    stuck.relabel("allowed");
    stuck.await_ready(2);
}

#[test]
fn a_static_pod_gets_its_own_policies() {
    let _cluster = Cluster::with(CHART);
    let batch = Batch::new("static");
    let manifest = |node| state_dir().join(format!("node-{node}-static/static.json"));
    let remove_manifests = Defer(|| _ = NODES.map(|node| fs::remove_file(manifest(node))));
    for node in NODES {
        // kubelet must not see half a file.
        let draft = state_dir().join("static.json");
        fs::write(&draft, batch.sender(node, "allowed", FIVE_MINUTES, &both_ports()).to_string()).unwrap();
        fs::rename(draft, manifest(node)).unwrap();
    }
    batch.await_paths(60, ALLOWED, 12);
    batch.await_more_sent(24 * TWO_SECONDS);
    await_eq(20, || metric("podfence_unknown_sandboxes"), [Some(0); 2]);
    assert_eq!(metric("podfence_pods_without_record"), [Some(0); 2]);
    assert_eq!(batch.running_senders(), 2);
    drop(remove_manifests);
    await_eq(60, || batch.running_senders(), 0);
    batch.assert_no_leak();
}
