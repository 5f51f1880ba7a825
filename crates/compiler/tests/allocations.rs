//! What the benchmark's workload takes of the heap, from the API server's bytes to the plan.

use allocation_counter::measure;
use engine::Engine;
use fixtures::{
    NODES, namespace, protobuf,
    workload::{NODE, PODS_PER_NAMESPACE, Workload, labels, policies},
};
use k8s::watch::Replay;
use podfence_compiler::{Commit, Compiler, Settings};
use policy::Event;
use serde_json::{Value, json};

struct Agent {
    replay: Replay,
    engine: Engine,
    compiler: Compiler,
}

impl Agent {
    /// With the bytes that it holds.
    fn start(namespaces: usize, pods: &[u8]) -> (Self, i64) {
        let mut agent = Self {
            replay: Replay::default(),
            engine: Engine::new(NODES[NODE].into(), vec![]),
            compiler: Compiler::new(Settings::default()),
        };
        let held = measure(|| {
            let mut events = agent.replay.list(pods).unwrap();
            for team in 0..namespaces {
                let objects = policies(team).chain([namespace(&format!("team{team}"), json!({}))]);
                events.extend(objects.flat_map(|object| agent.replay.json(object).unwrap()));
            }
            agent.apply(events);
        });
        (agent, held.bytes_current)
    }

    fn apply(&mut self, events: Vec<Event>) -> Vec<Commit> {
        events.into_iter().for_each(|event| self.engine.apply(event));
        self.compiler.apply(self.engine.changes());
        self.compiler.desired.plan()
    }

    /// The allocations and the netlink messages that an update of a pod takes.
    fn update(&mut self, pod: &Value) -> (u64, usize) {
        let (bytes, mut plan) = (protobuf::event("MODIFIED", pod), vec![]);
        let cost = measure(|| {
            let events = self.replay.watch(&bytes).unwrap();
            plan = if events.is_empty() { vec![] } else { self.apply(events) };
        });
        (
            cost.count_total,
            plan.iter().flat_map(|commit| &commit.ops).flat_map(netlink::fuzzing::encode).count(),
        )
    }
}

/// The node has the same pods at every size.
fn pod(team: usize, number: usize) -> fixtures::Pod {
    let pod = Workload(10).pod(team, number).with("metadata.uid", format!("{:032x}", team * 100 + number));
    // What is never read only makes the test slow.
    pod.with("status.containerStatuses", Value::Null)
}

fn list(namespaces: usize) -> Vec<u8> {
    protobuf::list(
        (0..namespaces).flat_map(|team| (0..PODS_PER_NAMESPACE).map(move |number| pod(team, number).0)),
    )
}

#[test]
fn a_pod_with_its_share_of_the_policies_takes_few_bytes_and_a_relist_adds_fewer() {
    let ((_, small), pods) = (Agent::start(10, &list(10)), list(60));
    let (mut agent, large) = Agent::start(60, &pods);
    let each = (large - small) / (50 * PODS_PER_NAMESPACE) as i64;
    assert!(each <= 400, "{each} bytes for each pod");

    let relist = measure(|| assert_eq!(agent.replay.list(&pods).unwrap(), []));
    assert!(relist.bytes_max < (large - small) as u64 / 4, "{relist:?}");
}

#[test]
fn an_update_takes_few_allocations_and_only_the_netlink_messages_that_it_must() {
    let (mut agent, _) = Agent::start(10, &list(10));
    let irrelevant = agent.update(&pod(0, 45).with("metadata.resourceVersion", "2").0);
    let relevant = agent.update(&pod(0, 45).labels(labels(0, 9)).0);
    assert!(
        irrelevant.0 <= 55 && irrelevant.1 == 0 && relevant.0 <= 110 && relevant.1 == 2,
        "{irrelevant:?} {relevant:?}"
    );
}
