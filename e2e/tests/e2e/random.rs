//! Real packets equal the evaluator.

use std::net::IpAddr;

use fixtures::random::{NUMBERS, World, flows};
use podfence_e2e::{BRIDGED, Bed, ROUTED};
use policy::Protocol;
use sandbox::{Outcome, Probe, Service};

const SEEDS: u64 = 20;
const STATES_PER_SEED: usize = 10;

#[test]
fn real_packets_get_the_evaluators_verdict_in_200_random_states() {
    let mut bed = Bed::start();
    let mut hosts: Vec<_> = [BRIDGED, ROUTED]
        .iter()
        .flat_map(|node| NUMBERS.map(move |_| *node))
        .map(|node| bed.sandbox(node))
        .collect();
    hosts.push(bed.outside.clone());
    let netns = |address: IpAddr| &hosts.iter().find(|host| host.addresses.contains(&address)).unwrap().netns;
    let mut flows = flows();
    flows.retain(|flow| flow.source != flow.destination);
    let probes: Vec<_> = (flows.iter())
        .map(|flow| Probe {
            from: netns(flow.source),
            to: netns(flow.destination),
            source: flow.source,
            destination: flow.destination,
            service: match flow.port {
                Some((Protocol::Tcp, port)) => Service::Tcp(port),
                Some((Protocol::Udp, port)) => Service::Udp(port),
                Some((Protocol::Sctp, port)) => Service::Sctp(port),
                None => Service::Ping,
            },
            link: None,
            size: 4,
        })
        .collect();
    bed.enforce(&[], &probes, &[]);

    let mut denied = 0;
    let seeds = std::env::var("E2E_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut world = World::new(seed);
        for state in 0..STATES_PER_SEED {
            bed.control.api.follow(&world);
            let cluster = bed.sync();
            let allowed: Vec<_> = flows.iter().map(|flow| fixtures::passes(&cluster, flow)).collect();
            let expected = |index: usize| if allowed[index] { Outcome::Connected } else { Outcome::Silent };
            bed.expect_each(&probes, expected, &format!("seed {seed}, state {state}: "));
            denied += allowed.iter().filter(|allowed| !**allowed).count();
            world.step();
        }
    }
    let total = probes.len() * seeds as usize * STATES_PER_SEED;
    println!("{total} probes, {denied} of them denied");
    assert!(
        (total / 10..total * 9 / 10).contains(&denied),
        "the states are too uniform: {denied} of {total} denied"
    );
    for node in [BRIDGED, ROUTED] {
        assert_eq!(bed.agent(node).metric("podfence_commit_failures_total"), 0.0);
    }
}
