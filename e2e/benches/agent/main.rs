//! Memory, the time from event to commit, and recovery from faults, against a real API server. `docs/performance.md`
//! has the method.

mod churn;
mod cluster_wide;
mod faults;

use std::{
    thread,
    time::{Duration, Instant},
};

use fixtures::{
    Pod,
    workload::{LOCAL_PODS, PODS_PER_NAMESPACE, Workload, app_policy, labels, policies, remote_addresses},
};
use podfence_e2e::{Agent, Api, Bed, ROUTED, nft, samples::percentile, usage};
use serde_json::{Value, json};

const NAMESPACES: usize = 100;
const SAMPLES: usize = 200;
/// Events are this far apart, so that each is committed alone.
const PACE: Duration = Duration::from_millis(25);

/// Makes a change in a namespace, or (given `true`) takes it back.
type Change<'a> = &'a dyn Fn(usize, bool);

fn pod(namespace: usize, number: usize) -> Pod {
    Workload(NAMESPACES).pod(namespace, number)
}

fn main() {
    if std::env::var_os("BENCH_ONLY_CHURN").is_none() {
        on_loaded_node();
    }
    churn::measure();
}

fn on_loaded_node() {
    let mut bed = Bed::without_agents();
    let _sandboxes: Vec<_> = (0..LOCAL_PODS).map(|_| bed.sandbox(ROUTED)).collect();
    for namespace in 0..NAMESPACES {
        eprint!("\rcreating namespace {} of {NAMESPACES}", namespace + 1);
        let pods = (0..PODS_PER_NAMESPACE).map(|number| pod(namespace, number).0);
        pods.chain(policies(namespace)).for_each(|object| bed.control.api.apply(&object));
    }
    eprintln!();
    let pod_size = bed.control.api.request("GET", &Api::path(&pod(0, 1).0), &Value::Null).to_string().len();

    println!("each pod takes {pod_size} bytes");
    start(&mut bed);
    let api = &bed.control.api;

    // Pod 5 runs app1, which the local pod of its namespace admits.
    let patch = |object: &Value, part: &str, body: Value| {
        _ = api.request("PATCH", &(Api::path(object) + part), &body)
    };
    let relabel = |namespace, again| {
        patch(
            &pod(namespace, 5).0,
            "",
            json!({"metadata": {"labels": labels(namespace, if again { 1 } else { 9 })}}),
        )
    };
    let finish = |namespace, again| {
        patch(
            &pod(namespace, 5).0,
            "/status",
            json!({"status": {"phase": if again { "Running" } else { "Succeeded" }}}),
        )
    };
    let edit = |namespace, again| {
        let policy = app_policy(namespace, 0, if again { 8443 } else { 9443 });
        patch(&policy, "", json!({"spec": policy["spec"]}));
    };
    let readdress = |namespace, again| {
        let moved = pod(namespace, 5).addresses(&remote_addresses(namespace, if again { 5 } else { 205 })).0;
        patch(&moved, "/status", json!({"status": moved["status"]}));
    };
    let changes: [(&str, Change<'_>); 4] = [
        ("peer started or finished", &finish),
        ("peer relabelled", &relabel),
        ("policy edited", &edit),
        ("peer's address moved", &readdress),
    ];
    events(&bed, &changes);
    memory(bed.agent(ROUTED));
    let _pods = cluster_wide::measure(&mut bed);
    faults::measure(&mut bed);
}

/// Starts an agent on a node with no table.
fn start(bed: &mut Bed) {
    bed.machines[ROUTED].agent = None;
    nft(&bed.node(ROUTED).netns, &["flush ruleset"], "");
    let started = Instant::now();
    bed.start_agent(ROUTED);
    let agent = bed.agent(ROUTED);
    agent.await_ready();
    let start_up = started.elapsed();
    let size =
        |metric: &str, kind: &str| agent.metric(&format!(r#"podfence_{metric}_objects{{kind="{kind}"}}"#));
    println!(
        "{} pods, {} policies, {} local pods",
        size("model", "Pod"),
        size("model", "NetworkPolicy"),
        agent.metric("podfence_local_pods")
    );
    println!(
        "{}",
        ["chain", "rule", "set", "element"].map(|kind| format!("{} {kind}s", size("table", kind))).join(", ")
    );
    println!("start to ready: {start_up:.2?}\n");
}

fn events(bed: &Bed, changes: &[(&str, Change<'_>)]) {
    let agent = bed.agent(ROUTED);
    println!("event to last commit, ms     median    p90    p99   commits");
    for (name, change) in changes {
        let commits = agent.metric("podfence_commits_total");
        let mut samples: Vec<_> = (0..SAMPLES)
            .map(|index| latency(agent, || change(index % NAMESPACES, index >= NAMESPACES)))
            .collect();
        let commits = (agent.metric("podfence_commits_total") - commits) / SAMPLES as f64;
        let [median, p90, p99] = [50, 90, 99].map(|rank| percentile(&mut samples, rank));
        println!("{name:<27} {median:>7.2} {p90:>6.2} {p99:>6.2} {commits:>9.1}");
    }
    bed.sync();
}

fn memory(agent: &Agent) {
    let [resident, peak] =
        ["VmRSS:", "VmHWM:"].map(|field| usage::mebibytes(agent.process.id(), field).unwrap());
    println!("\nresident: {resident:.1} MiB, at the peak {peak:.1} MiB");
}

/// The agent's own measure of one event, in milliseconds: what it adds to the histogram's sum.
fn latency(agent: &Agent, change: impl FnOnce()) -> f64 {
    let [sum, count] = ["sum", "count"].map(|part| format!("podfence_event_to_commit_seconds_{part}"));
    let before = (agent.metric(&sum), agent.metric(&count));
    change();
    thread::sleep(PACE);
    agent.await_metric(&count, before.1 + 1.0);
    (agent.metric(&sum) - before.0) * 1e3
}
