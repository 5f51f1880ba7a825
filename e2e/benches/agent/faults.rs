//! How soon the agent revokes, repairs and catches up, on the loaded node.

use std::{
    fs,
    net::UdpSocket,
    thread,
    time::{Duration, Instant},
};

use compiler::TABLE;
use fixtures::{policy, workload::policies};
use netlink::Nftables;
use netns::Host;
use nft::{Element, Family, Op, SetKind};
use podfence_e2e::{
    Bed, ROUTED, Relay, nft,
    samples::{milliseconds, percentile},
    usage::cpu,
};
use serde_json::{Value, json};

use crate::NAMESPACES;

const FLOWS: u16 = 50_000;
const SERVICE: &str = "10.96.0.10";
/// Each lies at another place in the kernel's hash table, and the last to be cut counts.
const WATCHED: usize = 16;
const SAMPLES: usize = 20;
const OUTAGE: Duration = Duration::from_secs(10);

pub fn measure(bed: &mut Bed) {
    let server = bed.pod("faults/server", ROUTED);
    println!("\n{:<46} {:>8} {:>8}", "fault, ms", "median", "longest");
    revocation(bed, &server);
    repair(bed, &server);
    api(bed);
    neighbour(bed);

    // A node with a quarter of the policies.
    let policies = (NAMESPACES / 4..NAMESPACES).flat_map(policies);
    policies.for_each(|policy| bed.control.api.delete(&policy));
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_ready();
    repair(bed, &server);
}

fn row(name: &str, mut samples: Vec<f64>) {
    let (median, longest) = (percentile(&mut samples, 50), samples[samples.len() - 1]);
    println!("{name:<46} {median:>8.1} {longest:>8.1}");
}

/// Looks every millisecond, and returns how long it has been since `started`.
pub fn until(started: Instant, mut done: impl FnMut() -> bool) -> f64 {
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
    milliseconds(started.elapsed())
}

/// Opens UDP from a port upwards.
fn admits(first: u16) -> Value {
    let ports = json!([{"protocol": "UDP", "port": first, "endPort": 65535}]);
    policy("faults/server", json!({"podSelector": {}, "ingress": [{"ports": ports}]}))
}

pub fn bind(host: &Host, port: u16) -> UdpSocket {
    let socket = host.netns.enter(|| UdpSocket::bind((host.addresses[0], port))).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

/// Every flow goes to the local pod and to a port of its own, so each needs its own verdict.
fn revocation(bed: &mut Bed, server: &Host) {
    let (node, outside, backend) = (bed.node(ROUTED), bed.outside.clone(), server.addresses[0]);
    bed.apply(&[admits(80)]);
    let nat = format!(
        "table ip services {{ chain in {{ type nat hook prerouting priority -100; ip daddr {SERVICE} dnat to {backend}; }}; }}"
    );
    nft(&node.netns, &[&nat], "");
    outside
        .netns
        .add_route(fixtures::parse(&format!("{SERVICE}/32")), "eth0", Some(node.addresses[0]))
        .unwrap();
    node.netns.sysctl("netfilter/nf_conntrack_udp_timeout", "600").unwrap();
    let filler = bind(&outside, 0);
    (1000..1000 + FLOWS).for_each(|port| _ = filler.send_to(&[0], (backend, port)));
    let count =
        node.netns.enter(|| fs::read_to_string("/proc/sys/net/netfilter/nf_conntrack_count")).unwrap();
    assert!(fixtures::parse::<u32>(count.trim()) >= FLOWS.into(), "only {count} flows");

    let listener = bind(server, 80);
    for (route, address) in [("direct", backend), ("through a Service", fixtures::parse(SERVICE))] {
        let clients = Vec::from_iter((0..WATCHED).map(|_| bind(&outside, 0)));
        // An answer makes each flow established.
        let passing = || {
            clients.iter().for_each(|client| _ = client.send_to(&[0], (address, 80)));
            let heard = std::iter::from_fn(|| listener.recv_from(&mut [0]).ok());
            heard.filter(|(_, client)| listener.send_to(&[0], client).is_ok()).count()
        };
        until(Instant::now(), || passing() == WATCHED);
        let (mut cuts, mut recoveries) = (Vec::new(), Vec::new());
        for sample in 0..SAMPLES {
            for (first, wanted, samples) in [(81, 0, &mut cuts), (80, WATCHED, &mut recoveries)] {
                // Some changes find the conntrack scanner idle, and some in the middle of a scan.
                thread::sleep(Duration::from_millis(if sample % 2 == 0 { 400 } else { 0 }));
                let started = Instant::now();
                bed.control.api.apply(&admits(first));
                samples.push(until(started, || passing() == wanted));
            }
        }
        row(&format!("revoked among {FLOWS} flows, {route}"), cuts);
        row("  allowed again", recoveries);
    }
    // Releasing the address deletes the flows.
    let pod = fixtures::Pod::new("faults/server", ROUTED, 0).addresses(&server.addresses).0;
    bed.delete(&pod);
    bed.agent(ROUTED).await_at_least("podfence_deleted_flows_total", FLOWS.into());
    bed.apply(&[pod]);
}

fn open(bed: &Bed) -> Nftables {
    bed.node(ROUTED).netns.enter(|| Ok(Nftables::open())).unwrap().unwrap()
}

fn repair(bed: &Bed, server: &Host) {
    let (mut nftables, agent) = (open(bed), bed.agent(ROUTED));
    let element = Op::DeleteElements("ingress_pods4".into(), vec![Element::Address(server.addresses[0])]);
    let rule = Op::Rewrite("ingress".into(), Vec::new());
    let hook = Op::DeleteChain("forward_ingress".into());
    let size = |kind: &str| agent.metric(&format!(r#"podfence_table_objects{{kind="{kind}"}}"#));
    println!("with {} chains, {} rules and {} sets:", size("chain"), size("rule"), size("set"));
    for (name, edit) in [
        ("table flushed", Op::DeleteTable),
        ("element deleted", element),
        ("chain emptied", rule),
        ("chain deleted", hook),
    ] {
        let sample = |_| {
            thread::sleep(Duration::from_millis(200));
            let (repairs, started) = (agent.metric("podfence_repairs_total"), Instant::now());
            nftables.commit(TABLE, std::slice::from_ref(&edit)).unwrap();
            until(started, || agent.metric("podfence_repairs_total") > repairs)
        };
        row(&format!("  {name}, until repaired"), (0..SAMPLES).map(sample).collect());
    }
}

fn api(bed: &mut Bed) {
    let relay = Relay::start(&bed.control);
    bed.extra_flags = vec![relay.flag()];
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_ready();
    let mut first = 80;
    let mut edit = |bed: &mut Bed| {
        first += 1;
        let commits = bed.agent(ROUTED).metric("podfence_commits_total");
        bed.control.api.apply(&admits(first));
        move |bed: &Bed, started| {
            until(started, || bed.agent(ROUTED).metric("podfence_commits_total") > commits)
        }
    };
    let netns = bed.control.netns.clone();
    let drop_all = r#"table inet outage { chain in { type filter hook input priority 0; iifname != "lo" drop; }; chain out { type filter hook output priority 0; oifname != "lo" drop; }; }"#;
    type Step<'a> = &'a dyn Fn();
    let outages: [(&str, Step<'_>, Step<'_>); 2] = [
        ("refused", &|| relay.allow(0), &|| relay.restore()),
        ("lost", &|| drop(nft(&netns, &[drop_all], "")), &|| {
            drop(nft(&netns, &["delete table inet outage"], ""))
        }),
    ];
    for (name, begin, end) in outages {
        let sample = |sample: u32| {
            begin();
            let applied = edit(bed);
            thread::sleep(OUTAGE * (sample + 1) / 4);
            end();
            applied(bed, Instant::now())
        };
        row(&format!("current after connections were {name}"), (0..5).map(sample).collect());
    }

    let restarted = |_| {
        relay.allow(0);
        bed.control.restart("bench");
        let applied = edit(bed);
        relay.restore();
        applied(bed, Instant::now())
    };
    row("current after a restart and a relist", (0..3).map(restarted).collect());
    let started = Instant::now();
    relay.go_silent();
    row("current after the connections went silent", vec![edit(bed)(bed, started)]);
    bed.extra_flags.clear();
}

fn neighbour(bed: &mut Bed) {
    const COMMITS: u32 = 2000;
    const OTHER: nft::TableId = nft::TableId::inet("other");
    let mut nftables = open(bed);
    let mut busy = || {
        nftables
            .commit(OTHER, &[Op::AddTable, Op::AddSet("set".into(), SetKind::Addresses(Family::V4))])
            .unwrap();
        let started = Instant::now();
        for number in 0..COMMITS {
            let elements = (0..10).map(|index| {
                (Element::Address(std::net::Ipv4Addr::from_bits(number * 10 + index).into()), None)
            });
            nftables.commit(OTHER, &[Op::AddElements("set".into(), elements.collect())]).unwrap();
        }
        let time = started.elapsed() / COMMITS;
        nftables.commit(OTHER, &[Op::DeleteTable]).unwrap();
        time
    };
    let before = cpu(bed.agent(ROUTED).process.id());
    let watched = busy();
    let spent = (cpu(bed.agent(ROUTED).process.id()) - before) / COMMITS;
    bed.machines[ROUTED].agent = None;
    println!(
        "\nanother program's commit of 10 elements costs the agent {spent:.0?}, and takes {watched:.0?} ({:.0?} with no agent)",
        busy()
    );
}
