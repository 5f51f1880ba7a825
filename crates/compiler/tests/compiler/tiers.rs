//! What ClusterNetworkPolicy costs, and the changes to it that need most care.

use std::time::SystemTime;

use fixtures::{Pod, cluster_policy, model, namespace, pod_addresses, policy, random::flows};
use nft::{Hook, Op, Packet, protocol};
use podfence_compiler::Commit;
use policy::{Cluster, Id, Sandbox};
use serde_json::{Value, json};

use crate::{
    node::{Node, perform},
    transitions::{all_at_once, broken_promise},
};

fn side(name: &str) -> Value {
    json!({"matchLabels": {"side": name}})
}

fn pods(selector: Value) -> Value {
    json!({"pods": {"podSelector": selector}})
}

fn rule(action: &str, peer: Value, port: u16) -> Value {
    json!({"action": action, "from": [peer], "protocols": [{"tcp": {"destinationPort": {"number": port}}}]})
}

fn admin(name: &str, subject: Value, rules: impl IntoIterator<Item = Value>) -> Value {
    cluster_policy(
        name,
        json!({"tier": "Admin", "priority": 1, "subject": subject, "ingress": Vec::from_iter(rules)}),
    )
}

fn everyone() -> Value {
    json!({"namespaces": {}})
}

fn pod(name: &str, node: usize, number: u8, side: &str) -> Value {
    Pod::new(&format!("a/{name}"), node, number).labels(json!({"side": side, "pod": name})).0
}

fn cluster(objects: impl IntoIterator<Item = Value>) -> Cluster {
    model(&Vec::from_iter([namespace("a", json!({}))].into_iter().chain(objects)))
}

fn goes_through_copies(commits: &[Commit]) -> bool {
    commits.iter().flat_map(|commit| &commit.ops).filter_map(Op::object).any(|name| name.contains("/copy_"))
}

fn many(local_pods: u8) -> Vec<Value> {
    let policies = (0..100).map(|number| {
        let rules = (0..25).map(|index| {
            let port = 1000 + number * 25 + index as u16;
            rule(["Accept", "Deny", "Accept", "Deny", "Pass"][index % 5], pods(side("left")), port)
        });
        admin(&format!("p{number}"), everyone(), rules)
    });
    let own = (0..local_pods).flat_map(|number| {
        let name = format!("pod{number}");
        [
            pod(&name, 0, 2 + number, "none"),
            policy(&format!("a/{name}"), json!({"podSelector": {"matchLabels": {"pod": name}}})),
        ]
    });
    policies.chain(own).collect()
}

#[test]
fn the_rules_of_a_policy_stand_once_however_many_pods_it_selects() {
    let rules = |pods| {
        Node::new(&cluster(many(pods))).table.chains.values().map(|chain| chain.rules.len()).sum::<usize>()
    };
    assert!(rules(1) > 5_000 && rules(50) - rules(1) <= 49 * 4, "{} and {}", rules(1), rules(50));
}

#[test]
fn an_edited_rule_of_a_short_tier_rewrites_one_chain_and_evaluates_no_selector() {
    let with = |port| {
        let rules = [rule("Pass", everyone(), 80), rule("Deny", pods(side("left")), port)];
        cluster([pod("server", 0, 2, "none"), admin("p", everyone(), rules)])
    };
    let mut node = Node::new(&with(1));
    let evaluations = node.engine.stats().selector_evaluations;
    let commits = node.go_to(&with(2));
    assert!(
        matches!(&commits[..], [Commit { ops, .. }] if matches!(&ops[..], [Op::Rewrite(_, rules)] if rules.len() == 2)),
        "{commits:?}"
    );
    assert_eq!(node.engine.stats().selector_evaluations, evaluations);
}

#[test]
fn a_peer_or_a_local_pod_that_starts_writes_no_rule() {
    let fixed = many(2);
    let mut node = Node::new(&cluster(fixed.clone()));
    let replica = Pod::new("a/replica", 0, 9).labels(json!({"side": "left", "pod": "pod0"})).0;
    for started in [pod("peer", 1, 2, "left"), replica] {
        let commits = node.go_to(&cluster(fixed.iter().cloned().chain([started])));
        let mut ops = commits.iter().flat_map(|commit| &commit.ops).peekable();
        assert!(ops.peek().is_some() && ops.all(|op| op.elements() > 0), "{commits:?}");
    }
}

#[test]
fn policies_that_cannot_deny_leave_the_pod_alone() {
    let harmless = admin("p", everyone(), [rule("Accept", everyone(), 80), rule("Pass", everyone(), 81)]);
    let table = Node::new(&cluster([pod("server", 0, 2, "none"), harmless])).table;
    assert!(!table.chains.keys().any(|name| name.contains('/')));
}

/// Both states deny the client port 80, each for another reason.
#[test]
fn changes_that_meet_in_one_pod_go_through_copies_and_keep_the_promise() {
    let on_80 = |action, peer| rule(action, peer, 80);
    let own = |port: u16| policy("a/own", json!({"ingress": [{"ports": [{"port": port}]}]}));
    let passing = admin("p", everyone(), [on_80("Pass", pods(side("left"))), on_80("Deny", everyone())]);
    let single = |name, action, port| {
        admin(name, everyone(), [rule(action, everyone(), port), rule("Deny", everyone(), 82)])
    };
    let cases = [
        // A Pass set and the tier that it passes to.
        [("left", vec![passing.clone(), own(81)]), ("right", vec![passing, own(80)])],
        // Two policies of one tier.
        [
            ("left", vec![single("p", "Deny", 80), single("q", "Accept", 80), own(81)]),
            ("left", vec![single("p", "Deny", 81), single("q", "Accept", 81), own(81)]),
        ],
    ];
    for states in cases {
        let [one, other] = states.map(|(side, policies)| {
            cluster([pod("server", 0, 2, "none"), pod("client", 1, 2, side)].into_iter().chain(policies))
        });
        let mut flows = flows();
        flows.retain(|flow| flow.destination == pod_addresses(0, 2)[0]);
        for (before, after) in [(&one, &other), (&other, &one)] {
            assert!(goes_through_copies(&Node::new(before).go_to(after)));
            assert_eq!(broken_promise(before, after, &flows, |commits| commits), None);
        }
        assert!(
            [(&one, &other), (&other, &one)].iter().any(|(before, after)| broken_promise(
                before,
                after,
                &flows,
                all_at_once
            )
            .is_some())
        );
    }
}

#[test]
fn a_restart_at_any_point_of_a_change_through_copies_ends_in_the_right_table() {
    let [before, after] = [80, 81].map(|port| {
        let policies = ["p", "q"].map(|name| admin(name, everyone(), [rule("Deny", everyone(), port)]));
        cluster([pod("server", 0, 2, "none")].into_iter().chain(policies))
    });
    let (mut found, commits) = (Node::new(&before).table, Node::new(&before).go_to(&after));
    assert!(goes_through_copies(&commits));
    for op in commits.iter().flat_map(|commit| &commit.ops) {
        crate::node::perform(&mut found, op);
        for wanted in [&before, &after] {
            let (mut node, mut table) = (Node::new(wanted), found.clone());
            node.compiler
                .desired
                .plan_from(Some(&found))
                .iter()
                .flat_map(|commit| &commit.ops)
                .for_each(|op| crate::node::perform(&mut table, op));
            assert_eq!(table, node.table);
        }
    }
}

#[test]
fn a_sandbox_without_its_pod_is_denied_by_every_rule_that_might_name_it() {
    let rules = [
        rule("Deny", pods(side("left")), 80),
        rule("Accept", pods(side("left")), 81),
        rule("Deny", everyone(), 81),
    ];
    let mut node = Node::new(&cluster([
        pod("server", 0, 2, "none"),
        namespace("b", json!({})),
        admin("p", json!({"namespaces": {"matchLabels": {"kubernetes.io/metadata.name": "a"}}}), rules),
    ]));
    let addresses = pod_addresses(0, 3);
    node.engine.set_sandboxes(vec![Sandbox {
        pod: Id::new("b", "gone"),
        uid: "".into(),
        addresses: addresses.into(),
        recorded: SystemTime::UNIX_EPOCH,
        links: Vec::new(),
        mac: None,
    }]);
    node.apply(vec![]);
    let passes = |port| {
        node.table
            .trace(Hook::Forward, &Packet::new(addresses[0], pod_addresses(0, 2)[0], protocol::TCP, port))
            .accepted
    };
    assert_eq!([80, 81, 82].map(passes), [false, false, true]);
}

/// Its subject is the namespace `a`.
fn sending(rules: Value) -> Value {
    let subject = json!({"namespaces": {"matchLabels": {"kubernetes.io/metadata.name": "a"}}});
    cluster_policy("p", json!({"tier": "Admin", "priority": 1, "subject": subject, "egress": rules}))
}

#[test]
fn a_force_deleted_pod_escapes_neither_a_pass_nor_a_deny_of_its_named_port() {
    let closed = policy("a/closed", json!({"podSelector": {}, "policyTypes": ["Egress"]}));
    let anywhere = json!({"action": "Accept", "to": [{"networks": ["0.0.0.0/0"]}]});
    let by_name =
        json!({"action": "Deny", "to": [everyone()], "protocols": [{"destinationNamedPort": "admin"}]});
    let (addresses, target) = (pod_addresses(0, 3), Pod::new("b/target", 0, 3).port("admin", "TCP", 80).0);
    let packet = Packet::new(pod_addresses(0, 2)[0], addresses[0], protocol::TCP, 80);
    for first in [json!({"action": "Pass", "to": [everyone()]}), by_name] {
        let state = |rules: Value, target: Option<&Value>| {
            let fixed =
                [pod("client", 0, 2, "none"), namespace("b", json!({})), closed.clone(), sending(rules)];
            cluster(fixed.into_iter().chain(target.cloned()))
        };
        let mut node = Node::new(&state(json!([first, anywhere]), Some(&target)));
        node.engine.set_sandboxes(vec![Sandbox {
            pod: Id::new("b", "target"),
            uid: "".into(),
            addresses: addresses.into(),
            recorded: SystemTime::UNIX_EPOCH,
            links: Vec::new(),
            mac: None,
        }]);
        for (rules, target, passes) in [
            (json!([first, anywhere]), Some(&target), false),
            (json!([first, anywhere]), None, false),
            (json!([anywhere]), None, true),
        ] {
            node.go_to(&state(rules, target));
            assert_eq!(node.table.trace(Hook::Forward, &packet).accepted, passes, "{first}");
        }
    }
}

#[test]
fn a_denied_range_stays_denied_when_a_restart_finds_its_new_set_still_empty() {
    let state = |networks: &[&str]| {
        cluster([
            pod("client", 0, 2, "none"),
            sending(json!([{"action": "Deny", "to": [{"networks": networks}]}])),
        ])
    };
    let mut node = Node::new(&state(&["169.254.0.0/16"]));
    let mut table = node.table.clone();
    let commits = node.go_to(&state(&["169.254.0.0/16", "11.0.0.0/8"]));
    assert!(matches!(commits[0].ops[0], Op::AddSet(..)) && table.apply(commits[0].ops[0].clone()));

    let packet = Packet::new(pod_addresses(0, 2)[0], fixtures::parse("169.254.1.1"), protocol::TCP, 80);
    for commit in node.compiler.desired.plan_from(Some(&table)) {
        commit.ops.iter().for_each(|op| perform(&mut table, op));
        assert!(!table.trace(Hook::Forward, &packet).accepted, "after {commit:?}");
    }
    assert_eq!(table, node.table);
}

#[test]
fn a_policy_past_the_limit_or_refused_by_the_kernel_denies_where_it_might_have() {
    let own_set = |index| pods(json!({"matchLabels": {"set": format!("s{index}")}}));
    let large = admin("large", everyone(), (0..10_001).map(|index| rule("Deny", own_set(index), 80)));
    let small = admin("before", everyone(), [rule("Accept", everyone(), 81)]);
    let mut node =
        Node::new(&cluster([pod("server", 0, 2, "none"), pod("client", 1, 2, "none"), large, small]));
    let verdicts = |node: &Node| {
        [81, 82].map(|port| {
            node.table
                .trace(
                    Hook::Forward,
                    &Packet::new(pod_addresses(1, 2)[0], pod_addresses(0, 2)[0], protocol::TCP, port),
                )
                .accepted
        })
    };
    assert!(node.engine.faults()[&Id::new("", "large")].contains("more than 20000 sets"));
    assert_eq!(verdicts(&node), [true, false]);

    let run = node.table.chains.keys().find(|name| name.starts_with("rules0_ingress/before/")).unwrap();
    let blamed = Vec::from_iter(node.compiler.blame(run, &node.engine));
    assert_eq!(blamed, [Id::new("", "before")]);
    assert!(node.engine.refuse(&blamed[0], "no".into()));
    node.apply(vec![]);
    assert_eq!(verdicts(&node), [false, false]);
}
