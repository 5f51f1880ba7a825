//! The off switch.

use compiler::Settings;
use netns::{Host, Service::Udp};
use podfence_e2e::{Agent, Bed, Connection, ControlPlane, ROUTED, Speaker, nft};
use serde_json::json;

use crate::support::*;

fn closed_pod() -> (Bed, Host, Host) {
    let mut bed = Bed::start();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&outside, &pod, Udp(81))]));
    (bed, pod, outside)
}

#[test]
fn a_pause_records_and_lets_through_outlasts_a_restart_and_a_flush_and_ends_with_resume() {
    let (mut bed, pod, outside) = closed_pod();
    let paths = probes(&[(&outside, &pod, Udp(81)), (&pod, &outside, Udp(81))]);
    assert!(bed.agent(ROUTED).run(&["pause", "--for", "30m"]).unwrap().contains("PAUSED until"));
    bed.expect(&paths, &[]);
    let mut connections = Connection::both(&outside, &pod, WEB);
    bed.agent(ROUTED).await_flow(&json!({"verdict": "audit", "port": 80, "policies": ["a/deny-all"]}));

    bed.restart_with(Settings::default());
    bed.expect(&paths, &[]);
    nft(&bed.node(ROUTED).netns, &["flush ruleset"], "");
    bed.agent(ROUTED).await_metric("podfence_repairs_total", 1.0);
    bed.expect(&paths, &[]);
    connections.iter_mut().for_each(Connection::expect_open);
    let agent = bed.agent(ROUTED);
    assert_eq!(["podfence_enforcing", "podfence_paused"].map(|name| agent.metric(name)), [0.0, 1.0]);
    assert_eq!(
        (&agent.status()["mode"], agent.metric("podfence_revoked_flows_total")),
        (&json!("paused"), 0.0)
    );

    assert!(agent.run(&["resume"]).unwrap().ends_with(": enforcing\n"));
    assert_eq!(agent.metric("podfence_enforcing"), 1.0);
    bed.expect(&[], &paths);
    bed.agent(ROUTED).await_revoked(connections.len());
    connections.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Client));
}

#[test]
fn a_pause_needs_no_api_server_and_ends_on_time_with_or_without_an_agent() {
    let (mut bed, pod, outside) = closed_pod();
    let (paths, netns) = (probes(&[(&outside, &pod, Udp(81))]), bed.node(ROUTED).netns);
    bed.agent(ROUTED).run(&["pause", "--for=2s"]).unwrap();
    bed.agent(ROUTED).process.await_log("the pause has ended");
    bed.expect(&[], &paths);

    bed.machines[ROUTED].agent = None;
    let nowhere = format!("--api-server=https://{}:1", ControlPlane::SERVER.ip());
    let lonely = Agent::start(&netns, [bed.agent_args(ROUTED), vec![nowhere]].concat());
    lonely.process.await_log("cannot read");
    podfence_e2e::eventually(|| lonely.run(&["pause", "--for=1h"]));
    bed.expect(&paths, &[]);
    lonely.run(&["pause", "--for=2s"]).unwrap();
    drop(lonely);
    bed.await_verdicts(&[], &paths);
}

#[test]
fn a_pause_that_another_program_sets_is_undone() {
    let (mut bed, pod, outside) = closed_pod();
    nft(&bed.node(ROUTED).netns, &["add element inet podfence paused { ipv4, ipv6 timeout 1h }"], "");
    bed.agent(ROUTED).await_metric("podfence_repairs_total", 1.0);
    bed.expect(&[], &probes(&[(&outside, &pod, Udp(81))]));
}
