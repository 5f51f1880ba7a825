//! 100 ClusterNetworkPolicies of 25 rules, on top of the usual workload.

use std::{net::UdpSocket, time::Instant};

use fixtures::{cluster_policy, policy};
use netns::Host;
use podfence_e2e::{Api, Bed, ROUTED, samples::percentile};
use serde_json::{Value, json};

use crate::{Change, NAMESPACES, events, memory, pod, start};

const POLICIES: usize = 100;
const RULES: usize = 25;
const ACTIONS: [&str; 5] = ["Accept", "Deny", "Accept", "Deny", "Pass"];

/// Every policy selects every pod, and every rule has a port of its own and a namespace as its peer.
fn admin(number: usize, edited: Option<usize>) -> Value {
    let rule = |index: usize, field: &str| {
        let peer = json!({"matchLabels": {"kubernetes.io/metadata.name": format!("team{}", (number + index) % NAMESPACES)}});
        let port = if edited == Some(index) { 20_000 } else { 10_000 } + number * RULES + index;
        json!({"action": ACTIONS[index % 5], field: [{"namespaces": peer}], "protocols": [{"udp": {"destinationPort": {"number": port}}}]})
    };
    let spec = json!({
        "tier": "Admin",
        "priority": number,
        "subject": {"namespaces": {}},
        "ingress": Vec::from_iter((0..RULES / 2).map(|index| rule(index, "from"))),
        "egress": Vec::from_iter((RULES / 2..RULES).map(|index| rule(index, "to"))),
    });
    cluster_policy(&format!("admin{number}"), spec)
}

/// Microseconds for a datagram that no rule names. None is answered, so each is a first packet.
fn first_packet(from: &Host, to: &Host) -> f64 {
    let [sender, receiver] =
        [from, to].map(|host| host.netns.enter(|| UdpSocket::bind((host.addresses[0], 0))).unwrap());
    sender.connect(receiver.local_addr().unwrap()).unwrap();
    receiver.set_nonblocking(true).unwrap();
    let sample = |_| {
        let started = Instant::now();
        sender.send(&[0]).unwrap();
        let time = started.elapsed();
        receiver.recv(&mut [0]).expect("the datagram was dropped");
        time.as_secs_f64() * 1e6
    };
    percentile(&mut Vec::from_iter((0..20_000).map(sample)), 50)
}

/// Returns its pods, whose links the bed goes on expecting.
pub fn measure(bed: &mut Bed) -> [Host; 2] {
    let (client, server) = (bed.pod("first/client", ROUTED), bed.pod("first/server", ROUTED));
    bed.apply(&[policy("first/open", json!({"ingress": [{}], "egress": [{}]}))]);
    let before = first_packet(&client, &server);

    println!("\nwith {POLICIES} cluster-wide policies of {RULES} rules:");
    let started = Instant::now();
    (0..POLICIES).for_each(|number| bed.control.api.apply(&admin(number, None)));
    bed.sync();
    println!("created one by one, and seen in the kernel: {:.2?}", started.elapsed());
    start(bed);
    let api = &bed.control.api;
    let edit = |rule| {
        move |number, again: bool| {
            let policy = admin(number, (!again).then_some(rule));
            api.request("PATCH", &Api::path(&policy), &json!({"spec": policy["spec"]}));
        }
    };
    let finish = |namespace, again| {
        let status = json!({"status": {"phase": if again { "Running" } else { "Succeeded" }}});
        api.request("PATCH", &(Api::path(&pod(namespace, 5).0) + "/status"), &status);
    };
    let changes: [(&str, Change<'_>); 3] = [
        ("peer started or finished", &finish),
        ("Deny rule edited", &edit(1)),
        ("Pass rule edited", &edit(4)),
    ];
    events(bed, &changes);
    memory(bed.agent(ROUTED));
    println!(
        "a first packet past all {} rules: {:.1} µs, and {before:.1} µs without them",
        POLICIES * RULES,
        first_packet(&client, &server)
    );

    (0..POLICIES).for_each(|number| bed.control.api.delete(&admin(number, None)));
    bed.sync();
    [client, server]
}
