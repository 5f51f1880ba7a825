//! What revocation costs among many flows while a remote peer keeps being replaced, and how soon it acts.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use fixtures::{Pod, policy, workload::remote_addresses};
use netns::Host;
use podfence_e2e::{
    Agent, BRIDGED, Bed, ROUTED,
    samples::percentile,
    usage::{await_rest, cpu},
};
use serde_json::{Value, json};

use crate::faults::{bind, until};

const FLOWS: u32 = 100_000;
const PACE: Duration = Duration::from_millis(500);
/// A minute's worth, which takes in two of the agent's whole dumps.
const REPLACEMENTS: usize = 120;
const SAMPLES: usize = 20;
/// Each lies at another place in the kernel's hash table, and the last to be cut counts.
const WATCHED: usize = 16;

fn role(name: &str) -> Value {
    json!({"role": name})
}

pub fn measure() {
    let mut bed = Bed::without_agents();
    let (node, server, outside) = (bed.node(ROUTED), bed.pod("churn/server", ROUTED), bed.outside.clone());
    let (client, object) = bed.pod_with("churn/client", BRIDGED, |pod| pod.labels(role("peer")));
    let peers = json!([{"podSelector": {"matchLabels": role("peer")}}]);
    let others = json!({"ports": [{"protocol": "UDP", "port": 1000, "endPort": 65535}]});
    let spec = json!({"podSelector": {}, "ingress": [{"from": peers}, others], "egress": [{"to": peers}]});
    bed.start_agent(ROUTED);
    bed.control.api.apply(&policy("churn/server", spec));
    bed.agent(ROUTED).await_ready();
    bed.agent(ROUTED).await_scan();
    fill(&node, &outside, &server);

    println!("\na dual-stack peer replaced twice a second among {FLOWS} flows");
    println!("{:<34} {:>10} {:>7} {:>11}", "", "millicores", "dumps", "flows read");
    let mut number = 0;
    // Returns the addresses of the peer that is to be replaced next.
    let mut replace = |bed: &mut Bed| {
        let pod = |number: usize| {
            let addresses = remote_addresses(number / 200, number % 200 + 1);
            (
                Pod::new(&format!("churn/peer{number}"), BRIDGED, 0)
                    .labels(role("peer"))
                    .addresses(&addresses)
                    .0,
                addresses,
            )
        };
        if number > 0 {
            bed.control.api.delete(&pod(number).0);
        }
        number += 1;
        bed.control.api.apply(&pod(number).0);
        pod(number).1
    };
    for (name, connects) in [("the peer has no connection", false), ("each peer has connections", true)] {
        await_rest(bed.agent(ROUTED).process.id());
        let (started, before) = (Instant::now(), usage(bed.agent(ROUTED)));
        for round in 1..=REPLACEMENTS {
            let addresses = replace(&mut bed);
            thread::sleep(PACE / 2);
            if connects {
                outside.netns.add_address("lo", addresses[0].into()).unwrap();
                let peer = Host { netns: outside.netns.clone(), addresses };
                (0..WATCHED).for_each(|_| _ = bind(&peer, 0).send_to(&[0], (server.addresses[0], 80)));
            }
            thread::sleep((PACE * round as u32).saturating_sub(started.elapsed()));
        }
        let after = usage(bed.agent(ROUTED));
        let [seconds, dumps, read] = [0, 1, 2].map(|index| after[index] - before[index]);
        println!(
            "{name:<34} {:>10.0} {dumps:>7} {read:>11}",
            1e3 * seconds / started.elapsed().as_secs_f64()
        );
    }

    let (listener, clients) = (bind(&server, 81), Vec::from_iter((0..WATCHED).map(|_| bind(&client, 0))));
    // An answer makes each flow established.
    let passing = || {
        clients.iter().for_each(|client| _ = client.send_to(&[0], (server.addresses[0], 81)));
        let heard = std::iter::from_fn(|| listener.recv_from(&mut [0]).ok());
        heard.filter(|(_, client)| listener.send_to(&[0], client).is_ok()).count()
    };
    until(Instant::now(), || passing() == WATCHED);
    let (mut cuts, mut recoveries) = (Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        for (name, wanted, samples) in [("other", 0, &mut cuts), ("peer", WATCHED, &mut recoveries)] {
            let round = Instant::now();
            replace(&mut bed);
            thread::sleep(PACE.mul_f64(samples.len() as f64 / SAMPLES as f64 / 2.0));
            let started = Instant::now();
            bed.control.api.apply(&object.clone().labels(role(name)).0);
            samples.push(until(started, || passing() == wanted));
            thread::sleep(PACE.saturating_sub(round.elapsed()));
        }
    }
    for (name, mut samples) in [("a relabelled peer is cut", cuts), ("and allowed again", recoveries)] {
        let (median, longest) = (percentile(&mut samples, 50), samples[SAMPLES - 1]);
        println!("meanwhile {name} in {median:.1} ms, at the longest {longest:.1} ms");
    }
}

/// Every flow goes to the local pod.
fn fill(node: &Host, outside: &Host, server: &Host) {
    node.netns.sysctl("netfilter/nf_conntrack_udp_timeout", "900").unwrap();
    // Answers to the replaced peers need a way back.
    node.netns.add_route(fixtures::parse("10.100.0.0/16"), "eth0", Some(outside.addresses[0])).unwrap();
    for socket in [bind(outside, 0), bind(outside, 0)] {
        (1000..1000 + (FLOWS / 2) as u16)
            .for_each(|port| _ = socket.send_to(&[0], (server.addresses[0], port)));
    }
    let count =
        node.netns.enter(|| fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count")).unwrap();
    assert!(fixtures::parse::<u32>(count.trim()) >= FLOWS, "only {count} flows");
}

/// Seconds of CPU, dumps and flows read. A build that lacks a metric shows no number for it.
fn usage(agent: &Agent) -> [f64; 3] {
    let metrics = agent.metrics();
    let metric = |name: &str| {
        let value =
            metrics.lines().find_map(|line| line.strip_prefix(&format!("podfence_conntrack_{name}_total ")));
        value.map_or(f64::NAN, fixtures::parse)
    };
    [cpu(agent.process.id()).as_secs_f64(), metric("dumps"), metric("flows_read")]
}
