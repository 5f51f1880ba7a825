//! What a namespace may cost, and who is to blame for a chain or a set.

use std::net::Ipv4Addr;

use fixtures::{Pod, model, namespace, policy};
use policy::{Cluster, Id};
use serde_json::{Value, json};

use crate::node::Node;

fn cluster(objects: impl IntoIterator<Item = Value>) -> Cluster {
    let fixed = ["a", "b"].into_iter().zip(2..).flat_map(|(name, number)| {
        [namespace(name, json!({})), Pod::new(&format!("{name}/pod"), 0, number).0]
    });
    model(&Vec::from_iter(fixed.chain(objects)))
}

fn admits(id: &str, rules: impl IntoIterator<Item = Value>) -> Value {
    policy(id, json!({"podSelector": {}, "ingress": Vec::from_iter(rules)}))
}

/// A rule with a set of its own, which holds every pod.
fn everyone(index: usize) -> Value {
    let other = json!({"matchExpressions": [{"key": format!("k{index}"), "operator": "DoesNotExist"}]});
    let named = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "Exists"}]});
    json!({"from": [{"namespaceSelector": named, "podSelector": other}]})
}

fn remote_pods(count: u32) -> impl Iterator<Item = Value> {
    (0..count).map(|index| {
        Pod::new(&format!("b/remote{index}"), 1, 0)
            .addresses(&[Ipv4Addr::from_bits(0x0b00_0000 + index).into()])
            .0
    })
}

#[test]
fn a_namespace_past_a_limit_loses_its_largest_policy_and_has_it_back_when_there_is_room() {
    let sized = |id, rules: std::ops::Range<usize>| admits(id, rules.map(everyone));
    let (large, small, other) =
        (sized("a/large", 0..1500), sized("a/small", 1500..2501), sized("b/other", 0..2500));
    let over = cluster([large.clone(), small, other.clone()]);
    let mut node = Node::new(&cluster([large.clone(), other.clone()]));
    assert_eq!(node.suspended(), [""; 0]);

    node.go_to(&over);
    assert_eq!(node.suspended(), ["a/large"]);
    assert_eq!(node.table, Node::new(&over).table);
    let at_the_limit = cluster([large, sized("a/small", 1500..2500), other]);
    node.go_to(&at_the_limit);
    assert_eq!(node.suspended(), [""; 0]);
}

#[test]
fn a_policy_counts_once_for_each_chain_that_it_is_part_of_and_a_shared_set_counts_once() {
    let ports = Vec::from_iter((0..9_000).map(|index| json!({"port": 1 + 2 * index})));
    let with_pods = |count: u8| {
        let own = (0..count).flat_map(|number| {
            let selector = json!({"matchLabels": {"pod": format!("pod{number}")}});
            [
                Pod::new(&format!("a/pod{number}"), 0, 10 + number).0,
                policy(&format!("a/own{number}"), json!({"podSelector": selector})),
            ]
        });
        Node::new(&cluster(own.chain([admits("a/wide", [json!({"ports": ports})])])))
    };
    assert_eq!([4, 5].map(|count| with_pods(count).suspended().len()), [0, 1]);

    let alike = (0..3_000).map(|index| admits(&format!("a/policy{index}"), [everyone(0)]));
    assert_eq!(Node::new(&cluster(alike)).suspended(), [""; 0]);
}

#[test]
fn policies_that_allow_nothing_add_few_rules_however_many_they_are() {
    let node = Node::new(&cluster((0..500).map(|index| admits(&format!("a/policy{index}"), []))));
    assert!(node.table.chains.values().all(|chain| chain.rules.len() < 20));
}

#[test]
fn sets_that_outgrow_the_limit_are_found_at_once_and_those_that_shrink_by_a_recheck() {
    let wide = admits("a/wide", (0..1_000).map(everyone));
    let small = cluster(remote_pods(10).chain([wide.clone()]));
    let mut node = Node::new(&small);
    assert_eq!(node.suspended(), [""; 0]);

    let grown = cluster(remote_pods(500).chain([wide]));
    node.go_to(&grown);
    assert!(node.engine.faults()[&Id::new("a", "wide")].contains("500000 set elements"));
    assert_eq!(Node::new(&grown).suspended(), ["a/wide"]);

    node.go_to(&small);
    node.engine.recheck_limits();
    node.apply(vec![]);
    assert_eq!(node.table, Node::new(&small).table);
}

#[test]
fn a_set_is_blamed_on_the_policies_that_use_it_and_a_chain_on_its_largest() {
    let policies = [
        admits("a/one", [everyone(0)]),
        admits("a/two", [everyone(1), everyone(2)]),
        admits("b/one", [everyone(0)]),
    ];
    let mut node = Node::new(&cluster(policies));
    let blame = |name: &str| {
        Vec::from_iter(node.compiler.blame(name, &node.engine).iter().map(Id::to_string)).join(" ")
    };
    let names = node.table.sets.keys().chain(node.table.chains.keys());
    let mut blamed = Vec::from_iter(
        names
            .filter(|name| !name.starts_with("peers6"))
            .map(|name| blame(name))
            .filter(|ids| !ids.is_empty()),
    );
    blamed.sort();
    assert_eq!(blamed, ["a/one b/one", "a/two", "a/two", "a/two", "b/one"]);

    let whole = node.table.clone();
    assert_eq!([0, 1].map(|_| node.engine.refuse(&Id::new("a", "two"), "no".into())), [true, false]);
    node.apply(vec![]);
    assert_eq!(
        node.table,
        Node::new(&cluster([
            admits("a/one", [everyone(0)]),
            admits("a/two", []),
            admits("b/one", [everyone(0)])
        ]))
        .table
    );
    node.engine.retry_refused();
    node.apply(vec![]);
    assert_eq!(node.table, whole);
}
