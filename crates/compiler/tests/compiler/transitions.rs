//! No packet gets past an end that denies it before and after a change, and none is dropped that
//! one rule allows before and after, whichever states its lookups happen to see.

use fastrand::Rng;
use fixtures::{
    NODES, Pod, model, namespace, policy,
    random::{World, flows},
};
use nft::{Op, Table, trace};
use podfence_compiler::{Commit, Effect};
use policy::{Action, Cluster, Decision, Direction, Flow, Id, Rule, Tier};
use serde_json::{Value, json};

use crate::node::{Node, packet, perform};

/// Whether the first node's table must pass the flow at this end throughout, if either answer
/// is owed.
fn promised(before: &Cluster, after: &Cluster, flow: &Flow, end: Direction) -> Option<bool> {
    let verdicts = [before, after].map(|cluster| {
        let local = cluster.holder(flow.subject(end)).is_some_and(|pod| *pod.node == *NODES[0]);
        match local {
            true => match cluster.evaluate(flow)[end].clone() {
                Decision::Allowed(origin)
                    if flow.source == flow.destination && !origin.policy.is_cluster_scoped() =>
                {
                    Decision::Exempt
                }
                verdict => verdict,
            },
            false if fixtures::is_closed(cluster, 0, flow.subject(end)) => Decision::Isolated(Vec::new()),
            false => Decision::Open,
        }
    });
    // The default deny may come or go while the address has no pod.
    let claimed = [before, after].map(|cluster| cluster.holder(flow.subject(end)).is_some());
    if claimed[0] != claimed[1]
        && before.policies.is_empty() != after.policies.is_empty()
        && verdicts.iter().all(Decision::passes)
    {
        return None;
    }
    match &verdicts {
        [old, new] if !old.passes() && !new.passes() => Some(false),
        _ if cluster_rules(before, flow, end) != cluster_rules(after, flow, end) => None,
        [Decision::Allowed(old), Decision::Allowed(new)]
            if old.policy.is_cluster_scoped() && old.policy == new.policy =>
        {
            Some(true)
        }
        [Decision::Exempt, Decision::Open] if claimed[1] => Some(true),
        [Decision::Open, Decision::Open] | [Decision::Open | Decision::Exempt, Decision::Exempt] => {
            Some(true)
        }
        [Decision::Allowed(old), Decision::Allowed(new)] if old.policy == new.policy => {
            let rules = |cluster: &Cluster| cluster.policies[&old.policy].rules[end].clone().unwrap();
            let kept = rules(before).into_iter().filter(|rule| rules(after).contains(rule));
            kept.into_iter()
                .any(|rule| before.matches(&rule, end, flow) && after.matches(&rule, end, flow))
                .then_some(true)
        }
        _ => None,
    }
}

/// The first rule that matches in each cluster-wide tier that the flow comes to.
fn cluster_rules(cluster: &Cluster, flow: &Flow, end: Direction) -> Vec<(Id, Rule)> {
    let Some(pod) = cluster.holder(flow.subject(end)) else { return vec![] };
    let Some(namespace) = cluster.namespaces.get(&pod.id.namespace) else { return vec![] };
    let mut policies = Vec::from_iter(cluster.policies.values());
    policies.retain(|policy| {
        policy.rules[end].is_some() && policy.subject.matches(&namespace.labels, &pod.labels)
    });
    policies.sort_by_key(|policy| policy.rank());
    let mut met = Vec::new();
    let tiers = policies.chunk_by(|a, b| a.tier.cmp(&Tier::Namespace) == b.tier.cmp(&Tier::Namespace));
    for tier in tiers.take_while(|tier| tier[0].tier != Tier::Namespace) {
        let mut rules = tier.iter().flat_map(|policy| policy.rules(end));
        met.extend(
            rules
                .find(|(_, rule)| cluster.matches(rule, end, flow))
                .map(|(origin, rule)| (origin.policy, rule.clone())),
        );
        if met.last().is_some_and(|(_, rule)| rule.action != Action::Pass) {
            break;
        }
    }
    met
}

/// Walks each flow through every pair of states that one packet can see, with the commits
/// landing before each of its lookups in turn. Returns the first broken promise.
pub fn broken_promise(
    before: &Cluster,
    after: &Cluster,
    flows: &[Flow],
    arrange: fn(Vec<Commit>) -> Vec<Commit>,
) -> Option<String> {
    let mut node = Node::new(before);
    let mut states = vec![node.table.clone()];
    // While a commit lands, one lookup can miss both versions of an entry that it repoints.
    let mut landing: Vec<Table> = vec![node.table.clone()];
    let commits = arrange(node.go_to(after));
    for commit in &commits {
        let mut table = states.last().unwrap().clone();
        commit.ops.iter().for_each(|op| perform(&mut table, op));
        states.push(table.clone());
        for op in &commit.ops {
            if let Op::Repoint(map, element, _) = op {
                table.sets.get_mut(map).unwrap().elements_mut().remove(element);
            }
        }
        landing.push(table);
    }
    let waits = |span: &[Commit]| {
        span.iter().skip_while(|commit| !commit.effect.denies()).skip(1).any(|commit| commit.effect.allows())
    };
    let spans = (0..states.len()).flat_map(|last| (0..last).map(move |first| (first, last)));
    let spans: Vec<_> = spans.filter(|&(first, last)| !waits(&commits[first..last])).collect();

    for (flow, end) in flows.iter().flat_map(|flow| Direction::ALL.map(|end| (flow, end))) {
        let Some(expected) = promised(before, after, flow, end) else { continue };
        let (packet, chain) = (packet(flow), format!("forward_{end}"));
        for (&(first, last), between) in spans.iter().flat_map(|span| [(span, &states), (span, &landing)]) {
            for switch in 0.. {
                let mut views = 0;
                let view = || {
                    views += 1;
                    [&states[first], &between[last], &states[last]]
                        [((views - 1).cmp(&switch) as i8 + 1) as usize]
                };
                let trace = trace(view, &chain, &packet);
                if trace.accepted != expected {
                    return Some(format!(
                        "{end} of {flow:?}, from state {first} to {last} at lookup {switch}:\n{trace}\n{commits:?}"
                    ));
                }
                if views <= switch {
                    break;
                }
            }
        }
    }
    None
}

fn random_breaks(arrange: fn(Vec<Commit>) -> Vec<Commit>) -> impl Iterator<Item = String> {
    let local = fixtures::pod_ranges(0);
    let mut flows = flows();
    flows.retain(|flow| {
        local.iter().any(|range| range.contains(&flow.source) || range.contains(&flow.destination))
    });
    (0..std::env::var("TRANSITION_SEEDS").map_or(300, |count| fixtures::parse(&count))).filter_map(
        move |seed| {
            let mut world = World::new(seed);
            let before = world.model();
            (0..=seed % 4).for_each(|_| world.step());
            let sample = Rng::with_seed(seed).choose_multiple(flows.iter().cloned(), 120);
            broken_promise(&before, &world.model(), &sample, arrange)
                .map(|found| format!("seed {seed}: {found}"))
        },
    )
}

#[test]
fn every_state_between_two_commits_keeps_the_promise() {
    if let Some(found) = random_breaks(|commits| commits).next() {
        panic!("{found}");
    }
}

pub fn all_at_once(commits: Vec<Commit>) -> Vec<Commit> {
    vec![Commit { effect: Effect::Mixed, ops: commits.into_iter().flat_map(|commit| commit.ops).collect() }]
}

#[test]
fn without_the_order_the_promise_is_seen_to_break() {
    assert!(random_breaks(all_at_once).next().is_some());
}

fn cluster(objects: &[Value]) -> Cluster {
    model(objects.iter().chain([&namespace("east", json!({}))]))
}

fn pod(name: &str, node: usize, number: u8, app: &str) -> Value {
    Pod::new(&format!("east/{name}"), node, number).labels(json!({"app": app})).0
}

#[test]
fn pods_that_swap_two_chains_as_both_are_edited_meet_no_other_version() {
    let opens = |app: &str, port: u16| {
        policy(
            &format!("east/{app}"),
            json!({"podSelector": {"matchLabels": {"app": app}}, "ingress": [{"ports": [{"port": port}]}]}),
        )
    };
    // The first pod has port 80 before and after, but each chain has 81 in its other version.
    let before = cluster(&[pod("one", 0, 2, "a"), pod("two", 0, 3, "b"), opens("a", 80), opens("b", 81)]);
    let after = cluster(&[pod("one", 0, 2, "b"), pod("two", 0, 3, "a"), opens("a", 81), opens("b", 80)]);
    assert_eq!(broken_promise(&before, &after, &flows(), |commits| commits), None);
    assert!(broken_promise(&before, &after, &flows(), all_at_once).is_some());
}

#[test]
fn a_peer_relabelled_between_two_selectors_of_one_rule_needs_no_commit() {
    let from = ["a", "b"].map(|app| json!({"podSelector": {"matchLabels": {"app": app}}}));
    let fixed = [
        pod("server", 0, 2, "server"),
        policy("east/both", json!({"podSelector": {}, "ingress": [{"from": from}]})),
    ];
    let with_client = |app| cluster(&[&fixed[..], &[pod("client", 1, 2, app)]].concat());
    let mut node = Node::new(&with_client("a"));
    assert_eq!(node.go_to(&with_client("b")), []);
    assert_eq!(node.go_to(&with_client("c")).len(), 1);
}
