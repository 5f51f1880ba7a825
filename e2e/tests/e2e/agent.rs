//! The agent as a process: readiness, metrics and restarts.

use compiler::{Settings, TABLE};
use fixtures::{NODES, Pod};
use podfence_e2e::{Agent, Api, BRIDGED, Bed, ROUTED};
use serde_json::{Value, json};

use crate::support::*;

const COMMITS: &str = "podfence_commits_total";

#[test]
fn an_irrelevant_update_is_counted_and_costs_no_engine_work_and_no_commit() {
    let mut bed = Bed::start();
    let (_server, server) = bed.pod_with("a/server", BRIDGED, |pod| pod);
    let (_client, client) = bed.pod_with("a/client", ROUTED, |pod| pod);
    let admits = ingress("a/server", json!([{"from": [named("client")]}]));
    bed.apply(std::slice::from_ref(&admits));
    let (agent, api) = (bed.agent(BRIDGED), &bed.control.api);
    agent.await_metric(r#"podfence_model_objects{kind="NetworkPolicy"}"#, 1.0);
    let work = || {
        [COMMITS, "podfence_selector_evaluations_total", "podfence_element_changes_total"]
            .map(|name| agent.metric(name))
    };
    let filtered = |kind: &str| format!(r#"podfence_events_filtered_total{{kind="{kind}"}}"#);
    let before = work();

    let note = json!({"metadata": {"annotations": {"note": "changed"}}});
    let restarted = json!({"status": {
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}],
        "containerStatuses": [{"name": "main", "image": "none", "imageID": "", "ready": false, "restartCount": 7}],
    }});
    for (object, part, patch) in [
        (&server.0, "", &note),
        (&client.0, "/status", &restarted),
        (&admits, "", &note),
        (&fixtures::namespace("a", json!({})), "", &note),
        (&fixtures::node(BRIDGED), "", &note),
    ] {
        let series = filtered(object["kind"].as_str().unwrap());
        let count = agent.metric(&series);
        api.request("PATCH", &(Api::path(object) + part), patch);
        agent.await_metric(&series, count + 1.0);
    }
    assert_eq!(work(), before);

    // A relevant one takes the client's two addresses out of their sets, in one commit.
    api.request(
        "PATCH",
        &format!("{}/status", Api::path(&client.0)),
        &json!({"status": {"phase": "Succeeded"}}),
    );
    agent.await_metric("podfence_element_changes_total", before[2] + 2.0);
    assert_eq!(agent.metric(COMMITS), before[0] + 1.0);
}

#[test]
fn the_metrics_describe_the_model_and_are_all_in_the_docs() {
    let mut bed = Bed::start();
    let _pods = [bed.pod("a/here", BRIDGED), bed.pod("a/there", ROUTED)];
    bed.apply(&[deny_all("a")]);
    let agent = bed.agent(BRIDGED);
    agent.await_metric(r#"podfence_model_objects{kind="Pod"}"#, 2.0);
    agent.await_metric("podfence_local_pods", 1.0);
    agent.await_metric("podfence_ready", 1.0);
    agent.await_metric(
        r#"podfence_table_objects{kind="chain"}"#,
        [TABLE, TABLE.in_bridge()]
            .map(|table| bed.machines[BRIDGED].read(table).unwrap().chains.len() as f64)
            .iter()
            .sum(),
    );
    for series in [
        "podfence_event_to_commit_seconds_count",
        "process_resident_memory_bytes",
        r#"podfence_api_silence_seconds{kind="Pod"}"#,
    ] {
        assert!(agent.metric(series) > 0.0, "{series}");
    }
    let metrics = agent.metrics();
    let names = Vec::from_iter(
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE podfence_")?.split(' ').next()),
    );
    assert!(names.contains(&"ready"), "{metrics}");
    for name in names {
        assert!(
            include_str!("../../../docs/operations.md").contains(&format!("`podfence_{name}`")),
            "{name}"
        );
    }
}

#[test]
fn the_table_stays_on_exit_and_the_next_agent_adopts_it_without_a_commit() {
    let mut bed = Bed::start();
    let (server, client) = (
        bed.pod_with("a/server", BRIDGED, |pod| pod.port("http", "TCP", 81)).0,
        bed.pod("a/client", BRIDGED),
    );
    let rules =
        json!([{"from": [named("client"), {"ipBlock": {"cidr": "::/0"}}], "ports": [{"port": "http"}]}]);
    let denied = probes(&[(&client, &server, WEB)]);
    bed.enforce(&[ingress("a/server", rules)], &[], &denied);

    assert!(bed.machines[BRIDGED].agent.take().unwrap().process.terminate().success());
    bed.expect(&[], &denied);
    bed.restart_with(Settings::default());
    assert_eq!(bed.agent(BRIDGED).metric(COMMITS), 0.0);
}

#[test]
fn a_second_agent_waits_for_the_lock_and_then_takes_over() {
    let mut bed = Bed::start();
    let (node, pod, outside) = (bed.node(ROUTED), bed.pod("a/pod", ROUTED), bed.outside.clone());
    let pings = probes(&[(&outside, &pod, netns::Service::Ping)]);
    bed.enforce(&[deny_all("a")], &[], &pings);

    bed.settings.allow_ping = true;
    let second = Agent::start(&node.netns, bed.agent_args(ROUTED));
    second.process.await_log("another agent holds the lock");
    bed.expect(&[], &pings);
    bed.machines[ROUTED].agent = Some(second);
    bed.agent(ROUTED).await_ready();
    bed.expect(&pings, &[]);
}

#[test]
fn an_agent_that_cannot_enforce_is_not_ready_says_why_and_leaves_the_table() {
    let mut bed = Bed::start();
    let (node, _pod) = (bed.node(ROUTED), bed.pod("a/pod", ROUTED));
    bed.apply(&[deny_all("a")]);
    bed.machines[ROUTED].agent = None;
    let table = bed.machines[ROUTED].table();
    let args = |user: &str, name: &str| {
        [format!("--kubeconfig={}", bed.kubeconfig(user).display()), format!("--node-name={name}")]
    };
    for (capabilities, args, reason) in [
        ("-all", args("podfence", NODES[ROUTED]), "NET_ADMIN"),
        (
            "-all,+net_admin",
            args("nobody", NODES[ROUTED]),
            "waiting for a complete Pod list: pods is forbidden",
        ),
        ("-all,+net_admin", args("lister", NODES[ROUTED]), "waiting for the Pod watch: pods is forbidden"),
        ("-all,+net_admin", args("expired", NODES[ROUTED]), "HTTP 401"),
        ("-all,+net_admin", args("podfence", "misspelt"), r#"no Node "misspelt""#),
    ] {
        let agent = Agent::start_with(capabilities, &node.netns, args);
        agent.await_unready(reason);
        assert_eq!(agent.metric("podfence_ready"), 0.0);
        assert_eq!(bed.machines[ROUTED].table(), table);
    }
}

#[test]
fn a_list_of_several_pages_is_read_whole() {
    let mut bed = Bed::without_agents();
    for index in 0..260_u32 {
        let address = std::net::Ipv4Addr::from_bits(0x0b00_0000 + index);
        bed.control.api.apply(&Pod::new(&format!("a/pod{index}"), ROUTED, 0).addresses(&[address.into()]).0);
    }
    bed.restart_with(Settings::default());
    assert_eq!(bed.agent(BRIDGED).metric(r#"podfence_model_objects{kind="Pod"}"#), 260.0);
}

#[test]
fn logs_can_be_json_and_port_0_turns_a_listener_off() {
    let bed = Bed::without_agents();
    let flags = ["--log-format=json", "--health-port=0", "--metrics-port=9100"].map(String::from);
    let agent = Agent::start(&bed.node(ROUTED).netns, [&bed.agent_args(ROUTED)[..], &flags].concat());
    agent.process.await_log(r#""message":"ready""#);
    for line in agent.process.log().lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["level"].is_string());
    }
    assert_eq!(agent.get(9100, "/metrics").unwrap().0, 200);
    assert!(agent.get(20244, "/healthz").is_err() && agent.get(20245, "/metrics").is_err());
}
