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

/// The median of these leaves out those in which the server collects its garbage.
const WINDOWS: usize = 9;
const WINDOW: Duration = Duration::from_secs(1);
const EMPTY_NODE: &str = "empty";

/// One agent's share is too small to show beside the cost of the write itself, so as many run as memory allows.
fn crowd(cluster: &Cluster) -> usize {
    (300_000 / cluster.workload.pods()).min(24)
}

/// In a window. The more agents there are, the fewer updates they can follow.
fn updates(cluster: &Cluster) -> u32 {
    600 / crowd(cluster) as u32
}

struct Agents(Vec<(Running, Netns)>);

impl Agents {
    /// They start in turn. Returns the median of the server's CPU for a start too, in milliseconds.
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
        (Self(agents), median(costs))
    }

    fn bytes_each(&self) -> f64 {
        self.0.iter().map(|(_, node)| received(node)).sum::<f64>() / self.0.len() as f64
    }

    /// For each update, all of the server's CPU in microseconds, and the bytes to one agent. The agents then end.
    fn cost_of_updates(self, cluster: &Cluster) -> [f64; 2] {
        let before = self.bytes_each();
        let with = churn(cluster);
        let bytes = (self.bytes_each() - before) / (WINDOWS as f64 * f64::from(updates(cluster)));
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

/// The server's CPU for one update, in microseconds.
fn churn(cluster: &Cluster) -> f64 {
    let updates = updates(cluster);
    let window = |window: usize| {
        let (before, started) = (usage::cpu(cluster.control.server_id()), Instant::now());
        for index in 0..updates {
            thread::sleep((WINDOW / updates * index).saturating_sub(started.elapsed()));
            cluster.restart_container(window * updates as usize + index as usize);
        }
        milliseconds(usage::cpu(cluster.control.server_id()) - before) * 1e3 / f64::from(updates)
    };
    median((0..WINDOWS).map(window).collect())
}

/// The agents all take the measured node's name, and have none of its pods' links.
pub fn measure(contender: &Contender, cluster: &mut Cluster, column: &mut Column<'_>) {
    // A sixteenth Felix on one machine did not start.
    let (before, count) =
        (churn(cluster), if contender.is_felix() { crowd(cluster).min(12) } else { crowd(cluster) });
    let (agents, start) = Agents::start(contender, cluster, count, NODES[NODE], &[]);
    column.put(Measure::ServerStartCpu, start);
    column.put(Measure::ServerStartBytes, agents.bytes_each() / 1e6);
    let [with, bytes] = agents.cost_of_updates(cluster);
    column.put(Measure::ServerUpdateCpu, (with - (before + churn(cluster)) / 2.0) / count as f64);
    column.put(Measure::ServerUpdateBytes, bytes);
    if contender.is_podfence() {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": EMPTY_NODE}});
        cluster.control.api.create(&node);
        let (agents, _) = Agents::start(contender, cluster, 1, EMPTY_NODE, &["--remote-pods-timeout=1"]);
        agents.0.iter().for_each(|(agent, _)| agent.process.await_log("watching only this node's pods"));
        column.put(Measure::IdleServerUpdateBytes, agents.cost_of_updates(cluster)[1]);
        cluster.delete(&node);
    }
}
