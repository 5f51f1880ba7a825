//! What all the policies of a node may take together.

use fixtures::{
    cluster_policy,
    hostile::{admits, small_sets, wide_sets},
    model, namespace,
    workload::remote_addresses,
};
use podfence_compiler::Settings;
use policy::{Id, MemoryLimit};
use serde_json::json;

use crate::{
    node::Node,
    tenants::{objects, passes, sets, tenants},
};

/// It has room for about 30 sets of 1,000 addresses.
fn small_limit() -> Settings {
    Settings { memory_limit: MemoryLimit(32 << 20), ..Settings::default() }
}

#[test]
fn past_the_budget_the_largest_tenant_fails_closed_and_is_back_when_there_is_room() {
    let sized =
        |sizes: [usize; 3]| tenants(10, sizes.into_iter().zip(0..).map(|(size, salt)| wide_sets(size, salt)));
    let (over, under) = (sized([14, 18, 10]), sized([4, 18, 10]));
    assert_eq!(Node::new(&over).suspended(), [""; 0]);

    let mut node = Node::with(small_limit(), &under);
    let verdicts =
        |node: &Node| [0, 1, 2].map(|tenant| passes(&node.table, remote_addresses(5, 1)[0], tenant, 80));
    assert_eq!(verdicts(&node), [true; 3]);
    node.step_to(&over);
    node.finish();
    assert_eq!(verdicts(&node), [true, false, true]);
    assert!(node.engine.faults()[&Id::new("tenant1", "policy")].contains("16 MiB of the agent's memory"));
    assert_eq!(
        (node.engine.stats().past_the_budget, &node.table),
        (1, &Node::with(small_limit(), &over).table)
    );

    node.step_to(&under);
    node.finish();
    assert_eq!((verdicts(&node), node.engine.stats().past_the_budget), ([true; 3], 0));
}

#[test]
fn the_largest_tenant_keeps_its_small_policies_and_the_cluster_wide_ones_come_first() {
    let peers = wide_sets(22, 9).into_iter().map(
        |rule| json!({"action": "Deny", "from": [{"namespaces": rule["from"][0]["namespaceSelector"]}]}),
    );
    let subject = json!({"namespaces": {"matchLabels": {"kubernetes.io/metadata.name": "tenant0"}}});
    let admin = cluster_policy(
        "admin",
        json!({"tier": "Admin", "priority": 1, "subject": subject, "ingress": Vec::from_iter(peers)}),
    );
    let mut all = objects(10, [wide_sets(1, 0), wide_sets(15, 1)]);
    all.push(admits("tenant1/small", wide_sets(2, 2)));
    assert_eq!(Node::with(small_limit(), &model(&all)).suspended(), [""; 0]);
    all.push(admin);
    assert_eq!(Node::with(small_limit(), &model(&all)).suspended(), ["tenant1/policy"]);
}

#[test]
fn the_namespaces_together_have_a_bounded_number_of_sets() {
    let node = Node::new(&tenants(0, [small_sets(2_499, 0), small_sets(2_400, 1), small_sets(1_000, 2)]));
    assert_eq!((node.suspended(), sets(&node.table).0), (vec!["tenant0/policy".into()], 2 * 3_400));
}

#[test]
fn one_event_cannot_fill_the_table_past_the_limits() {
    let labelled = |index| {
        let any = json!({"key": "open", "operator": "In", "values": ["yes", format!("v{index}")]});
        json!({"from": [{"namespaceSelector": {"matchExpressions": [any]}}]})
    };
    // The empty sets of small policies are in the table.
    let mut all = objects(0, [vec![], vec![labelled(0)]]);
    all.extend((0..10).map(|number| {
        admits(
            &format!("tenant0/policy{number:02}"),
            (0..60).map(|index| labelled(60 * number + index)).collect(),
        )
    }));
    let pod = |number: usize| {
        fixtures::Pod::new(&format!("crowd/pod{number}"), 1, 0)
            .addresses(&remote_addresses(number / 50, number % 50))
            .0
    };
    all.extend((0..1_000).map(pod));
    let with_label = |value: &str| model(all.iter().chain([&namespace("crowd", json!({"open": value}))]));
    let settings = || Settings { memory_limit: MemoryLimit(256 << 20), ..Settings::default() };
    let (mut node, open) = (Node::with(settings(), &with_label("no")), with_label("yes"));

    open.since(&node.cluster).into_iter().for_each(|event| node.engine.apply(event));
    let changes = node.engine.next_changes();
    assert!(changes.len() < 300_000, "{} changes, of 1,200,000 that the event asks for", changes.len());
    node.compiler.apply(changes);
    assert!(passes(node.compiler.table(), remote_addresses(19, 49)[0], 1, 80));
    assert!(*node.compiler.table() == Node::with(settings(), &open).table);
}
