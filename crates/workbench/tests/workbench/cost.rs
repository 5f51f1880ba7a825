//! The work of `reach` follows its input and its output. It is counted, not timed.

use fixtures::{
    Pod, cluster_policy, policy,
    workload::{self, PODS_PER_NAMESPACE, Workload},
};
use podfence_workbench::reach::reach;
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
