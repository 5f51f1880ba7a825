//! What `explain` and `suggest` propose, printed, read back and evaluated by the evaluator.

use fixtures::random::{World, flows};
use podfence_workbench::{
    addressing::Addressing,
    explain::Explainer,
    pod_classes::PodClasses,
    suggest::{ObservedEndpoint, ObservedFlow, suggest},
};
use policy::{Cluster, Direction, Flow, Tier};

use crate::{
    against_evaluator::port_of,
    support::{give_owners, inventory, model, objects},
};

#[test]
fn the_fix_allows_the_connection_and_denies_nothing_that_was_allowed() {
    let mut tiers = [0, 0, 0];
    for seed in 0..120 {
        let objects = objects(&World::new(seed), seed);
        let (cluster, inventory) = (model(&objects, &[]), inventory(&objects));
        let addressing = Addressing::new(&[&inventory], &[], None);
        let classes = PodClasses::new(&inventory, &addressing);
        let (allowed, denied): (Vec<_>, Vec<_>) =
            flows().into_iter().partition(|flow| cluster.evaluate(flow).allowed());
        let denied = Vec::from_iter(denied.into_iter().filter(|flow: &Flow| flow.source != flow.destination));
        for flow in fastrand::Rng::with_seed(seed).choose_multiple(denied, 6) {
            let ends = [flow.source, flow.destination].map(|address| address.to_string());
            let fix = Explainer::new(&classes, "east")
                .explain(&ends[0], &ends[1], Some(&port_of(&flow)))
                .unwrap()
                .fix
                .policies;
            let fixed = model(&objects, &fix);
            assert!(fixed.evaluate(&flow).allowed(), "seed {seed}: {flow:?}");
            assert_eq!(
                allowed.iter().find(|flow| !fixed.evaluate(flow).allowed()),
                None,
                "seed {seed}: {fix:?}"
            );
            // Each policy is needed, and opens no other port.
            assert!(
                fix.len() == 1
                    || fix.len() == 2
                        && fix.chunks(1).all(|half| !model(&objects, half).evaluate(&flow).allowed())
            );
            let other =
                Flow { port: flow.port.map(|(protocol, number)| (protocol, number + 1)), ..flow.clone() };
            assert!(
                flow.port.is_none() || fixed.evaluate(&other).allowed() == cluster.evaluate(&other).allowed(),
                "seed {seed}"
            );
            fix.iter()
                .for_each(|policy| tiers[(policy.tier.cmp(&Tier::Namespace) as isize + 1) as usize] += 1);
        }
    }
    assert!(tiers.iter().all(|count| *count > 10), "{tiers:?}");
}

/// No draft names an address of a pod range that no pod has.
fn can_be_drafted(cluster: &Cluster, flow: &Flow) -> bool {
    let is_unclaimed = |address| {
        let mut ranges = cluster.nodes.values().flat_map(|node| &node.pod_ranges);
        ranges.any(|range| range.contains(&address)) && cluster.holder(address).is_none()
    };
    flow.port.is_some() && ![flow.source, flow.destination].into_iter().any(is_unclaimed)
}

/// As the agent records it.
pub fn seen(cluster: &Cluster, flow: &Flow, direction: Direction) -> ObservedFlow {
    let sighted = |address| {
        let id = cluster.holder(address).map(|pod| &pod.id);
        ObservedEndpoint {
            address,
            namespace: id.map(|id| id.namespace.to_string()),
            pod: id.map(|id| id.name.to_string()),
            workload: None,
            name: None,
        }
    };
    ObservedFlow {
        may_be_reply: false,
        is_audited: false,
        source: sighted(flow.source),
        destination: sighted(flow.destination),
        port: flow.port.unwrap(),
        direction,
    }
}

pub fn suggested(objects: &[serde_json::Value], seen: &[ObservedFlow]) -> Cluster {
    let inventory = inventory(objects);
    let addressing = Addressing::new(&[&inventory], &[], None);
    let suggestion = suggest(&PodClasses::new(&inventory, &addressing), seen);
    assert_eq!(suggestion.skipped, []);
    model(objects, &suggestion.policies)
}

#[test]
fn what_is_suggested_for_denied_flows_allows_them_and_denies_nothing_that_was_allowed() {
    let mut audited = 0;
    for seed in 0..120 {
        let objects = objects(&World::new(seed), seed);
        let cluster = model(&objects, &[]);
        let recorded = flows().into_iter().filter(|flow| can_be_drafted(&cluster, flow)).filter_map(|flow| {
            let denies = |direction: &Direction| {
                !cluster.evaluate(&flow)[*direction].passes()
                    || !cluster.evaluate_with_audited(&flow)[*direction].passes()
            };
            Direction::ALL.into_iter().find(denies).map(|direction| (flow, direction))
        });
        let recorded = fastrand::Rng::with_seed(seed).choose_multiple(recorded, 25);
        let after = suggested(
            &objects,
            &Vec::from_iter(recorded.iter().map(|(flow, direction)| seen(&cluster, flow, *direction))),
        );
        for (flow, _) in &recorded {
            assert!(
                after.evaluate(flow).allowed() && after.evaluate_with_audited(flow).allowed(),
                "seed {seed}: {flow:?}"
            );
        }
        assert_eq!(
            flows().iter().find(|flow| cluster.evaluate(flow).allowed() && !after.evaluate(flow).allowed()),
            None,
            "seed {seed}"
        );
        audited += after
            .policies
            .values()
            .filter(|policy| policy.audited && !cluster.policies.contains_key(&policy.id))
            .count();
    }
    assert!(audited > 20, "{audited}");
}

#[test]
fn what_is_suggested_for_any_flows_allows_them_all_though_it_isolates_open_pods() {
    let mut closed = 0;
    for seed in 0..120 {
        let (mut objects, mut rng) = (objects(&World::new(seed), seed), fastrand::Rng::with_seed(seed));
        if seed % 3 == 0 {
            give_owners(&mut objects);
        }
        let cluster = model(&objects, &[]);
        let sample =
            rng.choose_multiple(flows().into_iter().filter(|flow| can_be_drafted(&cluster, flow)), 25);
        let after = suggested(
            &objects,
            &Vec::from_iter(sample.iter().map(|flow| seen(&cluster, flow, Direction::ALL[rng.usize(..2)]))),
        );
        for flow in &sample {
            assert!(
                after.evaluate(flow).allowed() && after.evaluate_with_audited(flow).allowed(),
                "seed {seed}: {flow:?}"
            );
        }
        closed += flows()
            .iter()
            .filter(|flow| cluster.evaluate(flow).allowed() && !after.evaluate(flow).allowed())
            .count();
    }
    assert!(closed > 10_000, "{closed}");
}
