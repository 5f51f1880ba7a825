//! Packets that are not plain unicast connections.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::atomic::{AtomicU16, Ordering::Relaxed},
    thread,
    time::Duration,
};

use compiler::Settings;
use netns::{
    BRIDGE, Outcome, POD_LINK, Probe,
    Service::{Ping, Tcp, Udp},
};
use podfence_e2e::{BRIDGED, Bed, Machine, ROUTED, nft};
use serde_json::json;

use crate::support::*;

#[test]
fn with_empty_neighbour_caches_and_both_endpoints_isolated_ipv6_connects_and_ping_fails() {
    let mut bed = Bed::start();
    let pods: Vec<_> = (0..4).map(|index| bed.pod(&format!("a/pod{index}"), index / 2)).collect();
    let paths = |service| {
        probes(&[(&pods[0], &pods[1], service), (&pods[2], &pods[3], service), (&pods[3], &pods[0], service)])
    };
    let web = json!([{"ports": [{"port": 80}]}]);
    bed.enforce(
        &[fixtures::policy("a/web", json!({"podSelector": {}, "ingress": web, "egress": web}))],
        &[],
        &paths(Ping),
    );
    for host in pods.iter().chain(&[bed.node(BRIDGED), bed.node(ROUTED)]) {
        assert!(host.netns.forget_neighbours().unwrap() > 0);
    }
    bed.expect(&paths(WEB), &paths(Ping));
}

#[test]
fn link_local_ipv6_is_no_way_into_or_out_of_an_isolated_pod() {
    let mut bed = Bed::start();
    let (isolated, free, routed) =
        (bed.pod("a/isolated", BRIDGED), bed.pod("b/free", BRIDGED), bed.pod("a/routed", ROUTED));
    let nodes = [bed.node(BRIDGED), bed.node(ROUTED)];
    let denied = [
        from_link_local(&free, &isolated, link_local(&isolated, POD_LINK)),
        from_link_local(&isolated, &free, link_local(&free, POD_LINK)),
        from_link_local(&isolated, &free, free.addresses[1]),
        Probe {
            source: free.addresses[1],
            service: WEB,
            ..from_link_local(&free, &isolated, link_local(&isolated, POD_LINK))
        },
        from_link_local(&isolated, &nodes[0], link_local(&nodes[0], BRIDGE)),
        from_link_local(&routed, &nodes[1], link_local(&nodes[1], "veth2")),
    ];
    let from_node = Probe {
        source: link_local(&nodes[0], BRIDGE),
        destination: link_local(&isolated, POD_LINK),
        link: Some(BRIDGE),
        ..Probe::both(&nodes[0], &isolated, ECHO)[1].clone()
    };
    bed.enforce(&[deny_all("a")], &[from_node], &denied);
}

#[test]
fn broadcast_and_multicast_are_no_way_in_unless_the_flag_allows_them() {
    let mut bed = Bed::start();
    let (isolated, free) = (bed.pod("a/isolated", BRIDGED), bed.pod("a/free", BRIDGED));
    let inward = to_groups(&free, &isolated);
    bed.enforce(&[ingress("a/isolated", json!([]))], &[], &inward);
    bed.restart_with(Settings { allow_multicast: true, ..Settings::default() });
    bed.expect(&inward, &probes(&[(&free, &isolated, ECHO)]));
}

#[test]
fn broadcast_and_multicast_are_no_way_out_even_with_the_flag() {
    let mut bed = Bed::start();
    let (isolated, free, node) =
        (bed.pod("a/isolated", BRIDGED), bed.pod("a/free", BRIDGED), bed.node(BRIDGED));
    // Apart, so that one listener's copy does not count for the other.
    let outward = [to_groups(&isolated, &free), to_groups(&isolated, &node)];
    outward.iter().for_each(|probes| bed.expect(probes, &[]));
    bed.enforce(&[egress("a/isolated", json!([]))], &[], &outward.concat());
    bed.restart_with(Settings { allow_multicast: true, ..Settings::default() });
    bed.expect(&[], &outward.concat());
}

#[test]
fn a_bulk_transfer_crosses_a_smaller_mtu_and_fragments_get_the_verdict_of_small_packets() {
    const BULK: usize = 2 << 20;
    let mut bed = Bed::start();
    let (server, client, neighbour) =
        (bed.pod("a/server", BRIDGED), bed.pod("a/client", ROUTED), bed.pod("a/neighbour", BRIDGED));
    let ports = json!([{"ports": [{"port": 80}, {"port": 80, "protocol": "UDP"}]}]);
    let large = |port| {
        let paths = probes(&[(&client, &server, Udp(port)), (&neighbour, &server, Udp(port))]);
        paths.into_iter().map(|probe| Probe { size: 5_000, ..probe }).collect::<Vec<_>>()
    };
    bed.enforce(
        &[fixtures::policy("a/ports", json!({"podSelector": {}, "ingress": ports, "egress": ports}))],
        &large(80),
        &large(81),
    );

    // Only an ICMP error from its node tells each isolated pod to send smaller packets.
    for node in [BRIDGED, ROUTED] {
        bed.node(node).netns.set_mtu(Machine::UPLINK, 1_300).unwrap();
    }
    for address in server.addresses.map(|address| SocketAddr::new(address, 80)) {
        let listener = server.netns.enter(|| TcpListener::bind(address)).unwrap();
        let limit = Duration::from_secs(20);
        let mut sender = client.netns.enter(|| TcpStream::connect_timeout(&address, limit)).unwrap();
        let (mut receiver, _) = listener.accept().unwrap();
        receiver.set_read_timeout(Some(limit)).and(sender.set_write_timeout(Some(limit))).unwrap();
        let sending = thread::spawn(move || sender.write_all(&vec![7; BULK]));
        assert_eq!(receiver.read_to_end(&mut Vec::new()).unwrap(), BULK);
        sending.join().unwrap().unwrap();
    }
}

#[test]
fn an_untracked_node_local_dns_cache_answers_and_untracked_packets_get_no_blanket_accept() {
    let mut bed = Bed::start();
    let (node, outside) = (bed.node(ROUTED), bed.outside.clone());
    let [client, closed, free] = ["a/client", "a/closed", "b/free"].map(|id| bed.pod(id, ROUTED));
    let cache = add_alias(&node, "lo", ["169.254.20.10", "fd00:53::10"]);
    let untrack = "table inet dns {
        chain arriving { type filter hook prerouting priority -300; udp dport 53 notrack; udp sport 53 notrack; }
        chain leaving { type filter hook output priority -300; udp sport 53 notrack; }
    }";
    nft(&node.netns, &["-f", "/dev/stdin"], untrack);
    let dns = json!([{"to": blocks(&["169.254.20.10/32", "fd00:53::10/128"]), "ports": [{"port": 53, "protocol": "UDP"}]}]);
    let mut allowed = probes(&[(&client, &cache, Udp(53)), (&outside, &free, Udp(53))]);
    let mut denied =
        probes(&[(&closed, &cache, Udp(53)), (&client, &outside, Udp(53)), (&outside, &client, Udp(53))]);
    allowed.iter_mut().chain(&mut denied).for_each(|probe| probe.size = 40);
    bed.enforce(&[deny_all("a"), egress("a/client", dns)], &allowed, &denied);
}

#[test]
fn editing_a_policy_drops_no_new_connection_that_an_unchanged_rule_allows() {
    let mut bed = Bed::start();
    let (server, client) = (bed.pod("a/server", ROUTED), bed.pod("a/client", ROUTED));
    let unchanged = json!({"from": [named("client")], "ports": [{"port": 80, "protocol": "UDP"}]});
    let version = |number: u16| {
        let edited = json!({"from": [named(&format!("peer{number}"))], "ports": [{"port": 1_000 + number}]});
        ingress(
            "a/server",
            if number.is_multiple_of(3) { json!([unchanged]) } else { json!([edited, unchanged]) },
        )
    };
    // A second policy comes and goes, which moves the pod between chains.
    let second =
        fixtures::policy("a/second", json!({"podSelector": {}, "ingress": [{"ports": [{"port": 999}]}]}));
    let (allowed, denied) = (probes(&[(&client, &server, Udp(80))]), probes(&[(&client, &server, Tcp(80))]));
    bed.enforce(&[version(0)], &allowed, &denied);

    // UDP has no retry, so one drop shows.
    let stream: Vec<_> = allowed.iter().cycle().take(40).chain(&denied).cloned().collect();
    let edits = AtomicU16::new(0);
    let mut prober = std::mem::take(&mut bed.prober);
    let overlapped = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let rounds = (0..1_500).take_while(|_| edits.load(Relaxed) != u16::MAX).map(|_| {
                let outcomes = prober.run(&stream, |index| index < 40, Duration::ZERO).unwrap();
                assert_eq!(outcomes, [[Outcome::Connected; 40].as_slice(), &[Outcome::Silent; 2]].concat());
                edits.load(Relaxed)
            });
            BTreeSet::from_iter(rounds).len()
        });
        for number in 1..=100 {
            edits.store(number, Relaxed);
            bed.control.api.apply(&version(number));
            if number % 2 == 1 { bed.control.api.apply(&second) } else { bed.control.api.delete(&second) }
        }
        bed.sync();
        edits.store(u16::MAX, Relaxed);
        sender.join().unwrap()
    });
    assert!(overlapped >= 10, "the probes met only {overlapped} edits");
    assert!(bed.agent(ROUTED).metric("podfence_commits_total") > 100.0);
}
