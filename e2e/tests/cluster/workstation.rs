//! The commands of a workstation, which has only a kubeconfig.

use std::{collections::BTreeSet, fs, thread, time::Instant};

use podfence_e2e::within;
use serde_json::{Value, json};

use crate::support::{
    await_eq,
    cluster::{CHART, Cluster, agent_pod},
    command::{background, count_lines, json, output, processes},
    nodes::{host_addresses, with_port},
    objects::{items, set_policies, text},
    probes::{Expect, NO_ERRORS, probe, server_pods, wrong_verdicts},
};

/// A field of each node's status, by the node's name.
fn status_of_all_nodes(field: &str) -> Value {
    let status = json(&run!("podfence status --all-nodes -o json"));
    items(&status["nodes"]).iter().map(|node| (text(&node["node"]), node["status"][field].clone())).collect()
}

#[test]
fn flows_shows_a_denied_connection_with_names_in_both_families() {
    let _cluster = Cluster::with(CHART);
    let relays = || processes(|line| line.contains("flows --relay")).len();
    let follower = background("podfence flows --follow --port 8099 -o json");
    await_eq(20, relays, 2);
    let began = Instant::now();
    let probing = thread::spawn(|| probe("stranger-1", &server_pods(8099)));
    within(20, || (follower.log().lines().count() >= 4).then_some(()).ok_or("fewer than four flows"));
    println!("all four were shown {} ms after the start of kubectl exec", began.elapsed().as_millis());
    assert_eq!(probing.join().unwrap(), ["dropped"; 4]);

    let mut destinations = BTreeSet::new();
    for flow in follower.log().lines().map(json) {
        let fields = ["/verdict", "/direction", "/source/namespace", "/source/pod", "/protocol", "/cause"];
        let values = fields.map(|field| text(flow.pointer(field).expect(field)));
        assert_eq!(values, ["denied", "ingress", "default", "stranger-1", "TCP", "isolated"]);
        assert_eq!(flow["policies"], json!(["default/servers-admit-friends"]));
        let family = if text(&flow["destination"]["address"]).contains(':') { 6 } else { 4 };
        destinations.insert(format!(
            "{} {} IPv{family}",
            text(&flow["node"]),
            text(&flow["destination"]["pod"])
        ));
    }
    assert_eq!(
        Vec::from_iter(destinations),
        ["node-1 server-1 IPv4", "node-1 server-1 IPv6", "node-2 server-2 IPv4", "node-2 server-2 IPv6"]
    );
    follower.terminate();
    await_eq(20, relays, 0);

    // Only the workstation knows another node's address.
    assert_eq!(probe("friend-1", &with_port([host_addresses(2)[0]], 8098)), ["dropped"]);
    let flows = run!("podfence flows --pod default/friend-1 --port 8098");
    assert_ne!(
        count_lines(&flows, &["node-1 denied egress ", " -> node node-2 ", " TCP/8098"]),
        0,
        "{flows}"
    );
}

#[test]
fn the_documented_steps_lead_from_audit_to_enforcement() {
    let _cluster = Cluster::with(CHART);
    let page = fs::read_to_string("docs/audit.md").unwrap();
    let mut blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let mut run_next_block = || output("bash -euo pipefail -c", &[blocks.next().unwrap()]).unwrap();
    let servers = server_pods(8080);
    set_policies("default", &[]);

    run_next_block();
    assert_eq!(probe("friend-1", &servers), ["open"; 4]);
    assert_eq!(probe("stranger-2", &servers), ["open"; 4]);
    let audited = ["default/servers-admit-friends"];
    assert_eq!(status_of_all_nodes("auditedPolicies"), json!({"node-1": audited, "node-2": audited}));
    let status = run!("podfence status --all-nodes");
    assert_eq!(count_lines(&status, &["default/servers-admit-friends is audited"]), 2, "{status}");

    let flows = run_next_block();
    let parts = ["audit ingress default/stranger-2 ", " TCP/8080: no rule of default/servers-admit-friends"];
    assert_eq!((count_lines(&flows, &parts), flows.lines().count()), (4, 4), "{flows}");

    run_next_block();
    // There is no second try.
    assert_eq!(probe("stranger-2", &servers), ["dropped"; 4]);
    assert_eq!(probe("friend-1", &servers), ["open"; 4]);
}

#[test]
fn after_wait_no_probe_sees_the_old_policy() {
    let _cluster = Cluster::with(CHART);
    for (policies, expect) in [(&[][..], Expect::Open), (&["friends"], Expect::Enforced)] {
        set_policies("default", policies);
        run!("podfence wait");
        assert_eq!(wrong_verdicts(expect, server_pods), NO_ERRORS);
    }
}

#[track_caller]
fn assert_wait_fails(flags: &str, reason: &str) {
    let failure = try_run!("podfence wait {flags}").unwrap_err();
    assert!(failure.code == Some(1) && failure.output.contains(reason), "{failure}");
}

#[test]
fn wait_fails_for_a_paused_node_and_for_one_with_no_agent() {
    let _cluster = Cluster::with(CHART);
    run!("kubectl -n podfence exec {} -- podfence pause --for 5m", agent_pod(2));
    assert_eq!(status_of_all_nodes("mode"), json!({"node-1": "enforcing", "node-2": "paused"}));
    assert_wait_fails("--timeout 4s", "node-2: PAUSED");
    run!("podfence wait --allow-audit");
    run!("kubectl -n podfence exec {} -- podfence resume", agent_pod(2));
    run!("podfence wait");
    assert_wait_fails("--timeout 2s --agent-namespace default", "node-1: it has no running agent");
    assert_wait_fails("--node-selector absent", "no node matches");
}
