//! What the benchmark's workload takes of the heap, from the API server's bytes to the plan.

use allocation_counter::measure;
use engine::Engine;
use fixtures::{
    NODES,
    hostile::{admits, near_the_limits},
    namespace, protobuf,
    workload::{NODE, PODS_PER_NAMESPACE, Workload, labels, policies},
};
use k8s::watch::Replay;
use podfence_compiler::{Commit, Compiler, Settings};
use policy::{Event, MemoryLimit};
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
    assert!(each <= 430, "{each} bytes for each pod");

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

/// The limits of a namespace are the same under any memory limit, so a small one is met with small policies.
#[test]
fn no_random_policies_take_the_heap_past_the_budget() {
    let (memory_limit, mut refused, mut most) = (MemoryLimit(32 << 20), 0, 0);
    let mut fixed = Vec::new();
    for tenant in 0..8 {
        let pod = fixtures::Pod::new(&format!("tenant{tenant}/pod"), NODE, 200 + tenant)
            .labels(json!({"app": "tenant"}));
        fixed.extend([namespace(&format!("tenant{tenant}"), json!({})), pod.0]);
    }
    for team in 20..26 {
        fixed.push(namespace(&format!("team{team}"), json!({})));
        fixed.extend((0..PODS_PER_NAMESPACE).map(|number| pod(team, number).0));
    }
    let fixed = fixtures::model(&fixed);
    for seed in 0..std::env::var("BUDGET_SEEDS").map_or(4, |count| fixtures::parse(&count)) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let policy = |_| {
            admits(&format!("tenant{}/policy{}", rng.u8(..8), rng.u8(..2)), near_the_limits(&mut rng, 16))
        };
        let policies = Vec::from_iter((0..30).map(policy).map(|policy| policy.to_string()));
        let settings = Settings { memory_limit, ..Settings::default() };
        let (mut replay, mut engine, mut compiler) =
            (Replay::new(memory_limit), settings.engine(NODES[NODE].into()), Compiler::new(settings));
        fixed.since(&Default::default()).into_iter().for_each(|event| engine.apply(event));
        // The conntrack scanner has a copy.
        let mut copy = nft::Table::default();
        let mut commit = |engine: &mut Engine| {
            compiler.apply(engine.next_changes());
            compiler
                .desired
                .plan()
                .into_iter()
                .flat_map(|commit| commit.ops)
                .for_each(|op| assert!(copy.apply(op)));
        };
        let used = measure(|| {
            for policy in &policies {
                replay.policy(policy).unwrap().into_iter().for_each(|event| engine.apply(event));
                commit(&mut engine);
            }
            (0..300).for_each(|_| commit(&mut engine));
            assert!(!engine.is_busy());
        });
        // The kernel's part is left out here.
        let budget = memory_limit.for_table() * 3 / 4 + memory_limit.for_policies();
        assert!(used.bytes_max < budget as u64, "seed {seed}: {} bytes", used.bytes_max);
        (refused, most) = (refused + engine.stats().past_the_budget, most.max(used.bytes_max));
    }
    assert!(refused > 4 && most > 4 << 20, "the policies are too small: {refused} refused, {most} bytes");
}

#[test]
fn a_policy_with_too_many_entries_is_not_decoded_and_many_large_ones_stay_within_their_share() {
    let (mut replay, mut closed) = (Replay::default(), Vec::new());
    let text = |name: usize, rules| {
        admits(&format!("empty/policy{name:02}"), vec![])
            .to_string()
            .replace("[]", &format!("[{}]", vec!["{}"; rules].join(",")))
    };
    let largest = text(0, 770_000);
    let used = measure(|| closed = replay.policy(&largest).unwrap());
    assert!(used.bytes_max < 2 * largest.len() as u64 && used.bytes_current < 10_000, "{used:?}");
    assert!(
        matches!(&closed[..], [Event::Policy(_, Some(policy))] if policy.fault.is_some() && policy.rules.ingress == Some(vec![]))
    );

    let limit = MemoryLimit(64 << 20);
    let (mut replay, texts) = (Replay::new(limit), Vec::from_iter((0..16).map(|name| text(name, 20_000))));
    let used = measure(|| texts.iter().for_each(|text| drop(replay.policy(text).unwrap())));
    assert!(used.bytes_current < limit.for_policies() as i64, "{used:?}");
}
