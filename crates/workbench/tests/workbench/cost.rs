//! The work of `reach` and `diff` follows their input and their output. It is counted, not timed.

use fixtures::{
    Pod, cluster_policy, policy,
    workload::{self, PODS_PER_NAMESPACE, Workload},
};
use podfence_workbench::{
    addressing::{Addressing, Family},
    diff::diff,
    matrix::Matrix,
    pod_classes::PodClasses,
    reach::{Selectors, reach},
    render,
};
use serde_json::{Value, json};

use crate::support::{inventory, with_matrix};

/// A pod in each namespace, with nothing else in common.
fn lonely(namespaces: usize) -> impl Iterator<Item = Value> {
    (0..namespaces)
        .map(|index| Pod::new(&format!("n{index}/p"), 0, 2).port("dns", "UDP", 53).addresses(&[]).0)
}

fn assert_follows(shape: &str, objects: Vec<Value>) {
    let (evaluated, listed) = with_matrix(&inventory(&objects), None, |matrix| {
        let listed = reach(matrix, None).count();
        (matrix.evaluated(), listed)
    });
    assert!(
        listed > 0 && evaluated <= 12 * (objects.len() + listed),
        "{shape}: {evaluated} verdicts for {listed} connections"
    );
}

#[test]
fn ordinary_applications_are_not_evaluated_pair_by_pair() {
    let pods = (0..12).flat_map(|namespace| {
        (0..PODS_PER_NAMESPACE).map(move |number| Workload(12).pod(namespace, number).0)
    });
    assert_follows("applications", pods.chain((0..12).flat_map(workload::policies)).collect());
}

#[test]
fn wide_rules_that_never_meet_cost_no_pair() {
    let everyone = json!([{"namespaceSelector": {}}]);
    let wide = (0..300).map(|index| {
        let spec = json!({"ingress": [{"ports": [{"port": 8000 + index}]}], "egress": [{"to": everyone, "ports": [{"port": "dns", "protocol": "UDP"}, {"port": 443}]}]});
        policy(&format!("n{index}/wide"), spec)
    });
    assert_follows("wide rules", lonely(300).chain(wide).collect());

    let rule = |action, port: Option<u16>| {
        let protocols = port.map(|port| json!([{"tcp": {"destinationPort": {"number": port}}}]));
        json!({"action": action, "from": [{"namespaces": {}}], "protocols": protocols})
    };
    let tier = |tier, rules| {
        cluster_policy(
            &str::to_lowercase(tier),
            json!({"tier": tier, "priority": 0, "subject": {"namespaces": {}}, "ingress": rules}),
        )
    };
    let tiers =
        [tier("Admin", json!([rule("Pass", Some(80))])), tier("Baseline", json!([rule("Deny", None)]))];
    assert_follows("a baseline that denies", lonely(300).chain(tiers).collect());
}

#[test]
fn names_are_not_evaluated_block_by_block() {
    let names = (0..12).map(|rule| {
        let names = Vec::from_iter((0..25).map(|index| format!("host{index}.zone{rule}.example.com")));
        json!({"action": "Accept", "to": [{"domainNames": names}]})
    });
    let blocks = (0..12).map(|rule| {
        let networks = Vec::from_iter((0..25).map(|index| format!("11.{rule}.{}.0/24", 2 * index)));
        json!({"action": "Deny", "to": [{"networks": networks}]})
    });
    let spec = json!({"tier": "Admin", "priority": 0, "subject": {"namespaces": {}}, "egress": Value::from_iter(blocks.chain(names))});
    assert_follows("names", lonely(3).chain([cluster_policy("names", spec)]).collect());
}

#[test]
fn selectors_that_match_nothing_are_not_evaluated_pair_by_pair() {
    let objects = Vec::from_iter((0..30).flat_map(workload::policies));
    with_matrix(&inventory(&objects), Some(Family::IPv4), |matrix| {
        let listed = Selectors::new(matrix).connections(None).count();
        assert!(listed > 0 && matrix.evaluated() <= 6 * listed, "{} for {listed}", matrix.evaluated());
    });
}

/// The verdicts and the bytes of text for a change to an open cluster, with two workloads in each namespace.
fn cost_of_first(namespaces: usize, policies: impl Fn(usize) -> Option<Value>) -> [usize; 2] {
    let pods = (0..2 * namespaces).map(|index| {
        let pod = Pod::new(&format!("n{:03}/p{}", index / 2, index % 2), 0, 2).addresses(&[]);
        pod.labels(json!({"app": format!("p{}", index % 2)})).port("http", "TCP", 1000 + index as u16).0
    });
    let before = Vec::from_iter(pods);
    let policies =
        (0..namespaces).filter_map(|index| Some(policy(&format!("n{index:03}/first"), policies(index)?)));
    let sides = [inventory(&before), inventory(&Vec::from_iter(before.iter().cloned().chain(policies)))];
    let addressing = Addressing::new(&sides.each_ref(), &[], Some(Family::IPv4));
    let classes = sides.each_ref().map(|inventory| PodClasses::new(inventory, &addressing));
    let (matrices, mut text) = (classes.each_ref().map(Matrix::new), Vec::new());
    let diff = diff(matrices.each_ref(), None);
    render::diff::text(&mut text, &diff).unwrap();
    assert!(diff.closed.len() >= 2 * namespaces);
    [matrices.iter().map(Matrix::evaluated).sum(), text.len()]
}

#[test]
fn a_first_policy_for_twice_the_workloads_costs_about_twice_as_much() {
    let deny = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
    let own = json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]});
    let from = json!([{"podSelector": {"matchLabels": {"app": "p1"}}}]);
    let one = json!({"podSelector": {"matchLabels": {"app": "p0"}}, "ingress": [{"from": from, "ports": [{"port": "http"}]}]});
    for (spec, every) in
        [(&one, usize::MAX), (&deny, usize::MAX), (&deny, 1), (&own, 1), (&own, 2), (&one, 1)]
    {
        let [small, large] =
            [30, 60].map(|size| cost_of_first(size, |index| (index % every == 0).then(|| spec.clone())));
        assert!(
            (0..2).all(|at| 10 * large[at] <= 22 * small[at]),
            "{spec} in 1 of {every}: {small:?} {large:?}"
        );
    }
}
