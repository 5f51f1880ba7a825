//! `reach`, `diff` and `explain` against the evaluator, in random clusters.

use fixtures::random::{World, flows};
use podfence_workbench::{
    addressing::{Addressing, Family},
    diff::diff,
    endpoints::PortSpec,
    explain::{Explainer, Verdict},
    matrix::Matrix,
    pod_classes::PodClasses,
    reach::{Connection, ConnectionPeer, reach},
};
use policy::{AddressSet, Block, Cluster, Decision, Flow};
use serde_json::json;

use crate::support::{give_owners, inventory, is_about, is_listed, model, objects, with_matrix};

fn lists(connections: &[Connection<'_>], cluster: &Cluster, flow: &Flow) -> bool {
    connections
        .iter()
        .any(|connection| connection.ports.contains(flow.port) && is_about(connection, cluster, flow))
}

fn flows_of(family: Family) -> Vec<Flow> {
    flows().into_iter().filter(|flow| Family::of(flow.source) == family).collect()
}

#[test]
fn reach_lists_exactly_what_the_evaluator_allows() {
    let mut counts = [0, 0];
    for seed in 0..150 {
        let objects = objects(&World::new(seed), seed);
        let (cluster, inventory) = (model(&objects, &[]), inventory(&objects));
        for family in Family::ALL {
            with_matrix(&inventory, Some(family), |matrix| {
                let connections = Vec::from_iter(reach(matrix, None));
                assert!(connections.iter().all(|connection| !connection.partly), "seed {seed}");
                for flow in flows_of(family).iter().filter(|flow| is_listed(&cluster, flow)) {
                    let allowed = cluster.evaluate(flow).allowed();
                    assert_eq!(lists(&connections, &cluster, flow), allowed, "seed {seed}: {flow:?}");
                    counts[usize::from(allowed)] += 1;
                }
                let in_east = |end: &ConnectionPeer<'_>| matches!(end, ConnectionPeer::Workload(id) if id.namespace == "east");
                let filtered = connections
                    .iter()
                    .filter(|connection| in_east(&connection.from) || in_east(&connection.to));
                assert!(reach(matrix, Some("east")).eq(filtered.cloned()), "seed {seed}");
            });
        }
    }
    assert!(counts.iter().all(|count| *count > 20_000), "{counts:?}");
}

#[test]
fn trusted_sources_pass_ingress_and_not_egress() {
    let blocks = ["10.244.1.2/31", "192.168.0.0/16"]
        .map(|cidr| Block { cidr: cidr.parse().unwrap(), except: Vec::new() });
    let (trusted, mut passed) = (AddressSet::union(&blocks), 0);
    for seed in 0..20 {
        let objects = objects(&World::new(seed), seed);
        let (cluster, mut inventory) = (model(&objects, &[]), inventory(&objects));
        inventory.agent.trusted_sources = trusted.clone();
        with_matrix(&inventory, Some(Family::IPv4), |matrix| {
            let connections = Vec::from_iter(reach(matrix, None));
            for flow in flows_of(Family::IPv4).iter().filter(|flow| is_listed(&cluster, flow)) {
                let verdict = cluster.evaluate(flow);
                let allowed =
                    verdict.egress.passes() && (verdict.ingress.passes() || trusted.contains(flow.source));
                assert_eq!(lists(&connections, &cluster, flow), allowed, "seed {seed}: {flow:?}");
                passed += usize::from(allowed && !verdict.allowed());
            }
        });
    }
    assert!(passed > 100, "{passed}");
}

#[test]
fn a_workload_has_what_any_of_its_pods_has_and_says_when_they_differ() {
    let mut differing = 0;
    for seed in 0..150 {
        let mut objects = objects(&World::new(seed), seed);
        give_owners(&mut objects);
        let cluster = model(&objects, &[]);
        with_matrix(&inventory(&objects), None, |matrix| {
            let connections = Vec::from_iter(reach(matrix, None));
            for flow in flows().iter().filter(|flow| is_listed(&cluster, flow)) {
                let listed = connections
                    .iter()
                    .find(|each| each.ports.contains(flow.port) && is_about(each, &cluster, flow));
                match cluster.evaluate(flow).allowed() {
                    true => assert!(listed.is_some(), "seed {seed}: {flow:?}"),
                    false => {
                        assert!(listed.is_none_or(|connection| connection.partly), "seed {seed}: {flow:?}")
                    }
                }
                differing += usize::from(listed.is_some_and(|connection| connection.partly));
            }
        });
    }
    assert!(differing > 1_000);
}

#[test]
fn a_pod_with_no_address_gets_the_verdict_that_it_will_have_unless_a_guess_is_admitted() {
    let mut sure = 0;
    for (seed, family) in (0..300).flat_map(|seed| Family::ALL.map(|family| (seed, family))) {
        let mut objects = objects(&World::new(seed), seed);
        let cluster = model(&objects, &[]);
        objects
            .iter_mut()
            .filter(|object| object["kind"] == "Pod")
            .for_each(|pod| pod["status"] = json!({"phase": pod["status"]["phase"]}));
        let inventory = inventory(&objects);
        let addressing = Addressing::new(&[&inventory], &[], Some(family));
        let classes = PodClasses::new(&inventory, &addressing);
        if classes.has_guesses() {
            continue;
        }
        let matrix = Matrix::new(&classes);
        let connections = Vec::from_iter(reach(&matrix, None));
        for flow in flows_of(family).iter().filter(|flow| is_listed(&cluster, flow)) {
            assert_eq!(
                lists(&connections, &cluster, flow),
                cluster.evaluate(flow).allowed(),
                "seed {seed}: {flow:?}"
            );
        }
        sure += 1;
    }
    assert!((50..550).contains(&sure), "{sure}");
}

#[test]
fn diff_lists_exactly_the_verdicts_that_change() {
    let mut changes = 0;
    for seed in 0..60 {
        let mut world = World::new(seed);
        let before = objects(&world, seed);
        (0..3).for_each(|_| world.step());
        let after = objects(&world, seed);
        let (clusters, inventories) = (
            [&before, &after].map(|objects| model(objects, &[])),
            [&before, &after].map(|objects| inventory(objects)),
        );
        for family in Family::ALL {
            let addressing = Addressing::new(&inventories.each_ref(), &[], Some(family));
            let classes = inventories.each_ref().map(|inventory| PodClasses::new(inventory, &addressing));
            let matrices = classes.each_ref().map(Matrix::new);
            let (same, diff) = (diff([&matrices[0]; 2], None), diff(matrices.each_ref(), None));
            assert!(same.opened.is_empty() && same.closed.is_empty(), "seed {seed}");
            let changed = [&diff.opened, &diff.closed].map(|changes| Vec::from_iter(changes.connections()));
            let stays = |address| {
                clusters[0].holder(address).map(|pod| &pod.id)
                    == clusters[1].holder(address).map(|pod| &pod.id)
            };
            for flow in flows_of(family)
                .iter()
                .filter(|flow| is_listed(&clusters[0], flow) && stays(flow.source) && stays(flow.destination))
            {
                let [was, is] = clusters.each_ref().map(|cluster| cluster.evaluate(flow).allowed());
                let listed = changed.each_ref().map(|connections| lists(connections, &clusters[0], flow));
                assert_eq!(listed, [is && !was, was && !is], "seed {seed}: {flow:?}");
                changes += usize::from(was != is);
            }
        }
    }
    assert!(changes > 1_500, "{changes}");
}

pub fn port_of(flow: &Flow) -> PortSpec {
    flow.port.map_or("icmp".into(), |(protocol, number)| format!("{number}/{protocol}")).parse().unwrap()
}

#[test]
fn explain_gives_the_evaluators_verdict_and_rule_for_each_end() {
    let mut misses = 0;
    for seed in 0..150 {
        let objects = objects(&World::new(seed), seed);
        let (cluster, inventory) = (model(&objects, &[]), inventory(&objects));
        let addressing = Addressing::new(&[&inventory], &[], None);
        let classes = PodClasses::new(&inventory, &addressing);
        let mut explainer = Explainer::new(&classes, "east");
        // The evaluator takes a flow from a pod to itself for one that went through a Service.
        let flows = Vec::from_iter(flows().into_iter().filter(|flow| flow.source != flow.destination));
        for flow in fastrand::Rng::with_seed(seed).choose_multiple(flows, 150) {
            let explanation = explainer
                .explain(&flow.source.to_string(), &flow.destination.to_string(), Some(&port_of(&flow)))
                .unwrap();
            let (verdict, [path]) = (cluster.evaluate(&flow), &explanation.paths[..]) else {
                panic!("seed {seed}: {flow:?}")
            };
            assert_eq!(
                explanation.verdict,
                if verdict.allowed() { Verdict::Allowed } else { Verdict::Denied },
                "seed {seed}: {flow:?}"
            );
            for (side, end) in [(&path.egress, &verdict.egress), (&path.ingress, &verdict.ingress)] {
                let cited = Vec::from_iter(side.policies.iter().map(|citation| citation.object.id()));
                assert_eq!(side.allowed, end.passes());
                match end {
                    Decision::Open | Decision::Exempt => assert_eq!(cited, []),
                    Decision::Isolated(policies) => assert_eq!(cited, *policies),
                    Decision::Allowed(origin) | Decision::Denied(origin) => {
                        assert_eq!(cited, std::slice::from_ref(&origin.policy));
                        assert!(
                            side.policies[0]
                                .field
                                .path
                                .starts_with(&format!("spec.{}[{}]", origin.direction, origin.rule))
                        );
                    }
                }
                misses += usize::from(side.nearest_miss.is_some());
            }
        }
    }
    assert!(misses > 500, "{misses}");
}
