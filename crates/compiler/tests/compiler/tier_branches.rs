//! Long tiers of ClusterNetworkPolicy, divided by port.

use fastrand::Rng;
use fixtures::{Pod, cluster_policy, model, namespace, pod_addresses, policy};
use nft::{Hook, Op, Table};
use podfence_compiler::{Commit, Settings};
use policy::{Cluster, Flow, MemoryLimit, Protocol};
use serde_json::{Value, json};

use crate::{
    node::{Node, packet, perform},
    transitions::broken_promise,
};

const ACTIONS: [&str; 3] = ["Accept", "Deny", "Pass"];
const SIDES: [&str; 2] = ["left", "right"];

fn from(side: &str) -> Value {
    json!([{"pods": {"podSelector": {"matchLabels": {"side": side}}}}])
}

fn rule(action: &str, side: &str, protocol: &str, (start, end): (u16, u16)) -> Value {
    let port =
        if start == end { json!({"number": start}) } else { json!({"range": {"start": start, "end": end}}) };
    json!({"action": action, "from": from(side), "protocols": [{protocol: {"destinationPort": port}}]})
}

fn single(action: &str, port: u16) -> Value {
    rule(action, "left", "tcp", (port, port))
}

/// Each policy has 25 of the rules, and selects every pod.
fn policies(tier: &str, rules: &[Value]) -> Vec<Value> {
    let policy = |(number, rules): (usize, &[Value])| {
        let spec = json!({"tier": tier, "priority": number, "subject": {"namespaces": {}}, "ingress": rules});
        cluster_policy(&format!("{}{number}", tier.to_lowercase()), spec)
    };
    rules.chunks(25).enumerate().map(policy).collect()
}

fn cluster(objects: Vec<Value>) -> Cluster {
    let clients = SIDES
        .into_iter()
        .zip(2..)
        .map(|(side, number)| Pod::new(&format!("a/{side}"), 1, number).labels(json!({"side": side})).0);
    let fixed = [namespace("a", json!({})), Pod::new("a/server", 0, 2).0];
    model(&Vec::from_iter(fixed.into_iter().chain(clients).chain(objects)))
}

fn flow(client: u8, protocol: Protocol, port: u16) -> Flow {
    let family = usize::from(port % 2);
    Flow::new(pod_addresses(1, 2 + client)[family], pod_addresses(0, 2)[family], Some((protocol, port)))
}

fn rules_in(table: &Table, is_counted: impl Fn(&str) -> bool) -> usize {
    table.chains.iter().filter(|(name, _)| is_counted(name)).map(|(_, chain)| chain.rules.len()).sum()
}

fn rules_written(commits: &[Commit]) -> usize {
    let written = |op: &Op| if let Op::Rewrite(_, rules) = op { rules.len() } else { 0 };
    commits.iter().flat_map(|commit| &commit.ops).map(written).sum()
}

fn random_rules(rng: &mut Rng, top: u16, edges: &mut Vec<u16>) -> Vec<Value> {
    let mut one = |_| {
        let (action, side) = (ACTIONS[rng.usize(..3)], SIDES[rng.usize(..2)]);
        let first = rng.u16(1..=top);
        let last = first.saturating_add(if rng.u8(..5) == 0 { rng.u16(..=top / 10) } else { 0 });
        edges.extend([first - 1, first, last, last.saturating_add(1)]);
        match rng.u8(..50) {
            0 => json!({"action": action, "from": from("right")}),
            _ => rule(action, side, ["tcp", "udp"][rng.usize(..2)], (first, last)),
        }
    };
    (0..150).map(&mut one).collect()
}

#[test]
fn divided_tiers_give_the_evaluators_verdict_near_every_rule_and_take_at_most_twice_the_rules() {
    let mut node = Node::new(&cluster(vec![]));
    for seed in 0..9 {
        let (mut rng, mut ports) = (Rng::with_seed(seed), Vec::new());
        let top = [60, 5000, u16::MAX][seed as usize % 3];
        let tiers =
            ["Admin", "Baseline"].map(|tier| policies(tier, &random_rules(&mut rng, top, &mut ports)));
        let cluster = cluster(tiers.concat());
        node.go_to(&cluster);
        assert_eq!(node.table, Node::new(&cluster).table);
        for tier in ["admin_", "baseline_"] {
            assert!(rules_in(&node.table, |name| name.starts_with(tier) && name.contains("/branch_")) > 0);
            assert!(rules_in(&node.table, |name| name.starts_with(tier)) <= 2 * 2 * 150);
        }
        for (port, client) in ports.into_iter().flat_map(|port| [(port, 0), (port, 1)]) {
            for flow in [Protocol::Tcp, Protocol::Udp].map(|protocol| flow(client, protocol, port)) {
                let trace = node.table.trace(Hook::Forward, &packet(&flow));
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
fn among_2500_rules_a_packet_meets_few_and_an_edit_or_a_new_policy_writes_few() {
    let mut rules =
        Vec::from_iter((0..2500).map(|index| single(ACTIONS[index % 3], 1000 + 7 * index as u16)));
    let mut node = Node::new(&cluster(policies("Admin", &rules)));
    for port in (900..19_000).step_by(3) {
        let met = node.table.trace(Hook::Forward, &packet(&flow(0, Protocol::Tcp, port))).tried;
        assert!(met <= 70, "{met} rules on the way to port {port}");
    }
    for action in ACTIONS {
        let evaluations = node.engine.stats().selector_evaluations;
        rules[1202] = single(action, 3000);
        let commits = node.go_to(&cluster(policies("Admin", &rules)));
        assert!(commits.len() == 3 && rules_written(&commits) <= 100, "{commits:?}");
        assert_eq!(node.engine.stats().selector_evaluations, evaluations);
    }
    rules.push(single("Pass", 5001));
    assert!((1..=60).contains(&rules_written(&node.go_to(&cluster(policies("Admin", &rules))))));
}

#[test]
fn tiers_that_find_no_room_share_the_runs_of_their_policies() {
    let rules = Vec::from_iter((0..100).map(|index| single(ACTIONS[index % 2], 1000 + index as u16)));
    let mut objects = policies("Admin", &rules);
    for number in 0..20 {
        let subject = json!({"pods": {"podSelector": {"matchLabels": {"pod": format!("p{number}")}}}});
        let last = [json!({"action": "Deny", "from": from("right")})];
        let spec = json!({"tier": "Admin", "priority": 9, "subject": subject, "ingress": last});
        objects.extend([
            Pod::new(&format!("a/p{number}"), 0, 3 + number).0,
            cluster_policy(&format!("p{number}"), spec),
        ]);
    }
    // That is room for 873 rules.
    let (settings, cluster) =
        (Settings { memory_limit: MemoryLimit(32 << 20), ..Settings::default() }, cluster(objects));
    let node = Node::with(settings, &cluster);
    assert!((400..=873).contains(&rules_in(&node.table, |name| name.contains("/branch_"))));
    assert!((200..=240).contains(&rules_in(&node.table, |name| name.starts_with("rules"))));
    for (server, client, port) in
        (2..23).flat_map(|server| [(server, 0, 1050), (server, 0, 1051), (server, 1, 1050)])
    {
        let flow = Flow {
            destination: pod_addresses(0, server)[usize::from(port % 2)],
            ..flow(client, Protocol::Tcp, port)
        };
        assert_eq!(
            node.table.trace(Hook::Forward, &packet(&flow)).accepted,
            cluster.evaluate(&flow).allowed()
        );
    }
}

/// The last state is too short to be divided.
fn states() -> [Cluster; 5] {
    let own = |port: u16| policy("a/own", json!({"ingress": [{"ports": [{"port": port}]}]}));
    let state = |fillers: u16, rules: &[(&str, u16)], port| {
        let fillers = (0..fillers).map(|index| single(ACTIONS[usize::from(index % 3)], 100 + index));
        let rules = Vec::from_iter(rules.iter().map(|(action, port)| single(action, *port)).chain(fillers));
        cluster([policies("Admin", &rules), vec![own(port)]].concat())
    };
    [
        state(30, &[("Pass", 80), ("Accept", 80), ("Deny", 81)], 81),
        state(30, &[("Deny", 80), ("Accept", 80), ("Deny", 81)], 81),
        state(30, &[("Deny", 80), ("Accept", 82), ("Pass", 81)], 80),
        state(60, &[("Accept", 82), ("Deny", 80), ("Deny", 81)], 80),
        state(3, &[("Pass", 80), ("Deny", 81)], 81),
    ]
}

#[test]
fn changes_to_a_divided_tier_keep_the_promise() {
    let (states, flows) = (states(), [80, 81, 82, 100, 101, 102].map(|port| flow(0, Protocol::Tcp, port)));
    for (before, after) in states.iter().flat_map(|before| states.iter().map(move |after| (before, after))) {
        assert_eq!(broken_promise(before, after, &flows, |commits| commits), None);
    }
    let hasty = |mut commits: Vec<Commit>| {
        commits.last_mut().unwrap().effect = podfence_compiler::Effect::None;
        commits
    };
    assert!(broken_promise(&states[0], &states[1], &flows, hasty).is_some());
}

#[test]
fn a_restart_that_finds_a_branch_still_empty_lets_nothing_past() {
    let [before, after, ..] = states();
    let (mut found, commits) = (Node::new(&before).table, Node::new(&before).go_to(&after));
    let denied = [80, 81].map(|port| packet(&flow(0, Protocol::Tcp, port)));
    for op in commits.iter().flat_map(|commit| &commit.ops) {
        perform(&mut found, op);
        for wanted in [&before, &after] {
            let (mut node, mut table) = (Node::new(wanted), found.clone());
            for op in node.compiler.desired.plan_from(Some(&found)).iter().flat_map(|commit| &commit.ops) {
                perform(&mut table, op);
                assert!(
                    denied.iter().all(|packet| !table.trace(Hook::Forward, packet).accepted),
                    "after {op:?}"
                );
            }
            assert_eq!(table, node.table);
        }
    }
}
