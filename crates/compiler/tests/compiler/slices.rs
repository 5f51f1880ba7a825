//! A large change is done in slices. Others do not wait for it, and no state between them lets anything through.

use fastrand::Rng;
use fixtures::{
    NODES, Pod,
    hostile::{Shape, admits, many_ports, small_sets, wide_sets},
    model,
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
    let from = |app: &str, port: u16| json!({"from": [{"podSelector": {"matchLabels": {"app": app}}}], "ports": udp(port)["ports"]});
    let state = |rules: Vec<Value>, app: &str| {
        let peer = Pod::new("tenant0/peer", 1, 2).labels(json!({"app": app})).0;
        model(objects(0, [rules]).iter().chain([&peer]))
    };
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
fn a_load_ends_although_its_policy_never_stops_changing() {
    let state = |port| tenants(0, [[vec![udp(port)], many_ports(4_000, port.into())].concat()]);
    let mut node = Node::new(&state(80));
    let is_open = |node: &Node| passes(&node.table, address(5), 0, 80);
    assert!(is_open(&node));
    (81..91).for_each(|port| _ = node.step_to(&state(port)));
    assert!(!is_open(&node));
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
            rules.extend(many_ports(700, *salt));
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
    assert!(node.engine.stats().selector_evaluations < 300_000);
}
