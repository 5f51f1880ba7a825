//! Pods that start while no agent runs.

use std::{fs, ops::RangeInclusive};

use nix::sys::signal::{Signal, kill};
use podfence_e2e::within;
use serde_json::{Value, json};

use crate::support::{
    await_eq,
    cluster::{CHART, Cluster, agent_processes, await_rollout},
    datagrams::{ALLOWED, Batch, DENIED, FIVE_MINUTES, outside, receivers},
    nodes::{NODES, delete_tables, in_netns, run_boot_unit},
    objects::{API, pods},
};

fn require_node_label(value: Value) {
    let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"absent": value}}}}});
    API.request("PATCH", "/apis/apps/v1/namespaces/podfence/daemonsets/podfence", &patch);
}

/// The agents are frozen first, so that they see no SIGTERM while their pods are taken from kubelet,
/// which would start them again.
pub fn kill_agents() {
    let agent_pods = || pods("podfence", "app.kubernetes.io/component=agent");
    let agents = agent_processes();
    assert_eq!(agents.len(), 2);
    agents.iter().for_each(|&agent| kill(agent, Signal::SIGSTOP).unwrap());
    require_node_label("true".into());
    await_eq(
        30,
        || agent_pods().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count(),
        0,
    );
    agents.iter().for_each(|&agent| kill(agent, Signal::SIGKILL).unwrap());
    await_eq(60, || agent_pods().len(), 0);
    assert_eq!(agent_processes(), []);
}

pub fn restore_agents() {
    require_node_label(Value::Null);
    await_rollout();
}

pub fn start_senders(batch: &Batch, numbers: RangeInclusive<u8>) {
    batch.start(numbers, "allowed", FIVE_MINUTES, &[receivers(DENIED), outside(ALLOWED)].concat());
}

/// Waits until the API has had their addresses for a second, with no agent there.
pub fn await_senders(batch: &Batch, pods: usize) {
    batch.await_ready(pods);
    await_eq(20, || batch.sent.senders(), pods);
    batch.await_more_sent(400 * pods);
    assert_eq!(agent_processes(), []);
}

#[test]
fn pods_leak_nothing_while_the_agents_are_killed_and_away() {
    let _cluster = Cluster::with(CHART);
    let batch = Batch::new("away");
    start_senders(&batch, 1..=6);
    within(60, || (batch.sent.total() > 0).then_some(()).ok_or("no pod sends"));
    start_senders(&batch, 7..=12);
    kill_agents();
    start_senders(&batch, 13..=20);
    await_senders(&batch, 20);
    restore_agents();
    batch.await_paths(30, ALLOWED, 40);
    batch.delete();
    batch.assert_no_leak();
}

/// Runs the command of the unit that is installed by hand, with its one capability, from the image's binary.
fn run_close_unit(node: u8) {
    let unit = fs::read_to_string("manifests/systemd/podfence-close.service").unwrap();
    let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let command =
        command.replace("${PODFENCE_POD_CIDRS}", &format!("10.244.{node}.0/24,fd00:244:{node}::/64"));
    run!(
        "{} setpriv --bounding-set -all,+net_admin --no-new-privs target/cluster/unpacked{command}",
        in_netns(node)
    );
}

/// A node without agent and table stands for one that has just booted.
#[test]
fn either_boot_unit_isolates_pods_until_an_agent_takes_over() {
    let _cluster = Cluster::with(CHART);
    kill_agents();
    NODES.into_iter().for_each(delete_tables);
    let control = Batch::new("nounit");
    start_senders(&control, 1..=2);
    control.await_paths(60, DENIED, 12);
    control.delete();

    run_boot_unit(1);
    run_close_unit(2);
    let batch = Batch::new("booted");
    start_senders(&batch, 1..=4);
    await_senders(&batch, 4);
    assert_eq!(batch.received.total(), 0);
    restore_agents();
    batch.await_paths(30, ALLOWED, 8);
    batch.delete();
    batch.assert_no_leak();
    println!("without the unit, {} arrived from 2 pods", control.received.count(DENIED));
}
