//! Other programs change the table while the agent runs.

use std::os::fd::OwnedFd;

use compiler::Settings;
use fixtures::hostile::{admits, small_sets};
use nix::sys::signal::Signal;
use podfence_e2e::{Agent, Bed, ROUTED, eventually};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use serde_json::json;
use socket2::{SockFilter, SockRef};

use crate::support::*;

const REPAIRS: &str = "podfence_repairs_total";
const READ_BACKS: &str = "podfence_read_backs_total";

#[test]
fn a_flush_or_any_edit_is_repaired_counted_and_logged_with_its_writer() {
    let mut bed = Bed::start();
    let (node, pod, outside) = (bed.node(ROUTED), bed.pod("a/pod", ROUTED), bed.outside.clone());
    let _peer = bed.pod("a/peer", ROUTED);
    let denied = [probes(&[(&outside, &pod, WEB)])[0].clone()];
    bed.enforce(&[ingress("a/pod", json!([{"from": [named("peer")]}]))], &[], &denied);
    let peers = bed.machines[ROUTED]
        .table()
        .unwrap()
        .sets
        .into_keys()
        .find(|name| name.starts_with("peers4"))
        .unwrap();

    let edits = [
        "flush ruleset",
        "flush table inet podfence",
        &format!("add element inet podfence {peers} {{ 192.168.50.100 }}"),
        "delete element inet podfence ingress_pods4 { 10.244.2.2 }; add element inet podfence ingress_pods4 { 10.244.2.2 : accept }",
        "insert rule inet podfence forward_ingress counter accept",
        "delete chain inet podfence forward_ingress",
        "add table inet podfence { flags dormant; }",
        &format!("add element inet podfence {peers} {{ * }}"),
    ];
    for (done, edit) in edits.into_iter().enumerate() {
        // The control: while the agent cannot act, the edit opens the path.
        bed.agent(ROUTED).process.signal(Signal::SIGSTOP);
        load(&node, edit);
        bed.expect(&denied, &[]);
        bed.agent(ROUTED).process.signal(Signal::SIGCONT);
        bed.agent(ROUTED).await_metric(REPAIRS, done as f64 + 1.0);
        bed.expect(&[], &denied);
        bed.sync();
    }
    eventually(|| {
        let log = bed.agent(ROUTED).process.log();
        let named = log.matches(r#"another program has changed the table program="nft""#).count();
        (named == edits.len()).then_some(()).ok_or(log)
    });
}

#[test]
fn a_change_that_meets_a_flushed_table_is_still_enforced() {
    let mut bed = Bed::start();
    let (node, pod, outside) = (bed.node(ROUTED), bed.pod("a/pod", ROUTED), bed.outside.clone());
    let denied = probes(&[(&outside, &pod, WEB)]);
    bed.enforce(&[], &denied, &[]);
    deafen(bed.agent(ROUTED));
    load(&node, "flush ruleset");
    bed.apply(&[deny_all("a")]);
    bed.expect(&[], &denied);
    bed.agent(ROUTED).await_metric(REPAIRS, 1.0);
    assert_eq!(bed.agent(ROUTED).metric("podfence_commit_failures_total"), 1.0);
}

#[test]
fn commits_to_other_tables_and_its_own_cost_no_read_back() {
    let mut bed = Bed::start();
    let (node, _pod) = (bed.node(ROUTED), bed.pod("a/pod", ROUTED));
    bed.apply(&[deny_all("a")]);
    let before = bed.agent(ROUTED).metric(READ_BACKS);
    for number in 0..50 {
        for table in ["ip podfence", "inet podfence2", "inet kube-proxy"] {
            load(&node, &format!("table {table} {{ chain c{number} {{ accept; }}; }}"));
        }
    }
    bed.delete(&deny_all("a"));
    // Events come in order, so the others have been heard once this one has.
    load(&node, "add table inet other; add chain inet podfence extra; add table inet last");
    bed.agent(ROUTED).await_metric(REPAIRS, 1.0);
    assert_eq!(bed.agent(ROUTED).metric(READ_BACKS), before + 1.0);
}

#[test]
fn an_edit_that_is_lost_among_too_many_events_is_repaired() {
    let mut bed = Bed::start();
    let (node, _pod) = (bed.node(ROUTED), bed.pod("a/pod", ROUTED));
    bed.apply(&[deny_all("a")]);
    bed.agent(ROUTED).process.signal(Signal::SIGSTOP);
    load(&node, "table inet busy { set many { type mark; }; }");
    for part in 0..40 {
        let elements =
            Vec::from_iter((part * 5000..(part + 1) * 5000).map(|number| number.to_string())).join(",");
        load(&node, &format!("add element inet busy many {{ {elements} }}"));
    }
    load(&node, "flush chain inet podfence ingress");
    bed.agent(ROUTED).process.signal(Signal::SIGCONT);
    bed.sync();
    bed.agent(ROUTED).await_metric(REPAIRS, 1.0);
    assert!(!bed.agent(ROUTED).process.log().contains("another program"), "the events did not overflow");
}

#[test]
fn the_periodic_read_back_finds_an_edit_that_no_event_showed() {
    let mut bed = Bed::without_agents();
    bed.extra_flags = vec!["--read-back-period=1".into()];
    bed.restart_with(Settings::default());
    let (node, _pod) = (bed.node(ROUTED), bed.pod("a/pod", ROUTED));
    bed.apply(&[deny_all("a")]);
    let agent = bed.agent(ROUTED);
    let commits = agent.metric("podfence_commits_total");
    agent.await_at_least(READ_BACKS, agent.metric(READ_BACKS) + 2.0);
    assert_eq!([agent.metric("podfence_commits_total"), agent.metric(REPAIRS)], [commits, 0.0]);

    deafen(agent);
    load(&node, "flush chain inet podfence ingress");
    bed.sync();
    agent.await_metric(REPAIRS, 1.0);
    assert!(!agent.process.log().contains("another program"));
}

#[test]
fn a_large_table_is_read_back_in_slices_which_find_each_kind_of_edit() {
    let mut bed = Bed::without_agents();
    bed.extra_flags = vec!["--read-back-period=1".into()];
    let (node, _pod) =
        (bed.node(ROUTED), bed.pod_with("a/pod", ROUTED, |pod| pod.labels(json!({"app": "tenant"}))));
    bed.start_agent(ROUTED);
    bed.apply(&[admits("a/policy", small_sets(1_900, 0))]);
    let agent = bed.agent(ROUTED);
    deafen(agent);
    let edits = [
        "add chain inet podfence other",
        "flush set inet podfence ingress_isolated4",
        "flush chain inet podfence ingress",
    ];
    for (edit, repairs) in edits.into_iter().zip(1..) {
        load(&node, edit);
        agent.await_metric(REPAIRS, repairs.into());
    }
    bed.sync();
}

/// Makes the agent's one filtered socket, which hears the nftables events, drop them all.
fn deafen(agent: &Agent) {
    let process =
        pidfd_open(Pid::from_raw(agent.process.id().cast_signed()).unwrap(), PidfdFlags::empty()).unwrap();
    let descriptors =
        (0..64).filter_map(|number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok());
    let filtered = |descriptor: &OwnedFd| SockRef::from(descriptor).detach_filter().is_ok();
    let [monitor] = &Vec::from_iter(descriptors.filter(filtered))[..] else {
        panic!("no single filtered socket")
    };
    let return_nothing = SockFilter::new(6, 0, 0, 0);
    SockRef::from(monitor).attach_filter(&[return_nothing]).unwrap();
}
