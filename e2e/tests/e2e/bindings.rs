//! A pod's addresses are bound to its interface.

use std::net::{IpAddr, SocketAddr};

use compiler::{Mode, Settings, TABLE};
use fixtures::Pod;
use netns::{BRIDGE, Host, Netns, Outcome, POD_LINK, Probe, Service::Udp};
use podfence_e2e::{
    BRIDGED, Bed, GRACE, Machine, ROUTED, eventually,
    frames::{Frame, arrives, mac},
    ip, nft, podfence,
};
use serde_json::json;

use crate::support::*;

/// Asserts that each probe arrives. No answer can come back to a forged source.
#[track_caller]
fn expect_arrival(bed: &mut Bed, forged: &[Probe<'_>]) {
    bed.expect_each(forged, |_| Outcome::Arrived, "the control: ");
}

#[test]
fn a_pod_cannot_send_from_a_neighbours_or_the_nodes_address_whatever_sources_are_allowed() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::without_agents();
        let [thief, friend, server] = ["a/thief", "b/friend", "b/server"].map(|id| bed.pod(id, node));
        let outside = bed.outside.clone();
        let as_friend = forging(&thief, friend.addresses);
        let as_gateway = forging(&thief, bed.machines[node].node.addresses(1));
        let mut forged = probes(&[(&as_friend, &server, ECHO), (&as_friend, &outside, ECHO)]);
        let real = probes(&[(&friend, &server, ECHO), (&thief, &server, ECHO)]);
        bed.expect(&real, &[]);
        expect_arrival(&mut bed, &forged);
        let gateway = probes(&[(&as_gateway, &server, Udp(81))]);
        if node == BRIDGED {
            expect_arrival(&mut bed, &gateway);
            forged.extend(gateway);
        }

        let as_node = forging(&thief, bed.node(node).addresses);
        let of_node = &probes(&[(&as_node, &server, Udp(81))])[1..];
        expect_arrival(&mut bed, of_node);
        forged.extend_from_slice(of_node);

        let server_rules = json!([{"from": [named("friend")]}, udp(81)]);
        start_enforcing(&mut bed, &[deny_all("a"), ingress("b/server", server_rules)]);
        bed.expect(&real[..2], &forged);
        bed.agent(node).await_flow(&json!({"cause": "forged", "source": {"address": friend.addresses[1]}}));
        let allowed_sources = ["0.0.0.0/0", "::/0"].map(fixtures::parse).into();
        bed.restart_with(Settings { allowed_sources, ..Settings::default() });
        bed.expect(&real[..2], &forged);
    }
}

/// Whether a datagram with these tags gets through, in each family.
fn tagged(from: &Host, to: &Host, tags: &[u16]) -> [bool; 2] {
    [0, 1].map(|family| {
        let at = SocketAddr::new(to.addresses[family], 80);
        let mut frame = Frame::udp(mac(to, POD_LINK), from.addresses[family], at, b"x");
        frame.tags = tags.into();
        arrives(to, at, || frame.send(from))
    })
}

#[test]
fn frames_with_the_vlan_tag_0_are_dropped_even_between_pods_that_no_agent_has_seen() {
    const TAGS: [&[u16]; 3] = [&[0x8100], &[0x88a8], &[0x88a8, 0x8100]];
    let mut bed = Bed::without_agents();
    let (isolated, free) = (bed.pod("a/isolated", BRIDGED), bed.pod("b/free", BRIDGED));
    assert_eq!(TAGS.map(|tags| tagged(&free, &isolated, tags)), [[true; 2]; 3]);
    start_enforcing(&mut bed, &[deny_all("a")]);
    assert_eq!(TAGS.map(|tags| tagged(&free, &isolated, tags)), [[false; 2]; 3]);

    bed.machines[BRIDGED].agent = None;
    let (first, second) = (bed.sandbox(BRIDGED), bed.sandbox(BRIDGED));
    for (from, to) in [(&first, &isolated), (&first, &second), (&isolated, &second)] {
        assert_eq!(TAGS.map(|tags| tagged(from, to, tags)), [[false; 2]; 3]);
    }
    load(&bed.node(BRIDGED), "flush ruleset");
    assert_eq!(tagged(&first, &second, TAGS[2]), [true; 2]);
}

#[test]
fn a_frame_that_skips_the_bridges_hooks_reaches_no_node_and_moves_no_mac_address() {
    const LLDP: [u8; 6] = [1, 0x80, 0xc2, 0, 0, 0x0e];
    let mut bed = Bed::without_agents();
    let [pod, neighbour, client] = ["a/pod", "b/neighbour", "b/client"].map(|id| bed.pod(id, BRIDGED));
    let node = bed.node(BRIDGED);
    let frame =
        |source, family: usize| Frame::udp(LLDP, source, SocketAddr::new(node.addresses[family], 80), b"x");
    let reaches_node = |sources: [IpAddr; 2]| {
        [0, 1].map(|family| {
            arrives(&node, SocketAddr::new(node.addresses[family], 80), || {
                frame(sources[family], family).send(&pod)
            })
        })
    };
    let to_neighbour = probes(&[(&client, &neighbour, ECHO)]);
    let still_reached = || {
        let mut as_neighbour = frame(pod.addresses[0], 0);
        as_neighbour.source = Some(mac(&neighbour, POD_LINK));
        as_neighbour.send(&pod);
        arrives(&neighbour, SocketAddr::new(neighbour.addresses[0], 81), || {
            send(&client, &neighbour, 0, 81, 1)
        })
    };
    let sources = [pod.addresses, neighbour.addresses, bed.outside.addresses];
    bed.expect(&to_neighbour, &[]);
    assert_eq!(sources.map(reaches_node), [[true; 2]; 3]);
    // A new pod sends frames of its own, each of which moves its MAC address back.
    eventually(|| (!still_reached()).then_some(()).ok_or("the MAC address stays"));

    start_enforcing(&mut bed, &[deny_all("a")]);
    bed.expect(&probes(&[(&neighbour, &client, ECHO)]), &[]);
    assert_eq!((sources.map(reaches_node), still_reached()), ([[false; 2]; 3], true));
}

#[test]
fn a_pod_cannot_answer_for_a_neighbour_take_its_mac_address_or_advertise_a_router() {
    let mut bed = Bed::without_agents();
    let [liar, neighbour, client] = ["b/liar", "b/neighbour", "b/client"].map(|id| bed.pod(id, BRIDGED));
    let (gateway, outside) = (bed.machines[BRIDGED].node.addresses(1), bed.outside.clone());
    let lies = |liar: &Host| {
        let about = |addresses: [IpAddr; 2], family: usize| {
            Frame::announcement(liar.addresses[family], addresses[family], mac(liar, POD_LINK))
        };
        let mut as_neighbour = about(liar.addresses, 0);
        as_neighbour.source = Some(mac(&neighbour, POD_LINK));
        let each = [0, 1].into_iter().flat_map(|family| {
            [
                (about(neighbour.addresses, family), &neighbour, family),
                (about(gateway, family), &outside, family),
            ]
        });
        Vec::from_iter(each.chain([(as_neighbour, &neighbour, 0)]))
    };
    let believed = |bed: &mut Bed, liar: &Host| {
        let outcomes = lies(liar).into_iter().map(|(lie, victim, family)| {
            client.netns.forget_neighbours().unwrap();
            bed.expect(&probes(&[(&client, victim, ECHO)]), &[]);
            lie.send(liar);
            !arrives(victim, SocketAddr::new(victim.addresses[family], 81), || {
                send(&client, victim, family, 81, 1)
            })
        });
        let mut outcomes = Vec::from_iter(outcomes);
        // The prefix 2001:db8:N::/64, for addresses that last ten minutes.
        let (number, time) = (liar.netns.index(POD_LINK).unwrap() as u8, 600_u32.to_be_bytes());
        let prefix = [0x20, 0x01, 0x0d, 0xb8, 0, number, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let body = [&[0; 8][..], &[3, 4, 64, 0xc0], &time, &time, &[0; 4], &prefix].concat();
        ip(&client.netns, "-6 address flush dynamic");
        Frame::discovery(link_local(liar, POD_LINK), 134, [0; 4], &body).send(liar);
        outcomes.push(ip(&client.netns, "-6 address").contains("2001:db8:"));
        outcomes
    };
    // Or else it would pass on what it is sent.
    liar.netns.sysctl("ipv4/ip_forward", "0").unwrap();
    // A new pod sends frames of its own, each of which moves its MAC address back.
    eventually(|| match believed(&mut bed, &liar) {
        outcomes if outcomes == [true; 6] => Ok(()),
        outcomes => Err(format!("not all lies are believed: {outcomes:?}")),
    });
    start_enforcing(&mut bed, &[deny_all("a")]);
    bed.expect(&probes(&[(&neighbour, &liar, ECHO)]), &[]);
    assert_eq!(believed(&mut bed, &liar), [false; 6]);
    bed.agent(BRIDGED)
        .await_flow(&json!({"cause": "forged", "protocol": "ARP", "source": {"address": gateway[0]}}));

    bed.machines[BRIDGED].agent = None;
    let unknown = bed.sandbox(BRIDGED);
    assert_eq!(believed(&mut bed, &unknown), [false; 6]);

    // The bridge puts fragments together, and the first shows no target.
    let is_believed_in_fragments = |bed: &mut Bed| {
        client.netns.forget_neighbours().unwrap();
        bed.expect(&probes(&[(&client, &outside, ECHO)]), &[]);
        let mut lie =
            Frame::announcement(link_local(&unknown, POD_LINK), gateway[1], mac(&unknown, POD_LINK));
        lie.destination = mac(&client, POD_LINK);
        lie.fragments().iter().for_each(|fragment| fragment.send(&unknown));
        !arrives(&outside, SocketAddr::new(outside.addresses[1], 81), || send(&client, &outside, 1, 81, 1))
    };
    assert!(!is_believed_in_fragments(&mut bed));
    load(&bed.node(BRIDGED), "flush chain bridge podfence targets");
    assert!(is_believed_in_fragments(&mut bed));
}

#[test]
fn duplicate_address_detection_works_and_no_neighbour_can_spoil_it() {
    let mut bed = Bed::without_agents();
    let (liar, pod) = (bed.pod("b/liar", BRIDGED), bed.pod("b/pod", BRIDGED));
    pod.netns.sysctl(&format!("ipv6/conf/{POD_LINK}/accept_dad"), "1").unwrap();
    pod.netns.sysctl(&format!("ipv6/neigh/{POD_LINK}/retrans_time_ms"), "200").unwrap();
    let address = format!("{}/64 dev {POD_LINK}", pod.addresses[1]);
    let is_spoilt = || {
        ip(&pod.netns, &format!("address delete {address}"));
        ip(&pod.netns, &format!("address add {address}"));
        eventually(|| {
            Frame::announcement(liar.addresses[1], pod.addresses[1], mac(&liar, POD_LINK)).send(&liar);
            let shown = ip(&pod.netns, "-6 address show scope global");
            let failed = shown.contains("dadfailed");
            (failed || !shown.contains("tentative")).then_some(failed).ok_or(shown)
        })
    };
    assert!(is_spoilt());
    start_enforcing(&mut bed, &[deny_all("a")]);
    let denied =
        || bed.agent(BRIDGED).flows(&[]).iter().filter(|flow| flow["source"]["address"] == "::").count();
    assert!(!is_spoilt());
    bed.agent(BRIDGED).await_flow(&json!({"cause": "forged", "protocol": "ICMPv6"}));
    assert_eq!(denied(), 0, "the pod's own solicitation was dropped");
}

#[test]
fn policy_routing_from_the_pod_range_drops_nothing() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::without_agents();
        let (pod, neighbour, own) = (bed.pod("b/pod", node), bed.pod("b/neighbour", node), bed.node(node));
        let vpn =
            alias(&Host { netns: Netns::new().unwrap(), ..pod.clone() }, ["198.51.100.2", "2001:db8:51::2"]);
        own.netns.add_veth("vpn", &vpn.netns, POD_LINK).unwrap();
        let ends = [("-4", "198.51.100.1", 24), ("-6", "2001:db8:51::1", 64)];
        for (family, (flag, near, length)) in ends.into_iter().enumerate() {
            let (far, range) = (vpn.addresses[family], fixtures::pod_ranges(node)[family]);
            ip(&own.netns, &format!("address add {near}/{length} dev vpn"));
            ip(&vpn.netns, &format!("address add {far}/{length} dev {POD_LINK}"));
            ip(&vpn.netns, &format!("{flag} route add default via {near}"));
            ip(&own.netns, &format!("{flag} route add default via {far} table 100"));
            ip(&own.netns, &format!("{flag} rule add from {range} lookup 100"));
        }
        let mut paths = probes(&[(&pod, &vpn, ECHO)]);
        let gateway = Host { addresses: bed.machines[node].node.addresses(1), ..own.clone() };
        paths.extend(probes(&[(&pod, &neighbour, ECHO)]).into_iter().filter(|_| node == BRIDGED));
        let reaches_gateway = || {
            [0, 1].map(|family| {
                arrives(&gateway, (gateway.addresses[family], 81).into(), || {
                    send(&pod, &gateway, family, 81, 1)
                })
            })
        };
        bed.await_verdicts(&paths, &[]);
        assert_eq!(reaches_gateway(), [true; 2]);
        start_enforcing(&mut bed, &[deny_all("empty")]);
        bed.expect(&paths, &[]);
        assert_eq!(reaches_gateway(), [true; 2]);
    }
}

#[test]
fn a_pod_that_the_node_routes_through_needs_no_flag_and_lends_its_network_to_no_neighbour() {
    let mut bed = Bed::without_agents();
    let (router, thief, outside) =
        (bed.pod("b/router", BRIDGED), bed.pod("a/thief", BRIDGED), bed.outside.clone());
    let (behind, node) = (add_alias(&router, "lo", ["172.20.0.5", "fd20::5"]), bed.node(BRIDGED));
    for (family, address) in behind.addresses.into_iter().enumerate() {
        node.netns.add_route(address.into(), BRIDGE, Some(router.addresses[family])).unwrap();
        outside.netns.add_route(address.into(), Machine::UPLINK, Some(node.addresses[family])).unwrap();
    }
    let as_behind = forging(&thief, behind.addresses);
    let (real, forged) = (
        probes(&[(&behind, &outside, ECHO), (&outside, &behind, WEB)]),
        probes(&[(&as_behind, &outside, ECHO)]),
    );
    bed.expect(&probes(&[(&thief, &outside, ECHO)]), &[]);
    expect_arrival(&mut bed, &forged);
    start_enforcing(&mut bed, &[deny_all("a")]);
    bed.expect(&real, &forged);
}

#[test]
fn a_pod_that_shows_a_neighbours_address_on_its_link_does_not_get_it() {
    let mut bed = Bed::without_agents();
    let [thief, friend] = ["a/thief", "b/friend"].map(|id| bed.pod(id, BRIDGED));
    let (outside, as_friend) = (bed.outside.clone(), alias(&thief, ["10.244.1.3", "fd00:244:1::3"]));
    let (real, forged) = (probes(&[(&friend, &outside, ECHO)]), probes(&[(&as_friend, &outside, Udp(81))]));
    bed.expect(&[real.clone(), probes(&[(&thief, &outside, ECHO)])].concat(), &[]);
    friend
        .addresses
        .into_iter()
        .for_each(|address| thief.netns.add_address(POD_LINK, address.into()).unwrap());
    expect_arrival(&mut bed, &forged);
    // With no CNI results only the links tell, and the thief's is found by its own addresses first.
    start_enforcing(&mut bed, &[deny_all("a")]);
    bed.expect(&real, &forged);
}

#[test]
fn a_pod_whose_link_shows_no_address_works_by_its_cni_result_or_else_by_its_address_alone() {
    let mut bed = Bed::without_agents();
    let ((hidden, pod), outside) = (bed.pod_with("b/hidden", BRIDGED, |pod: Pod| pod), bed.outside.clone());
    // As under gVisor, the link carries the pod's packets and has none of its addresses.
    ip(&hidden.netns, &format!("address flush dev {POD_LINK} scope global"));
    let gateway = mac(&bed.node(BRIDGED), BRIDGE);
    let gets_out = || {
        [0, 1].map(|family| {
            let at = SocketAddr::new(outside.addresses[family], 80);
            arrives(&outside, at, || Frame::udp(gateway, hidden.addresses[family], at, b"x").send(&hidden))
        })
    };
    bed.expect(&probes(&[(&bed.node(BRIDGED), &outside, ECHO)]), &[]);
    start_enforcing(&mut bed, &[deny_all("a")]);
    assert_eq!(gets_out(), [true; 2]);
    let is_bound =
        || nft(&bed.node(BRIDGED).netns, &["list set bridge podfence bindings4"], "").contains("veth2");
    assert!(!is_bound());
    bed.write_cni_result(BRIDGED, &hidden, &pod.0, &bed.uid(&pod.0));
    eventually(|| is_bound().then_some(()).ok_or("the port is not bound"));
    assert_eq!(gets_out(), [true; 2]);
}

#[test]
fn the_bridge_table_is_paused_audited_repaired_and_removed_with_the_other() {
    let mut bed = Bed::start();
    let [thief, friend] = ["a/thief", "b/friend"].map(|id| bed.pod(id, BRIDGED));
    let (node, outside, as_friend) =
        (bed.node(BRIDGED), bed.outside.clone(), forging(&thief, friend.addresses));
    let forged = probes(&[(&as_friend, &outside, ECHO)]);
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&thief, &outside, ECHO)]));
    bed.expect(&[], &forged);
    bed.agent(BRIDGED).await_at_least(&packets("denied", "", "egress"), 2.0);

    let edits = ["flush chain bridge podfence sources", "delete table bridge podfence", "flush ruleset"];
    for (edit, repairs) in edits.into_iter().zip([1.0, 2.0, 4.0]) {
        load(&node, edit);
        bed.agent(BRIDGED).await_metric("podfence_repairs_total", repairs);
        bed.expect(&[], &forged);
    }

    bed.agent(BRIDGED).run(&["pause", "--for=30m"]).unwrap();
    expect_arrival(&mut bed, &forged);
    bed.agent(BRIDGED).await_flow(&json!({"verdict": "audit", "cause": "forged"}));
    bed.restart_with(Settings::default());
    load(&node, "delete table bridge podfence");
    bed.sync();
    expect_arrival(&mut bed, &forged);
    bed.agent(BRIDGED).run(&["resume"]).unwrap();
    bed.expect(&[], &forged);

    bed.restart_with(Settings { mode: Mode::Audit, ..Settings::default() });
    expect_arrival(&mut bed, &forged);
    bed.agent(BRIDGED).await_flow(&json!({"verdict": "audit", "cause": "forged"}));

    bed.machines[BRIDGED].agent = None;
    assert!(bed.machines[BRIDGED].read(TABLE.in_bridge()).is_some());
    assert!(node.netns.command(podfence()).arg("cleanup").output().unwrap().status.success());
    assert_eq!(nft(&node.netns, &["list", "tables"], ""), "");
}

#[test]
fn an_isolated_pod_gets_nothing_for_the_address_of_its_other_link() {
    let mut bed = Bed::without_agents();
    let (isolated, neighbour) = (bed.pod("a/isolated", BRIDGED), bed.pod("b/neighbour", BRIDGED));
    let inner = add_alias(&isolated, "lo", ["172.17.0.1", "fd17::1"]);
    let gets_in = || {
        [0, 1].map(|family| {
            let at = SocketAddr::new(inner.addresses[family], 80);
            let frame = Frame::udp(mac(&isolated, POD_LINK), neighbour.addresses[family], at, b"x");
            arrives(&isolated, at, || frame.send(&neighbour))
        })
    };
    assert_eq!(gets_in(), [true; 2]);
    start_enforcing(&mut bed, &[deny_all("a")]);
    assert_eq!(gets_in(), [false; 2]);
}

#[test]
fn on_a_bridge_that_is_the_uplink_too_a_pod_that_is_not_bound_cannot_send_as_its_neighbour() {
    let mut bed = Bed::without_agents();
    let [friend, server] = ["b/friend", "b/server"].map(|id| bed.pod(id, BRIDGED));
    let (unclaimed, node) = (bed.sandbox(BRIDGED), bed.node(BRIDGED));
    ip(&node.netns, &format!("route replace default via 10.244.1.254 dev {BRIDGE}"));
    let as_friend = forging(&unclaimed, friend.addresses);
    let (real, forged) = (probes(&[(&friend, &server, ECHO)]), probes(&[(&as_friend, &server, Udp(81))]));
    bed.expect(&[&real[..], &probes(&[(&unclaimed, &server, ECHO)])].concat(), &[]);
    expect_arrival(&mut bed, &forged);
    start_enforcing(&mut bed, &[deny_all("a")]);
    bed.expect(&real, &forged);
}

#[test]
fn an_uplink_that_is_a_veth_stays_the_hosts_when_it_loses_its_routes() {
    let mut bed = Bed::start();
    let node = bed.node(ROUTED);
    bed.apply(&[deny_all("a")]);
    ["down", "up"]
        .into_iter()
        .for_each(|state| _ = ip(&node.netns, &format!("link set {} {state}", Machine::UPLINK)));
    ip(&node.netns, &format!("address flush dev {} scope global", Machine::UPLINK));
    for _restarted in [false, true] {
        let router = from_link_local(&bed.outside, &node, link_local(&node, Machine::UPLINK));
        let outcomes = bed.prober.run(&[router], |_| true, GRACE).unwrap();
        assert_eq!(outcomes, [Outcome::Connected]);
        bed.restart_with(Settings::default());
    }
}
