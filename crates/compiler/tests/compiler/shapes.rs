//! What users really write takes a small table, and little work to find.

use fastrand::Rng;
use fixtures::{
    Pod,
    hostile::{all_except, empty_sets, many_selectors},
    model, namespace, parse,
    workload::remote_addresses,
};
use policy::{Direction, Flow, Protocol};
use serde_json::{Value, json};

use crate::{
    node::Node,
    tenants::{address, objects, passes, sets, tenants},
};

#[test]
fn all_except_costs_what_it_leaves_out_and_all_pods_are_held_once() {
    let node = Node::new(&tenants(20, (0..20).map(|tenant| all_except(1, tenant))));
    assert_eq!(sets(&node.table), (2 + 2 * 20, 2 * (1_000 + 20) + 2 * 20 * 50));

    let from = |team| passes(&node.table, remote_addresses(team, 7)[0], 3, 80);
    assert_eq!([2, 3, 4].map(from), [true, false, true]);
    // A pod that the node has not heard of is left out of no set.
    assert!(!passes(&node.table, remote_addresses(2, 200)[0], 3, 80));
}

#[test]
fn equal_peers_are_held_once_across_namespaces() {
    let size = |count| sets(&Node::new(&tenants(5, (0..count).map(|_| all_except(3, 0)))).table).0;
    assert_eq!([1, 30].map(size), [2 + 2 * 3; 2]);
}

#[test]
fn thousands_of_selectors_are_not_evaluated_for_each_pod() {
    let all = objects(20, [many_selectors(9_000, 0), vec![]]);
    let mut node = Node::new(&model(&all));
    let at_start = node.engine.stats().selector_evaluations;
    assert!(at_start < 100_000, "{at_start}");
    assert!(passes(&node.table, remote_addresses(0, 1)[0], 0, 80));

    node.go_to(&model(all.iter().chain([&Pod::new("tenant1/new", 0, 99).0])));
    let for_a_new_pod = node.engine.stats().selector_evaluations - at_start;
    assert!(for_a_new_pod < 20, "{for_a_new_pod}");
}

#[test]
fn a_large_policy_has_no_set_for_peers_that_are_not_there_until_one_comes() {
    let all = objects(0, [empty_sets(2_499, 0), empty_sets(2_499, 1), empty_sets(2_499, 2)]);
    let mut node = Node::new(&model(&all));
    assert_eq!((sets(&node.table), node.suspended()), ((0, 0), vec![]));

    let peer = Pod::new("tenant1/peer", 1, 2).labels(json!({"k": "s1-77"})).0;
    let source = fixtures::pod_addresses(1, 2)[0];
    node.step_to(&model(all.iter().chain([&peer])));
    assert_eq!(
        (sets(&node.table), [0, 1].map(|tenant| passes(&node.table, source, tenant, 80))),
        ((2, 2), [false, true])
    );
    node.step_to(&model(&all));
    assert_eq!((sets(&node.table), passes(&node.table, source, 1, 80)), ((0, 0), false));
}

#[test]
fn a_single_block_takes_no_set() {
    let rule = |block: Value| vec![json!({"from": [{"ipBlock": block}]})];
    let rules = [
        rule(json!({"cidr": "11.0.0.0/9"})),
        rule(json!({"cidr": "11.0.0.0/8", "except": ["11.192.0.0/10"]})),
    ];
    let table = Node::new(&tenants(0, rules)).table;
    assert_eq!(sets(&table), (1, 1));
    let verdicts = |source| [0, 1].map(|tenant| passes(&table, parse(source), tenant, 80));
    assert_eq!(
        ["11.127.0.1", "11.128.0.1", "11.192.0.1"].map(verdicts),
        [[true, true], [false, true], [false, false]]
    );
}

/// Lists this long are matched by a scan of all pods, which the small random clusters never need.
#[test]
fn long_lists_of_selectors_match_what_the_evaluator_does() {
    let mut outcomes = [0; 2];
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let labels = |rng: &mut Rng| {
            Value::from_iter(
                (0..4)
                    .map(|key| (key, rng.u8(..6)))
                    .filter(|(_, value)| *value < 3)
                    .map(|(key, value)| (format!("k{key}"), format!("v{value}"))),
            )
        };
        let operators =
            if seed % 2 == 0 { &["In", "NotIn", "Exists", "DoesNotExist"][..] } else { &["In", "Exists"] };
        let selector = |rng: &mut Rng| {
            let requirement = |key| {
                let operator = operators[rng.usize(..operators.len())];
                let values = Vec::from_iter(
                    (0..rng.u8(1..3))
                        .filter(|_| operator.ends_with("In"))
                        .map(|_| format!("v{}", rng.u8(..3))),
                );
                json!({"key": format!("k{key}"), "operator": operator, "values": values})
            };
            json!({"matchExpressions": Value::from_iter((0..3).map(requirement))})
        };
        let peers = (0..150)
            .map(|_| json!({"namespaceSelector": selector(&mut rng), "podSelector": selector(&mut rng)}));
        let mut all = objects(0, [vec![json!({"from": Value::from_iter(peers)})]]);
        for team in 0..45 {
            all.push(namespace(&format!("team{team}"), labels(&mut rng)));
            let pod = |number| {
                Pod::new(&format!("team{team}/pod{number}"), 1, 0).addresses(&remote_addresses(team, number))
            };
            all.extend((0..50).map(|number| pod(number).labels(labels(&mut rng)).0));
        }
        let cluster = model(&all);
        let node = Node::new(&cluster);
        assert!(node.engine.stats().selector_evaluations < 40_000);
        for source in (0..45).flat_map(|team| [0, 49].map(|number| remote_addresses(team, number)[0])) {
            let flow = Flow::new(source, address(0), Some((Protocol::Udp, 80)));
            let expected = cluster.evaluate(&flow)[Direction::Ingress].passes();
            assert_eq!(passes(&node.table, source, 0, 80), expected, "seed {seed}: {source}");
            outcomes[usize::from(expected)] += 1;
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}

#[test]
fn a_port_with_two_names_is_one_member() {
    let named = json!({"ports": [{"protocol": "UDP", "port": "dns"}, {"protocol": "UDP", "port": "domain"}]});
    let all = objects(0, [[empty_sets(70, 0), vec![named]].concat()]);
    let with = |pods: u8| {
        let pod = |number| {
            Pod::new(&format!("tenant0/dns{number}"), 0, 3 + number)
                .port("dns", "UDP", 53)
                .port("domain", "UDP", 53)
                .0
        };
        model(all.iter().chain(&Vec::from_iter((0..pods).map(pod))))
    };
    let mut node = Node::new(&with(2));
    node.go_to(&with(1));
    assert!(passes(&node.table, parse("11.0.0.1"), 1, 53));
}
