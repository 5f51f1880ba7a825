//! What one tenant's policies and pods can cost the agent, and the other tenants.

use fixtures::{
    Pod,
    hostile::{admits, empty_rules, many_ports, small_sets},
    namespace, policy,
};
use netns::{Host, Service::Udp};
use podfence_e2e::{BRIDGED, Bed, ROUTED, Traffic, usage};
use policy::{MemoryLimit, NAMESPACE_NAME_LABEL};
use serde_json::{Value, json};

use crate::support::*;

const FAULTY: &str = "podfence_faulty_policies";
const LOADING: &str = "podfence_loading_namespaces";

fn faults(bed: &Bed) -> String {
    bed.agent(ROUTED).status()["faultyPolicies"].to_string()
}

/// A pod of each of two tenants and the outside host, with the control that they are open.
fn two_tenants(bed: &mut Bed, node: usize) -> [Host; 3] {
    let pod = bed.pod_with("a/pod", node, |pod| pod.labels(json!({"pod": "pod", "app": "tenant"}))).0;
    let hosts = [pod, bed.pod("b/pod", node), bed.outside.clone()];
    for port in [80, 81] {
        bed.expect(&probes(&[(&hosts[2], &hosts[0], Udp(port)), (&hosts[2], &hosts[1], Udp(port))]), &[]);
    }
    hosts
}

fn start_with_limit(bed: &mut Bed, mebibytes: usize) {
    bed.settings.memory_limit = MemoryLimit(mebibytes << 20);
    bed.extra_flags = vec![format!("--memory-limit={mebibytes}Mi")];
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_ready();
}

#[test]
fn all_namespaces_but_one_admits_neither_that_one_nor_a_pod_that_the_node_has_not_heard_of() {
    let mut bed = Bed::without_agents();
    let [server, friend, excluded] =
        [("a/server", BRIDGED), ("b/friend", ROUTED), ("x/pod", ROUTED)].map(|(id, node)| bed.pod(id, node));
    let (unknown, outside) = (bed.sandbox(ROUTED), bed.outside.clone());
    bed.start_agent(BRIDGED);
    let others =
        json!({"matchExpressions": [{"key": NAMESPACE_NAME_LABEL, "operator": "NotIn", "values": ["x"]}]});
    bed.enforce(
        &[ingress("a/server", json!([{"from": [{"namespaceSelector": others}]}]))],
        &probes(&[(&friend, &server, Udp(80))]),
        &probes(&[&excluded, &unknown, &outside].map(|from| (from, &server, Udp(80)))),
    );
}

#[test]
fn a_large_change_is_written_in_slices_with_no_gap_while_another_tenant_is_obeyed() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::without_agents();
        let [pod, other, outside] = two_tenants(&mut bed, node);
        bed.start_agent(node);
        bed.apply(&[admits("a/policy", vec![udp(80)]), admits("b/policy", vec![udp(80)])]);
        let traffic = Traffic::start(&[(&outside, &pod, 80)], &[(&outside, &pod, 81)], STEADY);
        let commits = bed.agent(node).metric("podfence_commits_total");

        bed.control
            .api
            .apply(&admits("a/policy", [vec![udp(80)], small_sets(600, 0), many_ports(4_000, 0)].concat()));
        bed.apply(&[admits("b/policy", vec![udp(81)])]);
        bed.expect(&probes(&[(&outside, &other, Udp(81))]), &probes(&[(&outside, &other, Udp(80))]));
        traffic.expect_clean("a large change");
        let agent = bed.agent(node);
        agent.await_metric(LOADING, 0.0);
        assert!(agent.metric("podfence_commits_total") > commits + 8.0);
        assert_eq!(agent.metric("podfence_commit_failures_total"), 0.0);
    }
}

#[test]
fn past_the_budget_the_largest_tenant_fails_closed_and_says_so() {
    let mut bed = Bed::without_agents();
    let [pod, other, outside] = two_tenants(&mut bed, ROUTED);
    start_with_limit(&mut bed, 32);
    let sized = |id: &str, ports: usize| admits(id, [vec![udp(80)], many_ports(ports, 0)].concat());
    let (to_large, to_small) = (probes(&[(&outside, &pod, Udp(80))]), probes(&[(&outside, &other, Udp(80))]));
    bed.apply(&[sized("a/large", 2_500)]);
    bed.expect(&to_large, &[]);

    bed.apply(&[sized("b/small", 1_500)]);
    bed.expect(&to_small, &to_large);
    bed.agent(ROUTED).await_metric("podfence_policies_past_budget", 1.0);
    assert!(faults(&bed).contains("a/large") && faults(&bed).contains("16 MiB"), "{}", faults(&bed));
    bed.agent(ROUTED).await_ready();

    bed.apply(&[sized("b/small", 5)]);
    bed.expect(&to_large, &[]);
    bed.agent(ROUTED).await_metric(FAULTY, 0.0);
}

#[test]
fn huge_policies_in_a_namespace_with_no_pod_take_little_memory_in_a_watch_or_a_list() {
    let mut bed = Bed::without_agents();
    let [_pod, other, outside] = two_tenants(&mut bed, ROUTED);
    start_with_limit(&mut bed, 512);
    for number in 0..3 {
        bed.control.api.apply(&admits(&format!("empty/policy{number}"), empty_rules(400_000, 0)));
    }
    bed.control.api.apply(&admits("b/policy", vec![udp(80)]));
    for _ in ["watch", "list"] {
        bed.agent(ROUTED).await_metric(FAULTY, 3.0);
        bed.await_verdicts(&probes(&[(&outside, &other, Udp(80))]), &probes(&[(&outside, &other, Udp(81))]));
        assert!(faults(&bed).contains("more than 300000 entries"));
        let peak = usage::mebibytes(bed.agent(ROUTED).process.id(), "VmHWM:").unwrap();
        assert!(peak < 75.0, "{peak} MiB");
        start_with_limit(&mut bed, 512);
    }
}

#[test]
fn policies_past_their_share_of_the_memory_fail_closed_in_the_namespace_that_has_the_most() {
    let mut bed = Bed::without_agents();
    let [pod, other, outside] = two_tenants(&mut bed, ROUTED);
    start_with_limit(&mut bed, 32);
    let unused = |id: &str, rules| {
        policy(id, json!({"podSelector": {"matchLabels": {"no": "pod"}}, "ingress": empty_rules(rules, 0)}))
    };
    let small = [admits("a/small", vec![udp(80)]), admits("b/small", vec![udp(80)])];
    small
        .iter()
        .chain(&[unused("a/largest", 30_000), unused("b/large", 20_000)])
        .for_each(|each| bed.control.api.apply(each));
    for _ in ["watch", "list"] {
        bed.agent(ROUTED).await_metric(FAULTY, 1.0);
        assert!(faults(&bed).contains("a/largest") && faults(&bed).contains("4 MiB"), "{}", faults(&bed));
        let on = |port| probes(&[(&outside, &pod, Udp(port)), (&outside, &other, Udp(port))]);
        bed.await_verdicts(&on(80), &on(81));
        start_with_limit(&mut bed, 32);
    }
}

#[test]
fn a_pod_with_too_many_labels_is_the_peer_of_no_rule_that_allows_and_of_each_that_could_deny() {
    let mut bed = Bed::without_agents();
    let [server, guarded] = ["a/server", "a/guarded"].map(|id| bed.pod(id, ROUTED));
    let labels = |count: usize| Value::from_iter((0..count).map(|index| (format!("k{index}"), "v")));
    let (client, object) = bed.pod_with("b/client", BRIDGED, |pod| pod.labels(labels(256)));
    bed.start_agent(ROUTED);
    let denies = acts("Deny", "from", json!({"pods": {"podSelector": {"matchLabels": {"bad": "true"}}}}), 80);
    let admission = ingress("a/server", json!([{"from": [{"namespaceSelector": {}}]}]));
    bed.apply(&[namespace("b", json!({})), admission, tiered("Admin", "admin", "guarded", &[denies])]);
    let paths = probes(&[(&client, &server, Udp(80)), (&client, &guarded, Udp(80))]);
    bed.expect(&paths, &[]);

    bed.control.api.apply(&Pod::labels(object, labels(257)).0);
    bed.await_verdicts(&[], &paths);
    bed.agent(ROUTED).process.await_log("more than 256 labels");
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_ready();
    bed.expect(&[], &paths);
}
