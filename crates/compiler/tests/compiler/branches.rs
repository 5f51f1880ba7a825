//! Long chains, divided by port.

use fastrand::Rng;
use fixtures::{Pod, model, namespace, pod_addresses, policy};
use nft::{Hook, Op, Table};
use policy::{Cluster, Flow, Protocol};
use serde_json::{Value, json};

use crate::{
    node::{Node, packet},
    transitions::broken_promise,
};

fn rule(protocol: &str, first: u16, last: u16) -> Value {
    let from = json!([{"podSelector": {"matchLabels": {"pod": "client"}}}]);
    json!({"from": from, "ports": [{"protocol": protocol, "port": first, "endPort": last}]})
}

fn single(port: u16) -> Value {
    rule("TCP", port, port)
}

/// The server has the first policy, unless the two pods have traded places.
fn cluster(policies: [&[Value]; 2], traded: bool) -> Cluster {
    let mut objects = vec![namespace("a", json!({})), Pod::new("a/client", 1, 2).0];
    for (side, rules) in policies.into_iter().enumerate() {
        let labels = json!({"side": side.to_string()});
        let number = 2 + u8::from((side == 1) != traded);
        objects.push(Pod::new(&format!("a/server{number}"), 0, number).labels(labels.clone()).0);
        objects.push(policy(
            &format!("a/p{side}"),
            json!({"podSelector": {"matchLabels": labels}, "ingress": rules}),
        ));
    }
    model(&objects)
}

fn flow(protocol: Protocol, port: u16) -> Flow {
    let family = usize::from(port % 2);
    Flow {
        source: pod_addresses(1, 2)[family],
        destination: pod_addresses(0, 2)[family],
        port: Some((protocol, port)),
        sent_by: None,
        names: Vec::new(),
    }
}

fn depth(table: &Table, chain: &str) -> usize {
    let next = table.chains[chain].rules.iter().flat_map(|rule| rule.references());
    next.filter(|name| name.contains("/branch_")).map(|name| 1 + depth(table, name)).max().unwrap_or(0)
}

#[test]
fn a_divided_chain_gives_the_evaluators_verdict_on_every_port_that_is_near_a_rule() {
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let top = [300, 5000, u16::MAX][seed as usize % 3];
        let ranges = Vec::from_iter((0..300).map(|_| {
            let first = rng.u16(1..=top);
            (first, first.saturating_add(if rng.u8(..5) == 0 { rng.u16(..=top / 50) } else { 0 }))
        }));
        let rules = Vec::from_iter(
            ranges.iter().map(|&(first, last)| rule(["TCP", "UDP"][rng.usize(..2)], first, last)),
        );
        let cluster = cluster([&rules, &[]], false);
        let table = Node::new(&cluster).table;
        assert!((1..=8).contains(&table.chains.keys().map(|name| depth(&table, name)).max().unwrap()));
        for port in ranges.iter().flat_map(|&(first, last)| [first - 1, first, last, last.saturating_add(1)])
        {
            for flow in [Protocol::Tcp, Protocol::Udp].map(|protocol| flow(protocol, port)) {
                let trace = table.trace(Hook::Forward, &packet(&flow));
                assert_eq!(
                    trace.accepted,
                    cluster.evaluate(&flow).allowed(),
                    "seed {seed}: {flow:?}\n{trace}"
                );
            }
        }
    }
}

#[test]
fn a_packet_meets_about_as_many_rules_among_100_or_1000_as_among_10() {
    let [few, more, most] = [10, 100, 1000].map(|count| {
        let ports = (1..=count).map(|index| index * 7);
        let table = Node::new(&cluster([&Vec::from_iter(ports.clone().map(single)), &[]], false)).table;
        let traces = ports.map(|port| table.trace(Hook::Forward, &packet(&flow(Protocol::Tcp, port))));
        traces.inspect(|trace| assert!(trace.accepted)).map(|trace| trace.tried).max().unwrap()
    });
    assert!(few > 20 && more.max(most) * 10 <= few * 13, "{few}, {more} and {most} rules");
}

#[test]
fn an_edit_of_one_among_1000_rules_writes_few() {
    let mut rules = Vec::from_iter((1..=1000).map(|index| single(index * 7)));
    let mut node = Node::new(&cluster([&rules, &[]], false));
    rules[500] = single(9000);
    let commits = node.go_to(&cluster([&rules, &[]], false));
    let written = |op: &Op| if let Op::Rewrite(_, rules) = op { rules.len() } else { 0 };
    assert!((1..=60).contains(&commits.iter().flat_map(|commit| &commit.ops).map(written).sum::<usize>()));
}

#[test]
fn changes_to_a_divided_chain_keep_the_promise() {
    let with = |ports: &[u16]| Vec::from_iter((1000..1300).chain(ports.iter().copied()).map(single));
    let short = [single(1001), single(80)];
    let flows = [80, 81, 82, 1001, 1298, 1300, 1301].map(|port| flow(Protocol::Tcp, port));
    let states = [
        cluster([&with(&[80]), &with(&[81])], false),
        cluster([&with(&[80, 1300]), &with(&[81])], false),
        cluster([&with(&[80, 1301]), &with(&[81])], true),
        cluster([&with(&[81, 1301]), &with(&[80])], true),
        cluster([&with(&[82]), &with(&[82])], false),
        cluster([&short, &[]], false),
    ];
    for (before, after) in states.iter().flat_map(|before| states.iter().map(move |after| (before, after))) {
        assert_eq!(broken_promise(before, after, &flows, |commits| commits), None);
    }
    let hasty = |mut commits: Vec<podfence_compiler::Commit>| {
        commits.last_mut().unwrap().effect = podfence_compiler::Effect::None;
        commits
    };
    assert!(broken_promise(&states[0], &states[1], &flows, hasty).is_some());
}
