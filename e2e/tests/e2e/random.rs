//! Real packets equal the evaluator, and so do the records of their denials.

use std::{collections::BTreeSet, net::IpAddr};

use compiler::Settings;
use fixtures::random::{NUMBERS, World, flows};
use jiff::Timestamp;
use netns::{Outcome, Probe, Service};
use podfence_e2e::{BRIDGED, Bed, ROUTED, eventually};
use policy::{Flow, Protocol};
use serde_json::Value;

const SEEDS: u64 = 20;
const STATES_PER_SEED: usize = 10;

fn describe(Flow { source, destination, port, .. }: &Flow) -> String {
    format!(
        "{source} {destination} {}",
        port.map_or("ICMP".into(), |(protocol, port)| format!("{protocol}/{port}"))
    )
}

/// The first packets that were recorded as denied since then must be the `wanted`, and may be the `optional`.
fn expect_records(bed: &Bed, since: Timestamp, [wanted, optional]: &[BTreeSet<String>; 2], context: &str) {
    let describe = |flow: &Value| {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let service =
            flow["port"].as_u64().map_or("ICMP".into(), |port| format!("{}/{port}", text(&flow["protocol"])));
        format!("{} {} {service}", text(&flow["source"]["address"]), text(&flow["destination"]["address"]))
    };
    let is_probe = |flow: &&Value| {
        fixtures::parse::<Timestamp>(flow["lastTime"].as_str().unwrap()) >= since
            && flow["verdict"] == "denied"
            && ["isolated", "rule", "unclaimed"].iter().any(|cause| flow["cause"] == *cause)
    };
    eventually(|| {
        let age = format!("--since={}ms", since.duration_until(Timestamp::now()).as_millis() + 1000);
        let records = [BRIDGED, ROUTED].map(|node| bed.agent(node).flows(&[&age])).concat();
        let found = BTreeSet::from_iter(records.iter().filter(is_probe).map(describe));
        assert_eq!(
            (&found - optional).difference(wanted).next(),
            None,
            "{context}an allowed probe has a record"
        );
        wanted.difference(&found).next().map_or(Ok(()), |lost| Err(format!("{context}no record of {lost}")))
    });
}

#[test]
fn real_packets_get_the_evaluators_verdict_in_200_random_states() {
    let mut bed = Bed::without_agents();
    bed.restart_with(Settings { flow_rate: 100_000, ..Settings::default() });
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
            target_port: None,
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
            let (context, began) = (format!("seed {seed}, state {state}: "), Timestamp::now());
            bed.expect_each(&probes, expected, &context);
            let stopped = flows.iter().zip(&allowed).filter(|(_, allowed)| !**allowed);
            // A port whose pod has claimed only one of its addresses cannot even answer ARP for the other.
            let is_mute = |address: IpAddr| {
                let own = hosts[..NUMBERS.len()].iter().find(|host| host.addresses.contains(&address));
                cluster.holder(address).is_none()
                    && own
                        .is_some_and(|host| host.addresses.iter().any(|each| cluster.holder(*each).is_some()))
            };
            let mut records = [BTreeSet::new(), BTreeSet::new()];
            for (flow, _) in stopped {
                records[usize::from(is_mute(flow.source) || is_mute(flow.destination))]
                    .insert(describe(flow));
            }
            expect_records(&bed, began, &records, &context);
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
