//! What each agent costs the API server: for its start, and for each update of a pod that it has no use for.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use fixtures::{NODES, workload::NODE};
use netns::Netns;
use podfence_e2e::{
    ControlPlane,
    samples::{median, milliseconds},
    usage, within,
};
use serde_json::json;

use crate::{
    cluster::Cluster,
    contender::{Contender, Running},
    report::{Column, Measure},
};

const WINDOWS: usize = 9;
const WINDOW: Duration = Duration::from_secs(1);
const EMPTY_NODE: &str = "empty";

/// One agent's share is too small to show beside the cost of the write itself.
const AGENTS: usize = 6;
/// In a window.
const UPDATES: u32 = 100;

struct Agents(Vec<(Running, Netns)>);

impl Agents {
    /// They start in turn. Returns the server's CPU for a start too, in milliseconds: the least, which has no garbage collection.
    fn start(
        contender: &Contender,
        cluster: &mut Cluster,
        count: usize,
        name: &str,
        flags: &[&str],
    ) -> (Self, f64) {
        let (mut agents, mut costs) = (Vec::new(), Vec::new());
        for _ in 0..count {
            let (node, before) = (Netns::new().unwrap(), usage::cpu(cluster.control.server_id()));
            cluster.control.connect(&node);
            let mut agent = contender.start_as(name, flags, &node, cluster);
            within(180, || {
                agent.revive();
                contender.has_started(&agent.process.log()).then_some(()).ok_or("it has not started")
            });
            await_silence(&node);
            costs.push(milliseconds(usage::cpu(cluster.control.server_id()) - before));
            agents.push((agent, node));
        }
        for (agent, _) in &agents {
            usage::await_rest(agent.process.id());
        }
        (Self(agents), costs.into_iter().fold(f64::INFINITY, f64::min))
    }

    fn bytes_each(&self) -> f64 {
        self.0.iter().map(|(_, node)| received(node)).sum::<f64>() / self.0.len() as f64
    }

    /// For each update, all of the server's CPU in microseconds, and the bytes to one agent. The agents then end.
    fn cost_of_updates(self, cluster: &Cluster) -> [f64; 2] {
        collect_garbage(cluster);
        let before = self.bytes_each();
        let with = churn(cluster);
        let bytes = (self.bytes_each() - before) / (WINDOWS as f64 * f64::from(UPDATES));
        [with, bytes]
    }
}

/// With the headers of TLS, TCP and Ethernet.
fn received(node: &Netns) -> f64 {
    let links = node.enter(|| fs::read_to_string("/proc/thread-self/net/dev")).unwrap();
    let counts = links.split_once(&format!("{}:", ControlPlane::LINK)).unwrap().1;
    fixtures::parse(counts.split_whitespace().next().unwrap())
}

fn await_silence(node: &Netns) {
    within(180, || {
        let before = received(node);
        thread::sleep(Duration::from_secs(1));
        (received(node) - before < 1e4).then_some(()).ok_or("it is still listing")
    });
}

/// A collection takes the server seconds, and would hide what is measured. After this one, none is due for a while.
fn collect_garbage(cluster: &Cluster) {
    let profile = cluster.control.api.protobuf("/debug/pprof/heap?gc=1");
    assert!(profile.starts_with(b"\x1f\x8b"), "no profile: {}", String::from_utf8_lossy(&profile));
    if !usage::await_rest(cluster.control.server_id()) {
        eprintln!("  the API server has not come to rest");
    }
}

/// The server's CPU for one update, in microseconds.
fn churn(cluster: &Cluster) -> f64 {
    let window = |window: usize| {
        let (before, started) = (usage::cpu(cluster.control.server_id()), Instant::now());
        for index in 0..UPDATES {
            thread::sleep((WINDOW / UPDATES * index).saturating_sub(started.elapsed()));
            cluster.restart_container(window * UPDATES as usize + index as usize);
        }
        milliseconds(usage::cpu(cluster.control.server_id()) - before) * 1e3 / f64::from(UPDATES)
    };
    median((0..WINDOWS).map(window).collect())
}

/// The agents all take the measured node's name, and have none of its pods' links.
pub fn measure(contender: &Contender, cluster: &mut Cluster, column: &mut Column<'_>) {
    let alone = |cluster: &Cluster| {
        collect_garbage(cluster);
        churn(cluster)
    };
    let before = alone(cluster);
    let (agents, start) = Agents::start(contender, cluster, AGENTS, NODES[NODE], &[]);
    column.put(Measure::ServerStartCpu, start);
    column.put(Measure::ServerStartBytes, agents.bytes_each() / 1e6);
    let [with, bytes] = agents.cost_of_updates(cluster);
    column.put(Measure::ServerUpdateCpu, (with - (before + alone(cluster)) / 2.0) / AGENTS as f64);
    column.put(Measure::ServerUpdateBytes, bytes);
    if contender.is_podfence() && column.is_first_run() {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": EMPTY_NODE}});
        cluster.control.api.create(&node);
        let (agents, _) = Agents::start(contender, cluster, 1, EMPTY_NODE, &["--remote-pods-timeout=1"]);
        agents.0.iter().for_each(|(agent, _)| agent.process.await_log("watching only this node's pods"));
        column.put(Measure::IdleServerUpdateBytes, agents.cost_of_updates(cluster)[1]);
        cluster.delete(&node);
    }
}
