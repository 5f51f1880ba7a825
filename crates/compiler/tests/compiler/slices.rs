//! A large change is done in slices. Others do not wait for it, and no state between them lets anything through.

use fastrand::Rng;
use fixtures::{
    NODES, Pod, cluster_policy,
    hostile::{Shape, admits, empty_sets, many_ports, small_sets, wide_sets},
    model, namespace, policy,
    random::{World, flows},
    workload::remote_addresses,
};
use nft::{Op, Rule, Table, trace};
use podfence_compiler::{Commit, Settings};
use policy::{Cluster, Direction, Flow};
use serde_json::{Value, json};

use crate::{
    node::{Node, packet, perform},
    tenants::{address, objects, passes, tenants},
};

/// The sets, rules and elements that a plan adds.
fn added(plan: &[Commit]) -> [usize; 3] {
    let of = |op: &Op| match op {
        Op::AddSet(..) => [1, 0, 0],
        Op::Rewrite(_, rules) => [0, rules.len(), 0],
        _ => [0, 0, op.elements()],
    };
    plan.iter()
        .flat_map(|commit| &commit.ops)
        .map(of)
        .fold([0; 3], |sum, each| [0, 1, 2].map(|at| sum[at] + each[at]))
}

fn udp(port: u16) -> Value {
    json!({"ports": [{"protocol": "UDP", "port": port}]})
}

fn from(app: &str, port: u16) -> Value {
    json!({"from": [{"podSelector": {"matchLabels": {"app": app}}}], "ports": udp(port)["ports"]})
}

fn peer(app: &str) -> Value {
    Pod::new("tenant0/peer", 1, 2).labels(json!({"app": app})).0
}

fn selecting(name: &str, app: &str, rules: Vec<Value>) -> Value {
    policy(
        &format!("tenant0/{name}"),
        json!({"podSelector": {"matchLabels": {"app": app}}, "ingress": rules}),
    )
}

/// A pod of the first tenant with this label, its peer, and these objects.
fn state(own: &str, of_peer: &str, others: &[Value]) -> Cluster {
    let pod = Pod::new("tenant0/pod", 0, 2).labels(json!({"app": own})).0;
    model([namespace("tenant0", json!({})), pod, peer(of_peer)].iter().chain(others))
}

fn denies_all(tier: &str, subject: Value) -> Value {
    let rules = json!([{"action": "Deny", "from": [{"namespaces": {}}]}]);
    cluster_policy(
        "all",
        json!({"tier": tier, "priority": 1, "subject": {"namespaces": subject}, "ingress": rules}),
    )
}

/// Takes one slice for each state and then all the rest, and expects the peer to have one verdict throughout.
#[track_caller]
fn assert_throughout(states: &[Cluster], port: u16, expected: bool) {
    let (mut node, mut was_busy) = (Node::new(&states[0]), false);
    for (step, state) in states.iter().chain(states.last().into_iter().cycle().take(40)).enumerate() {
        node.step_to(state);
        was_busy |= node.engine.is_busy();
        assert_eq!(passes(&node.table, fixtures::pod_addresses(1, 2)[0], 0, port), expected, "step {step}");
    }
    assert!(was_busy && !node.engine.is_busy());
}

#[test]
fn another_namespaces_denial_and_new_pod_do_not_wait_and_no_slice_is_large() {
    let shapes: [(Shape, usize); 3] = [(small_sets, 2_000), (wide_sets, 150), (many_ports, 10_000)];
    for (shape, size) in shapes {
        let peer = remote_addresses(3, 3)[0];
        let mut node = Node::new(&tenants(10, [vec![udp(80)], vec![udp(80)]]));
        let large = [shape(size, 0), vec![udp(80)]].concat();
        let mut plans = vec![node.step_to(&tenants(10, [large.clone(), vec![udp(80)]]))];

        let last = tenants(10, [large, vec![udp(81)], vec![udp(82)]]);
        plans.push(node.step_to(&last));
        assert!(node.engine.is_busy());
        let verdicts = [(0, 80), (1, 80), (1, 81), (2, 81), (2, 82)]
            .map(|(tenant, port)| passes(&node.table, peer, tenant, port));
        assert_eq!(verdicts, [true, false, true, false, true]);

        plans.extend(node.finish());
        for [sets, rules, elements] in plans.iter().map(|plan| added(plan)) {
            assert!(
                sets <= 510 && rules <= 2_000 && elements <= 40_000,
                "{sets} sets, {rules} rules, {elements} elements"
            );
        }
        assert!(node.table == Node::new(&last).table);
    }
}

#[test]
fn a_large_policy_stops_allowing_at_once_and_is_removed_in_slices_or_comes_back_meanwhile() {
    let with = |rules| state("tenant", "x", &[admits("tenant0/a", rules)]);
    let is_open = |node: &Node| passes(&node.table, fixtures::pod_addresses(1, 2)[0], 0, 1000);
    let (large, none) = (with([small_sets(1_500, 0), many_ports(8_000, 0)].concat()), with(vec![]));
    let settings = || Settings { count_rules: true, ..Settings::default() };
    let mut node = Node::with(settings(), &large);
    assert!(is_open(&node));
    for last in [&large, &none] {
        let mut plans = vec![node.step_to(&none)];
        assert!(!is_open(&node));
        assert!(node.compiler.is_busy());
        for _ in 0..60 {
            plans.push(node.step_to(last));
            assert_references_exist(&node.table);
        }
        for ops in plans.iter().map(|plan| plan.iter().flat_map(|commit| &commit.ops)) {
            assert!(ops.filter(|op| matches!(op, Op::DeleteSet(_) | Op::DeleteChain(_))).count() < 1_000);
        }
        assert!(node.table == Node::with(settings(), last).table);
    }
}

#[test]
fn a_small_edit_of_a_large_policy_takes_one_slice() {
    let with_port =
        |port| tenants(0, [[small_sets(1_000, 0), many_ports(3_000, 0), vec![udp(port)]].concat()]);
    let mut node = Node::new(&with_port(80));
    let [_, rules, _] = added(&node.step_to(&with_port(81)));
    assert!(!node.engine.is_busy() && rules < 600, "{rules}");
}

#[test]
fn a_new_pod_is_closed_until_its_rules_are_written() {
    let all = objects(0, [many_ports(5_000, 0)]);
    let mut node = Node::new(&model(all.iter().filter(|object| object["kind"] != "Pod")));
    let peer = Pod::new("tenant0/peer", 1, 2).0;
    let verdicts =
        |node: &Node| [1000, 1001].map(|port| passes(&node.table, fixtures::pod_addresses(1, 2)[0], 0, port));
    assert_eq!(verdicts(&node), [true; 2]);
    node.step_to(&model(all.iter().chain([&peer])));
    assert_eq!(verdicts(&node), [false; 2]);
    node.finish();
    assert_eq!(verdicts(&node), [true, false]);
}

#[test]
fn a_rule_on_its_way_out_admits_no_new_peer_and_one_that_stays_does() {
    let state = |rules: Vec<Value>, app: &str| model(objects(0, [rules]).iter().chain([&peer(app)]));
    let verdicts =
        |node: &Node| [80, 81].map(|port| passes(&node.table, fixtures::pod_addresses(1, 2)[0], 0, port));
    let (old, new) =
        (vec![from("web", 80), from("web", 81)], [vec![from("web", 81)], many_ports(5_000, 0)].concat());
    assert_eq!(verdicts(&Node::new(&state(old.clone(), "web"))), [true; 2]);

    let mut node = Node::new(&state(old, "other"));
    node.step_to(&state(new.clone(), "other"));
    node.step_to(&state(new, "web"));
    assert!(node.engine.is_busy());
    assert_eq!(verdicts(&node), [false, true]);
}

#[test]
fn a_version_that_is_overtaken_before_it_is_in_force_admits_no_new_peer() {
    let others = (0..30).map(|number| admits(&format!("tenant0/z{number}"), small_sets(50, number)));
    let with = |rules| Vec::from_iter(others.clone().chain([admits("tenant0/a", rules)]));
    let (second, third) = (with(vec![from("web", 80)]), with(many_ports(5_000, 0)));
    let states = [
        ("other", vec![admits("tenant0/a", vec![])]),
        ("other", second),
        ("other", third.clone()),
        ("web", third),
    ];
    assert_throughout(&states.map(|(app, policies)| state("tenant", app, &policies)), 80, false);
}

#[test]
fn a_deleted_policy_does_not_go_on_outranking_the_baseline() {
    let with = |ports: usize, has_small: bool, app: &str| {
        let second = Pod::new("tenant0/second", 0, 9).labels(json!({"app": "second"})).0;
        let mut all = vec![
            denies_all("Baseline", json!({})),
            second,
            selecting("large", "second", many_ports(ports, 0)),
        ];
        all.extend(has_small.then(|| selecting("small", "own", vec![from("web", 80)])));
        state("own", app, &all)
    };
    let states = [
        with(1, true, "other"),
        with(9_000, true, "other"),
        with(9_000, false, "other"),
        with(9_000, false, "web"),
    ];
    assert_throughout(&states, 80, false);
}

#[test]
fn a_pod_that_moves_to_a_large_policy_keeps_its_unchanged_rules_and_gains_no_peer_by_the_old() {
    let policies = [
        admits("tenant0/kept", vec![udp(53)]),
        selecting("old", "1", vec![from("web", 80)]),
        selecting("new", "2", many_ports(5_000, 0)),
    ];
    let states = [("1", "other"), ("2", "other"), ("2", "web")].map(|(own, app)| state(own, app, &policies));
    assert_throughout(&states, 53, true);
    assert_throughout(&states, 80, false);
}

#[test]
fn an_admin_denial_is_not_lifted_before_the_policy_that_took_its_place_is_in_force() {
    let mut admin = denies_all("Admin", json!({}));
    admin["spec"]["subject"] = json!({"pods": {"podSelector": {"matchLabels": {"app": "own"}}}});
    let mut by_peer = denies_all("Admin", json!({}));
    by_peer["spec"]["ingress"][0]["from"] = json!([{"pods": {"podSelector": {"matchLabels": {"app": "x"}}}}]);
    let large = admits("tenant0/a", many_ports(5_000, 0));
    for first in [None, Some(admits("tenant0/a", vec![udp(80)]))] {
        // It is deleted, the pod leaves its subject, or the peer leaves its rule.
        for (admin, is_kept, own, of_peer) in
            [(&admin, false, "own", "x"), (&admin, true, "other", "x"), (&by_peer, true, "own", "y")]
        {
            let last = Vec::from_iter([large.clone()].into_iter().chain(is_kept.then(|| admin.clone())));
            let states = [
                state("own", "x", &Vec::from_iter(first.clone().into_iter().chain([admin.clone()]))),
                state("own", "x", &[admin.clone(), large.clone()]),
                state(own, of_peer, &last),
            ];
            assert_throughout(&states, 80, false);
        }
    }
}

#[test]
fn a_running_pod_is_not_closed_while_its_first_policy_is_written() {
    let before = [denies_all("Admin", json!({"matchLabels": {"no": "such"}}))];
    let after = [before[0].clone(), admits("tenant0/first", [vec![udp(53)], many_ports(3_000, 0)].concat())];
    assert_throughout(&[state("own", "x", &before), state("own", "x", &after)], 53, true);
}

#[test]
fn a_rule_that_gains_ports_keeps_the_others_when_a_peer_joins() {
    let with = |ports: usize, has_second: bool| {
        let second = Pod::new("tenant0/second", 1, 9).0;
        state("own", "x", &[admits("tenant0/a", many_ports(ports, 0)), second][..1 + usize::from(has_second)])
    };
    assert_throughout(&[with(2, false), with(5_000, false), with(5_000, true)], 1000, true);
}

#[test]
fn a_pod_that_enters_a_large_chain_as_it_is_edited_has_little_of_it_written_again() {
    let with = |port| objects(0, [[many_ports(10_000, 0), vec![udp(port)]].concat()]);
    let mut node = Node::new(&model(&with(80)));
    let [_, rules, _] =
        added(&node.step_to(&model(with(81).iter().chain([&Pod::new("tenant0/second", 0, 9).0]))));
    assert!(!node.engine.is_busy() && rules < 600, "{rules}");
}

#[test]
fn a_load_ends_although_its_policy_never_stops_changing() {
    let state = |port| tenants(0, [[vec![udp(port)], many_ports(4_000, port.into())].concat()]);
    let mut node = Node::new(&state(80));
    let is_open = |node: &Node| passes(&node.table, address(5), 0, 80);
    assert!(is_open(&node));
    node.step_to(&state(81));
    node.engine.mark();
    assert!(node.engine.owes());
    (82..102).for_each(|port| _ = node.step_to(&state(port)));
    assert!(!is_open(&node) && !node.engine.owes() && node.engine.is_busy());
}

/// Adds to some policies a rule that matches no flow of the tests, and that takes several slices.
fn padded(world: &World, rng: &mut Rng, salts: &mut [usize; 2]) -> Cluster {
    let mut objects = Vec::from_iter(world.objects.values().cloned());
    salts[rng.usize(..2)] += usize::from(rng.u8(..3) == 0);
    for object in objects.iter_mut().filter(|object| object["kind"] == "NetworkPolicy") {
        let number = object["metadata"]["name"].as_str().unwrap().bytes().last().unwrap();
        if let (Some(salt), Some(rules)) =
            (salts.get(usize::from(number - b'0')), object["spec"]["ingress"].as_array_mut())
        {
            rules.extend(many_ports(500, *salt));
            // Their sets are written before any rule.
            rules.extend(empty_sets(50, *salt));
        }
    }
    model(&objects)
}

fn passes_at(table: &Table, flow: &Flow, end: Direction) -> bool {
    trace(|| table, &format!("forward_{end}"), &packet(flow)).accepted
}

fn assert_references_exist(table: &Table) {
    let rules = || table.chains.values().flat_map(|chain| &chain.rules);
    assert!(
        rules()
            .flat_map(Rule::references)
            .all(|name| table.chains.contains_key(name) || table.sets.contains_key(name))
    );
    assert!(rules().flat_map(|rule| &rule.counter).all(|name| table.counters.contains(name)));
}

#[test]
fn random_changes_between_slices_let_nothing_through_that_no_state_did() {
    let (mut busy_steps, mut denials) = (0, 0);
    for seed in 0..std::env::var("SLICE_SEEDS").map_or(25, |count| fixtures::parse(&count)) {
        let (mut world, mut rng, mut salts) = (World::new(seed), Rng::with_seed(seed), [0; 2]);
        let sample = rng.choose_multiple(flows(), 400);
        let ends = Vec::from_iter(sample.iter().flat_map(|flow| Direction::ALL.map(|end| (flow, end))));
        let settings = || Settings { count_rules: seed % 3 == 0, ..Settings::default() };
        let mut node = Node::with(settings(), &padded(&world, &mut rng, &mut salts));
        // Whether any state since the node was last in step has let each through.
        let mut allowed = Vec::new();
        for _ in 0..12 {
            if !node.engine.is_busy() {
                allowed = ends.iter().map(|(flow, end)| passes_at(&node.table, flow, *end)).collect();
            }
            world.step();
            let (whole, mut table) =
                (podfence_compiler::compile(&world.model(), NODES[0].into(), settings()), node.table.clone());
            for (allowed, (flow, end)) in allowed.iter_mut().zip(&ends) {
                *allowed |= passes_at(&whole, flow, *end);
            }
            for commit in node.step_to(&padded(&world, &mut rng, &mut salts)) {
                commit.ops.iter().for_each(|op| perform(&mut table, op));
                assert_references_exist(&table);
                for ((flow, end), _) in ends.iter().zip(&allowed).filter(|(_, allowed)| !**allowed) {
                    assert!(!passes_at(&table, flow, *end), "seed {seed}: {end} of {flow:?}");
                    denials += usize::from(node.engine.is_busy());
                }
            }
            busy_steps += usize::from(node.engine.is_busy());
        }
        node.finish();
        assert!(node.table == Node::with(settings(), &node.cluster).table, "seed {seed}");
    }
    assert!(busy_steps > 40 && denials > 5_000, "{busy_steps} steps between slices, {denials} denials");
}

#[test]
fn a_policy_past_a_limit_is_refused_without_a_slice_of_it_in_the_table() {
    let mut all = objects(20, [vec![udp(80)]]);
    let mut node = Node::new(&model(&all));
    all.push(admits("tenant0/wide", wide_sets(2_000, 0)));
    let mut plans = vec![node.step_to(&model(&all))];
    plans.extend(node.finish());
    assert_eq!(node.suspended(), ["tenant0/wide"]);
    assert!(plans.len() < 5 && plans.iter().all(|plan| added(plan)[0] == 0));
    assert!(node.engine.stats().selector_evaluations < 400_000);
}
