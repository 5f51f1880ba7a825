//! Changes that are hard for their size. Each opens a port of the server to a client, whose address is the
//! last that the change names.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::Instant,
};

use fixtures::{
    Pod, namespace, policy,
    workload::{labels, ordinary, remote_addresses},
};
use itertools::iproduct;
use netns::Wiring;
use podfence_e2e::{path::Path, samples::milliseconds, usage};
use serde_json::{Value, json};

use crate::{
    USUAL,
    cluster::Cluster,
    contender::Contender,
    delays::{self, POLICIES},
    measure::Run,
    packets,
    report::{Column, Measure, Report},
    stage::{Floor, Stage},
};

const CROWD: usize = 5_000;
const BLOCKS: usize = 10_000;
const POLICIES_ON_ONE_POD: usize = 1_000;
const ROLLOUT: usize = 1_000;
const PORT: u16 = 7000;

/// An agent that does not keep up with one is started afresh for the next.
type Shape = fn(&Run, &Cluster, &mut Column<'_>);

pub fn measure(contenders: &[Contender], cluster: &mut Cluster, runs: usize, report: &mut Report) {
    let mut run = |cluster: &mut Cluster, shape: Shape, measures: &[Measure]| {
        // kube-router takes minutes over these, so it has one run.
        let all = iproduct!(0..runs, contenders)
            .filter(|(run, each)| *run == 0 || !matches!(each, Contender::KubeRouter(_)));
        for (run, contender) in all {
            let mut column = report.column(USUAL, contender.name(), run);
            match Run::start(contender, cluster, Wiring::Routed) {
                Some(run) => shape(&run, cluster, &mut column),
                None => measures.iter().for_each(|measure| column.put(*measure, None)),
            }
        }
    };
    run(cluster, many_blocks, &[Measure::Blocks]);
    run(cluster, rollout, &[Measure::RolloutLag, Measure::RolloutCpu]);

    cluster.in_parallel("policies", POLICIES_ON_ONE_POD, |api, index| api.create(&one_of_many(index, true)));
    run(cluster, many_policies, &[Measure::Policies]);
    cluster
        .in_parallel("deleted", POLICIES_ON_ONE_POD, |api, index| _ = api.remove(&one_of_many(index, true)));

    let admission =
        admits("crowd", [rule(json!([{"namespaceSelector": {"matchLabels": {"admitted": "true"}}}]), PORT)]);
    cluster.control.api.create(&namespace("crowd", json!({"admitted": "true"})));
    cluster.control.api.create(&admission);
    cluster.in_parallel("pods", CROWD, |api, index| api.create(&member("crowd", index).0));
    run(cluster, relabel_namespace, &[Measure::Relabel]);
    cluster.in_parallel("deleted", CROWD, |api, index| _ = api.remove(&member("crowd", index).0));
    cluster.delete(&admission);
}

/// No two touch.
fn address(index: usize) -> IpAddr {
    Ipv4Addr::from_bits(0x0ac8_0001 + 2 * index as u32).into()
}

fn member(namespace: &str, index: usize) -> Pod {
    let v6 = fixtures::parse(&format!("fd00:200::{index:x}"));
    Pod::new(&format!("{namespace}/member{index}"), 0, 0)
        .addresses(&[address(index), v6])
        .labels(labels(0, 1))
}

fn rule(from: Value, port: u16) -> Value {
    json!({"from": from, "ports": [{"protocol": "UDP", "port": port}]})
}

fn admits(name: &str, rules: impl IntoIterator<Item = Value>) -> Value {
    let spec = json!({"podSelector": {"matchLabels": {"app": "app0"}}, "ingress": Vec::from_iter(rules)});
    policy(&format!("team0/{name}"), spec)
}

fn from_peers(port: u16) -> Value {
    rule(json!([{"podSelector": {"matchLabels": {"app": "app1"}}}]), port)
}

fn one_of_many(index: usize, open: bool) -> Value {
    admits(&format!("many{index:04}"), [from_peers(if open { 10_000 } else { 20_000 } + 2 * index as u16)])
}

fn path_from(stage: &Stage, client: IpAddr, port: u16) -> Path {
    Path::new(&stage.remote_at(client), &stage.server, port)
}

fn peer() -> IpAddr {
    remote_addresses(0, 45)[0]
}

/// What a first packet costs that only the last of a pod's rules allows.
pub fn many_rules(contender: &Contender, cluster: &mut Cluster, column: &mut Column<'_>) {
    let Some(run) = Run::start(contender, cluster, Wiring::Routed) else { return };
    let (twin, mut of_fewest) = (Stage::twin(cluster.workload, Wiring::Routed, Floor::Conntrack), None);
    for count in [10, 100, 1000] {
        let ports = (0..count).map(|index| 10_000 + 2 * index);
        let rules = admits("rules", ports.clone().map(from_peers));
        let paths = [&run.stage, &twin].map(|stage| path_from(stage, peer(), ports.clone().max().unwrap()));
        cluster.control.api.create(&rules);
        let opened = paths.iter().all(|path| path.prober().await_verdict(true).is_some());
        usage::await_rest(run.agent.process.id());
        let probers = paths.each_ref().map(Path::prober);
        let costs = opened.then(|| packets::in_turns(|at| packets::time(|| assert!(probers[at].passes()))));
        match (costs.map(|[with, without]| with - without), of_fewest) {
            (Some(added), Some(floor)) => column.beside(Measure::Rules(count), [added, floor]),
            (added, _) => {
                column.put(Measure::Rules(count), added);
                of_fewest = added;
            }
        }
        cluster.delete(&rules);
    }
}

fn many_blocks(run: &Run, cluster: &Cluster, column: &mut Column<'_>) {
    let blocks = (0..BLOCKS).map(|index| json!({"ipBlock": {"cidr": format!("{}/32", address(index))}}));
    let blocks = admits("blocks", [rule(blocks.collect(), PORT)]);
    let path = path_from(&run.stage, address(BLOCKS - 1), PORT);
    let mut exists = true;
    cluster.control.api.create(&blocks);
    let opened = path.prober().await_verdict(true).and_then(|_| {
        delays::measure(cluster, &run.stage.node.netns, POLICIES, &path, |open| {
            match (std::mem::replace(&mut exists, open), open) {
                (false, true) => cluster.control.api.create(&blocks),
                (true, false) => cluster.delete(&blocks),
                _ => {}
            }
        })
    });
    column.opening(Measure::Blocks, opened);
    cluster.delete(&blocks);
}

fn many_policies(run: &Run, cluster: &Cluster, column: &mut Column<'_>) {
    let last = POLICIES_ON_ONE_POD - 1;
    let path = path_from(&run.stage, peer(), 10_000 + 2 * last as u16);
    let edit = |open| {
        let policy = one_of_many(last, open);
        cluster.patch(&policy, "", &json!({"spec": policy["spec"]}));
    };
    let opened = path.prober().await_verdict(true);
    let delay = opened.and_then(|_| delays::measure(cluster, &run.stage.node.netns, POLICIES, &path, edit));
    column.opening(Measure::Policies, delay);
}

fn relabel_namespace(run: &Run, cluster: &Cluster, column: &mut Column<'_>) {
    let path = path_from(&run.stage, address(CROWD - 1), PORT);
    let relabel = |open: bool| {
        let labels = json!({"metadata": {"labels": {"admitted": open.to_string()}}});
        cluster.patch(&namespace("crowd", json!({})), "", &labels);
    };
    let opened = path.prober().await_verdict(true);
    let node = &run.stage.node.netns;
    column.opening(
        Measure::Relabel,
        opened.and_then(|_| delays::measure(cluster, node, "/api/v1/namespaces", &path, relabel)),
    );
}

/// Each of the admitted pods is replaced, as fast as the API server goes.
fn rollout(run: &Run, cluster: &Cluster, column: &mut Column<'_>) {
    let (process, replica) = (run.agent.process.id(), |index| ordinary(member("team0", index)).0);
    cluster.in_parallel("pods", ROLLOUT, |api, index| api.create(&replica(index)));
    let rested = usage::await_rest(process);
    let before = usage::cpu(process);
    cluster.in_parallel("replaced", ROLLOUT - 1, |api, index| {
        api.create(&replica(ROLLOUT + index));
        api.remove(&replica(index));
    });
    let path = Path::beside(&run.stage.remote_at(address(2 * ROLLOUT - 1)), &run.path);
    cluster.delete(&replica(ROLLOUT - 1));
    let prober = path.prober();
    assert!(!prober.passes(), "the last pod is admitted before it exists");
    let started = Instant::now();
    cluster.control.api.create(&replica(2 * ROLLOUT - 1));
    let obeyed = prober.await_verdict(true);
    column.put(Measure::RolloutLag, obeyed.map(|obeyed| milliseconds(obeyed - started)));
    let whole = rested && obeyed.is_some() && usage::await_rest(process);
    column.put(Measure::RolloutCpu, usage::cpu_since(process, before).filter(|_| whole));
    cluster.in_parallel("deleted", ROLLOUT, |api, index| _ = api.remove(&replica(ROLLOUT + index)));
}
