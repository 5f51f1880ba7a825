//! The groups of `diff` stand for exactly the connections that change.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use fixtures::policy;
use itertools::iproduct;
use podfence_workbench::{
    addressing::{Addressing, Family},
    diff::{Line, diff},
    matrix::Matrix,
    pod_classes::PodClasses,
    reach::{ConnectionPeer, reach},
};
use serde_json::{Value, json};

use crate::support::inventory;

/// Bare pods and Deployments in five namespaces, with policies that match few of them or many.
fn objects(rng: &mut Rng, policies: usize) -> Vec<Value> {
    let mut objects = Vec::new();
    for (namespace, app) in iproduct!(0..5, 0..5).filter(|_| rng.u8(..30) > 0) {
        let labels = json!({"app": format!("a{app}"), "side": format!("s{}", app % 2)});
        let metadata =
            json!({"namespace": format!("n{namespace}"), "name": format!("a{app}"), "labels": labels});
        let spec = json!({"containers": [{"name": "main", "ports": [{"name": "http", "containerPort": 80 + app % 2}]}]});
        objects.push(match app {
            0 | 3 => json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            _ => json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": {"metadata": {"labels": labels}, "spec": spec}}}),
        });
    }
    for index in 0..policies {
        let [subject, pods] = [(); 2].map(|()| match rng.u8(..4) {
            0 => json!({"matchLabels": {"app": format!("a{}", rng.u8(..5))}}),
            1 => json!({"matchLabels": {"side": "s0"}}),
            _ => json!({}),
        });
        let peer = match rng.u8(..6) {
            0 => json!({"podSelector": pods, "namespaceSelector": {}}),
            1 => json!({"ipBlock": {"cidr": rng.choice(["0.0.0.0/1", "128.0.0.0/1"])}}),
            _ => json!({"podSelector": pods}),
        };
        let ports = rng.choice([json!([]), json!([{"port": 80}]), json!([{"port": "http"}])]).unwrap();
        let (kind, rules, peers) =
            rng.choice([("Ingress", "ingress", "from"), ("Egress", "egress", "to")]).unwrap();
        let spec =
            json!({"podSelector": subject, "policyTypes": [kind], rules: [{peers: [peer], "ports": ports}]});
        let namespaces = if rng.bool() { 0..5 } else { index % 5..index % 5 + 1 };
        objects.extend(namespaces.map(|namespace| policy(&format!("n{namespace}/p{index}"), spec.clone())));
    }
    objects
}

/// The ends that a line's words stand for.
fn read(text: &str, all: &BTreeSet<String>) -> BTreeSet<String> {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return [text.into()].into();
    }
    if let Some((most, others)) = text.split_once(" except ") {
        let others = others.trim_matches(['(', ')']);
        return &read(most, all) - &read(others, all);
    }
    let is_meant = |name: &&String| {
        text.split(", ").any(|item| match item.strip_prefix("all workloads in ") {
            Some(namespace) => name.starts_with(&format!("{namespace}/")),
            None => item == "all workloads" || item == *name,
        })
    };
    all.iter().filter(is_meant).cloned().collect()
}

#[test]
fn the_lines_and_the_pairs_are_the_difference_of_two_lists_of_reach() {
    let (mut grouped, mut excepted) = (0, 0);
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let sides = [seed % 3, 1 + seed % 4].map(|policies| inventory(&objects(&mut rng, policies as usize)));
        let all = BTreeSet::from_iter(
            sides.iter().flat_map(|side| &side.workloads).map(|each| each.id.to_string()),
        );
        let addressing = Addressing::new(&sides.each_ref(), &[], Some(Family::IPv4));
        let classes = sides.each_ref().map(|inventory| PodClasses::new(inventory, &addressing));
        let (matrices, namespace) = (classes.each_ref().map(Matrix::new), (seed % 5 == 0).then_some("n1"));
        let reached = matrices.each_ref().map(|matrix| {
            let inside = reach(matrix, namespace).filter(|each| {
                [&each.from, &each.to].iter().all(|end| matches!(end, ConnectionPeer::Workload(_)))
            });
            BTreeMap::from_iter(inside.map(|each| ([each.from.brief(), each.to.brief()], each.ports)))
        });
        let diff = diff(matrices.each_ref(), namespace);
        for (gains, changes) in [&diff.closed, &diff.opened].into_iter().enumerate() {
            let mut pairs = Vec::from_iter(
                changes
                    .connections()
                    .map(|each| ([each.from.brief(), each.to.brief()], each.describe_ports())),
            );
            pairs.sort();
            assert_eq!(pairs.len(), changes.len(), "seed {seed}");
            let gained = reached[gains].iter().filter_map(|(ends, ports)| {
                let ports =
                    reached[1 - gains].get(ends).map_or(ports.clone(), |others| ports.without(others));
                (!ports.is_empty()).then(|| (ends.clone(), ports.to_string()))
            });
            let inside = pairs.iter().filter(|(ends, _)| ends.iter().all(|end| all.contains(end)));
            assert!(inside.cloned().eq(gained), "seed {seed}");

            let mut said = Vec::new();
            for Line { from, to, ports, except } in changes.lines() {
                grouped += usize::from(from.contains("all workloads") || to.contains("all workloads"));
                excepted += except.len();
                let except =
                    Vec::from_iter(except.iter().map(|ends| ends.each_ref().map(|end| read(end, &all))));
                for (from, to) in iproduct!(read(&from, &all), Vec::from_iter(read(&to, &all))) {
                    let is_excepted = except
                        .iter()
                        .any(|[sources, others]| sources.contains(&from) && others.contains(&to));
                    if !is_excepted && (from != to || !from.contains("/Pod/")) {
                        said.push(([from, to], ports.clone()));
                    }
                }
            }
            said.sort();
            assert_eq!(said, pairs, "seed {seed}");
        }
    }
    assert!(grouped > 100 && excepted > 20, "{grouped} {excepted}");
}
