//! One agent on the ordinary workload.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use fixtures::workload::{PORT, app_policy, labels, remote_addresses};
use itertools::Itertools;
use netns::Wiring;
use podfence_e2e::{
    eventually,
    path::{PATIENCE, Path},
    usage,
};
use serde_json::json;

use crate::{
    LARGEST_COMPARED,
    cluster::Cluster,
    contender::{Contender, Running},
    delays::{self, Delays, PODS, POLICIES},
    packets::Traffic,
    report::{Column, Measure},
    stage::{Floor, Stage},
};

/// Remote pods of the first namespace, which its server admits.
const PEER: usize = 45;
const MOVING_PEER: usize = 49;

/// An agent that enforces, on a node of its own.
pub struct Run {
    pub stage: Stage,
    pub agent: Running,
    /// From [`PEER`] to the server.
    pub path: Path,
    pub start: Duration,
    /// The most memory that was seen in use, in MiB.
    peak: f64,
}

impl Run {
    /// `None` if the agent never denies one path and allows another.
    pub fn start(contender: &Contender, cluster: &mut Cluster, wiring: Wiring) -> Option<Self> {
        eprintln!("{} with {} pods", contender.name(), cluster.workload.pods());
        let stage = Stage::new(cluster.workload, wiring);
        cluster.control.connect(&stage.node.netns);
        let peer = stage.remote_at(remote_addresses(0, PEER)[0]);
        let [path, closed] = [PORT, PORT + 1].map(|port| Path::new(&peer, &stage.server, port));
        let (allowed, denied) = (path.prober(), closed.prober());
        eventually(|| (allowed.passes() && denied.passes()).then_some(()).ok_or("closed with no agent"));

        let (began, mut peak) = (Instant::now(), 0.0);
        let (mut agent, mut started) = (contender.start(&stage.node.netns, cluster), began);
        for look in 0_u32.. {
            if !denied.passes() && allowed.passes() {
                break;
            } else if began.elapsed() > PATIENCE {
                eprintln!("  its log ends with: {}", agent.process.log().lines().last().unwrap_or_default());
                return None;
            } else if agent.revive() {
                started = Instant::now();
            } else if look % 10 == 0 {
                peak = usage::resident(agent.process.id()).max(peak);
            }
            thread::sleep(Duration::from_millis(2));
        }
        let start = started.elapsed();
        usage::await_rest(agent.process.id());
        Some(Self { stage, agent, path, start, peak })
    }

    /// Milliseconds of CPU for each of some paced updates, up to the agent's next rest.
    fn cpu_per_update(&mut self, count: u32, pace: Duration, update: impl Fn(usize)) -> Option<f64> {
        let process = self.agent.process.id();
        usage::await_rest(process);
        let (before, started) = (usage::cpu(process), Instant::now());
        for index in 0..count {
            thread::sleep((pace * index).saturating_sub(started.elapsed()));
            update(index as usize);
            self.peak = usage::resident(process).max(self.peak);
        }
        usage::await_rest(process);
        Some(usage::cpu_since(process, before)? / f64::from(count))
    }
}

pub fn all(contender: &Contender, cluster: &mut Cluster, column: &mut Column<'_>) {
    if column.has_failed_to_start() {
        return;
    }
    let Some(mut run) = Run::start(contender, cluster, Wiring::Routed) else {
        return column.put(Measure::Start, None);
    };
    column.put(Measure::Start, run.start.as_secs_f64());
    if cluster.workload.pods() <= LARGEST_COMPARED {
        packets(&run, cluster, Wiring::Routed, column);
        if column.delay(Measure::PolicyChange, policy_change(&run, cluster))
            && column.delay(Measure::LabelChange, label_change(&run, cluster))
        {
            updates(&mut run, cluster, column);
        }
    }
    let process = run.agent.process.id();
    column.memory(usage::resident(process));
    column.put(Measure::AnonymousMemory, usage::mebibytes(process, "RssAnon:"));
    column.put(Measure::PeakMemory, usage::mebibytes(process, "VmHWM:").map(|peak| peak.max(run.peak)));
}

/// The same pods on a bridge. Felix needs routed veths.
pub fn on_bridge(contender: &Contender, cluster: &mut Cluster, column: &mut Column<'_>) {
    if !contender.is_felix()
        && let Some(run) = Run::start(contender, cluster, Wiring::Bridged)
    {
        packets(&run, cluster, Wiring::Bridged, column);
        // The bridge makes no difference to what kube-router writes.
        if contender.is_podfence() {
            column.delay(Measure::BridgedPolicyChange, policy_change(&run, cluster));
        }
    }
}

fn packets(run: &Run, cluster: &Cluster, wiring: Wiring, column: &mut Column<'_>) {
    let twins = Floor::ALL.map(|floor| Stage::twin(cluster.workload, wiring, floor));
    for traffic in Traffic::ALL {
        let pairs = traffic.costs([&run.stage, &twins[0], &twins[1]]);
        let each = pairs.iter().map(|[own, floor, _]| own / floor).sorted_by(f64::total_cmp);
        eprintln!("  {}, each pair ÷ {}: {:.2}", traffic.title(), Floor::ALL[0].title(), each.format(" "));
        let [own, floors @ ..] =
            [0, 1, 2].map(|at| pairs.iter().map(|pair| pair[at]).sum::<f64>() / pairs.len() as f64);
        for (floor, cost) in Floor::ALL.into_iter().zip(floors) {
            column
                .beside(Measure::Packets { bridged: wiring == Wiring::Bridged, floor, traffic }, [own, cost]);
        }
    }
}

fn policy_change(run: &Run, cluster: &Cluster) -> Option<Delays> {
    delays::measure(cluster, &run.stage.node.netns, POLICIES, &run.path, |open| {
        let policy = app_policy(0, 0, if open { PORT } else { PORT + 1000 });
        cluster.patch(&policy, "", &json!({"spec": policy["spec"]}));
    })
}

fn label_change(run: &Run, cluster: &Cluster) -> Option<Delays> {
    let peer = cluster.workload.pod(0, PEER).0;
    delays::measure(cluster, &run.stage.node.netns, PODS, &run.path, |open| {
        cluster.patch(&peer, "", &json!({"metadata": {"labels": labels(0, if open { 1 } else { 9 })}}))
    })
}

fn updates(run: &mut Run, cluster: &Cluster, column: &mut Column<'_>) {
    let workload = cluster.workload;
    let restart = |index| cluster.restart_container(index);
    column.put(Measure::IrrelevantUpdate, run.cpu_per_update(600, Duration::from_millis(10), restart));
    let readdress = |index: usize| {
        let number = if index.is_multiple_of(2) { 200 } else { MOVING_PEER };
        let pod = workload.pod(0, MOVING_PEER).addresses(&remote_addresses(0, number)).0;
        cluster.patch(
            &pod,
            "/status",
            &json!({"status": {"podIP": pod["status"]["podIP"], "podIPs": pod["status"]["podIPs"]}}),
        );
    };
    column.put(Measure::RelevantUpdate, run.cpu_per_update(160, Duration::from_millis(50), readdress));
}

/// The most memory that a new list adds. The agent is stopped while a pod changes and the API server restarts,
/// so its watch cannot be resumed.
pub fn relist(contender: &Contender, cluster: &mut Cluster, column: &mut Column<'_>) {
    let Some(run) = Run::start(contender, cluster, Wiring::Routed) else { return };
    let (process, peer) = (&run.agent.process, cluster.workload.pod(0, PEER).0);
    let relabel = |app| cluster.patch(&peer, "", &json!({"metadata": {"labels": labels(0, app)}}));
    let before = usage::resident(process.id());
    fs::write(format!("/proc/{}/clear_refs", process.id()), "5").unwrap();
    process.signal(nix::sys::signal::Signal::SIGSTOP);
    relabel(9);
    cluster.control.restart(&format!("relist{}{}", contender.name(), cluster.workload.0));
    process.signal(nix::sys::signal::Signal::SIGCONT);
    let current = run.path.prober().await_verdict(false);
    assert!(
        ["(HTTP 410)", "lists again"].iter().any(|sign| process.log().contains(sign)),
        "there was no new list"
    );
    usage::await_rest(process.id());
    column.put(Measure::Relist, current.map(|_| usage::mebibytes(process.id(), "VmHWM:").unwrap() - before));
    relabel(1);
}
