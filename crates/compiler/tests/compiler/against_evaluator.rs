use engine::Engine;
use fastrand::Rng;
use fixtures::{
    NODES,
    random::{World, flows},
};
use nft::{Hook, Table};
use podfence_compiler::{Compiler, Settings, compile};
use policy::{Cluster, Direction};

use crate::node::{Node, packet, perform};

fn fresh(cluster: &Cluster) -> Table {
    compile(cluster, NODES[0].into(), Settings::default())
}

fn history(seed: u64, steps: usize) -> Vec<Cluster> {
    let mut world = World::new(seed);
    (0..steps).map(|_| (world.step(), world.model()).1).collect()
}

#[test]
fn incremental_equals_from_scratch_forwards_backwards_and_through_nothing() {
    for seed in 0..40 {
        let states = history(seed, 15);
        let mut node = Node::new(&Cluster::default());
        let empty = Cluster::default();
        let through_nothing = states.iter().step_by(5).flat_map(|state| [&empty, state]);
        for state in states.iter().chain(states.iter().rev()).chain(through_nothing) {
            node.go_to(state);
            assert_eq!(node.table, fresh(state), "seed {seed}");
        }
    }
}

#[test]
fn any_order_of_the_same_events_gives_the_same_ruleset() {
    for seed in 0..100 {
        let (state, mut rng) = (World::new(seed).model(), Rng::with_seed(seed));
        let mut events = state.since(&Cluster::default());
        let backwards = events.iter().rev().cloned().collect();
        rng.shuffle(&mut events);
        // Backwards, each policy comes before its pods, and each pod before its namespace.
        for order in [backwards, events] {
            let mut node = Node::new(&Cluster::default());
            order.into_iter().for_each(|event| _ = node.apply(vec![event]));
            assert_eq!(node.table, fresh(&state), "seed {seed}");
        }
    }
}

#[test]
fn changes_that_pile_up_between_plans_equal_from_scratch() {
    for seed in 0..40 {
        let mut node = Node::new(&World::new(seed).model());
        for state in history(seed, 6) {
            state.since(&node.cluster).into_iter().for_each(|event| node.engine.apply(event));
            node.cluster = state;
            node.compiler.apply(node.engine.changes());
        }
        node.apply(vec![]);
        assert_eq!(node.table, fresh(&node.cluster), "seed {seed}");
    }
}

#[test]
fn a_restart_changes_what_it_finds_in_place() {
    // An equal plan shows that the names which are read back give the roles that were declared.
    for seed in 0..60 {
        let [old, new] = &history(seed, 2)[..] else { unreachable!() };
        let (mut engine, mut compiler) =
            (Engine::new(NODES[0].into(), vec![]), Compiler::new(Settings::default()));
        new.since(&Cluster::default()).into_iter().for_each(|event| engine.apply(event));
        compiler.apply(engine.changes());
        assert_eq!(compiler.desired.plan_from(Some(&fresh(new))), []);

        let (mut table, commits) = (fresh(old), compiler.desired.plan_from(Some(&fresh(old))));
        assert_eq!(commits, Node::new(old).go_to(new), "seed {seed}");
        commits.iter().flat_map(|commit| &commit.ops).for_each(|op| perform(&mut table, op));
        assert_eq!(table, fresh(new), "seed {seed}");
    }
}

#[test]
fn a_packet_traced_through_the_table_gets_the_evaluators_verdict() {
    let flows = flows();
    let (mut passed, mut denied) = (0, 0);
    for seed in 0..200 {
        let cluster = World::new(seed).model();
        let table = fresh(&cluster);
        for flow in &flows {
            let verdict = cluster.evaluate(flow);
            let is_local =
                |direction| cluster.holder(flow.subject(direction)).is_some_and(|pod| *pod.node == *NODES[0]);
            let expected = Direction::ALL.into_iter().all(|end| {
                if is_local(end) {
                    verdict[end].passes()
                } else {
                    !fixtures::is_closed(&cluster, 0, flow.subject(end))
                }
            });
            let trace = table.trace(Hook::Forward, &packet(flow));
            assert_eq!(trace.accepted, expected, "seed {seed}: {flow:?}\n{verdict:?}\n{trace}");
            *if expected { &mut passed } else { &mut denied } += 1;
        }
    }
    assert!(
        passed > 20_000 && denied > 10_000,
        "the clusters are too uniform: {passed} passed, {denied} denied"
    );
}
