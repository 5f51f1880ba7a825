//! Cost follows the change. These tests count work and never time it.

use std::net::{IpAddr, Ipv4Addr};

use fixtures::{Pod, model, namespace, pod_addresses, policy};
use nft::{Element, Op};
use podfence_compiler::{Commit, Effect};
use policy::Cluster;
use serde_json::{Value, json};

use crate::node::Node;

fn pod(namespace: usize, index: usize, app: &str) -> Pod {
    let address = Ipv4Addr::from_bits(0x0b00_0000 + (namespace * 256 + index) as u32);
    // Only the first namespace has a pod on the measured node.
    let node = usize::from((namespace, index) != (0, 0));
    Pod::new(&format!("ns{namespace}/pod{index}"), node, 2)
        .labels(json!({"app": app}))
        .addresses(&[address.into()])
}

fn admits(id: &str, app: &str, peer: Value) -> Value {
    policy(
        id,
        json!({"podSelector": {"matchLabels": {"app": app}}, "ingress": [{"from": [peer], "ports": [{"port": 80}]}]}),
    )
}

fn app(name: &str) -> Value {
    json!({"podSelector": {"matchLabels": {"app": name}}})
}

/// Every namespace has the same labels and policies, so no index can tell them apart by those.
fn cluster(namespaces: usize) -> Cluster {
    let mut objects = Vec::new();
    for number in 0..namespaces {
        objects.push(namespace(&format!("ns{number}"), json!({})));
        objects.extend((0..10).map(|index| pod(number, index, &format!("app{index}")).0));
        objects.extend(
            (0..5).map(|index| {
                admits(&format!("ns{number}/policy{index}"), &format!("app{index}"), app("app1"))
            }),
        );
    }
    objects.push(admits(
        "ns0/watchers",
        "app0",
        json!({"namespaceSelector": {"matchLabels": {"role": "watch"}}}),
    ));
    model(&objects)
}

fn put(node: &mut Node, object: &Value) -> Vec<Commit> {
    node.apply(model([object]).since(&Cluster::default()))
}

fn ops(commits: &[Commit]) -> Vec<&Op> {
    commits.iter().flat_map(|commit| &commit.ops).collect()
}

#[test]
fn selector_evaluations_per_event_do_not_grow_with_the_cluster() {
    let events = [
        pod(0, 5, "app1").0,
        pod(1, 5, "app1").0,
        pod(0, 0, "app2").0,
        pod(0, 0, "app0").0,
        admits("ns0/new", "app0", app("app7")),
        admits("ns1/new", "app0", app("app7")),
        admits(
            "ns0/rare",
            "app0",
            json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "rare"}}}),
        ),
        pod(2, 5, "rare").0,
        namespace("ns2", json!({"role": "watch"})),
        namespace("ns1", json!({"role": "other"})),
    ];
    let costs = |namespaces| {
        let mut node = Node::new(&cluster(namespaces));
        events.each_ref().map(|event| {
            let before = node.engine.stats().selector_evaluations;
            put(&mut node, event);
            node.engine.stats().selector_evaluations - before
        })
    };
    let (small, large) = (costs(20), costs(400));
    assert_eq!(small, large);
    assert!(large.iter().sum::<u64>() > 20 && large.iter().all(|cost| *cost <= 30), "{large:?}");
}

#[test]
fn the_table_follows_the_local_pods_and_not_the_cluster() {
    assert_eq!(Node::new(&cluster(2)).table, Node::new(&cluster(100)).table);
}

#[test]
fn an_event_that_no_local_rule_rests_on_makes_no_commit() {
    let mut node = Node::new(&cluster(3));
    for object in [
        pod(1, 1, "changed").0,
        pod(0, 1, "app1").with("status.phase", "Unknown").0,
        pod(0, 0, "app0").terminating().0,
        admits("ns1/elsewhere", "app0", app("app2")),
        admits("ns0/unused", "app9", app("app2")),
        namespace("ns1", json!({"role": "other"})),
    ] {
        assert_eq!(put(&mut node, &object), [], "{object}");
    }
}

#[test]
fn a_peer_that_joins_moves_and_leaves_changes_only_its_own_elements() {
    let mut node = Node::new(&cluster(3));
    let (old, new): (IpAddr, IpAddr) = (fixtures::parse("11.0.0.5"), fixtures::parse("11.9.9.9"));
    let joined = put(&mut node, &pod(0, 5, "app1").0);
    let [Op::AddElements(set, _)] = ops(&joined)[..] else { panic!("{joined:?}") };
    let add = |address| Commit {
        effect: Effect::Allows,
        ops: vec![Op::AddElements(set.clone(), vec![(Element::Address(address), None)])],
    };
    let delete = |address| Commit {
        effect: Effect::Denies,
        ops: vec![Op::DeleteElements(set.clone(), vec![Element::Address(address)])],
    };
    assert_eq!(joined, [add(old)]);
    assert_eq!(put(&mut node, &pod(0, 5, "app1").addresses(&[new]).0), [delete(old), add(new)]);
    assert_eq!(put(&mut node, &pod(0, 5, "app5").addresses(&[new]).0), [delete(new)]);
}

#[test]
fn a_replica_shares_its_chain_and_writes_no_rule() {
    let mut node = Node::new(&cluster(1));
    let replica =
        Pod::new("ns0/replica", 0, 2).labels(json!({"app": "app0"})).addresses(&pod_addresses(0, 2)[..1]);
    let commits = put(&mut node, &replica.0);
    let touched: Vec<_> = (ops(&commits).into_iter())
        .map(|op| match op {
            Op::AddElements(set, elements) if elements.len() == 1 => &**set,
            other => panic!("{other:?}"),
        })
        .collect();
    let (counting, others) = touched.split_at(4);
    assert!(counting.iter().all(|set| set.starts_with("count_")), "{counting:?}");
    assert_eq!(others, ["hairpin4", "local_pods4", "ingress_pods4", "egress_pods4", "ingress_isolated4"]);
}

#[test]
fn equal_selectors_share_a_set_and_an_edit_rewrites_one_chain() {
    let mut node = Node::new(&cluster(1));
    let spelt_otherwise =
        json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["app1"]}]}});
    let commits = put(&mut node, &admits("ns0/watchers", "app0", spelt_otherwise));
    assert!(
        matches!(ops(&commits)[..], [Op::Rewrite(..), Op::DeleteSet(_), Op::DeleteSet(_)]),
        "{commits:?}"
    );
    assert_eq!(node.table.sets.keys().filter(|name| name.starts_with("peers")).count(), 2);
}
