//! Pods cannot send into the node's overlay.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use netns::{Host, Service::Udp};
use podfence_e2e::{
    BRIDGED, Bed, Machine, ROUTED,
    frames::{Frame, arrives, mac},
    ip,
};
use serde_json::json;

use crate::support::*;

const PORT: u16 = 8472;
/// No rule can spell the second.
const TUNNELS: [&str; 2] = ["flannel.1", "flannél-v6.1"];

/// Routes each node's pods to the other's through VXLAN, in one family of the underlay, as flannel does.
fn join_by_vxlan(bed: &Bed, underlay: usize) {
    let tunnel = TUNNELS[underlay];
    for (node, other) in [(BRIDGED, ROUTED), (ROUTED, BRIDGED)] {
        let (host, remote, uplink) = (bed.node(node), bed.node(other).addresses[underlay], Machine::UPLINK);
        ip(
            &host.netns,
            &format!("link add {tunnel} up type vxlan id 1 dstport {PORT} remote {remote} dev {uplink}"),
        );
        for family in [0, 1] {
            let [near, far] = [node, other].map(|node| bed.machines[node].node.addresses(200)[family]);
            let range = fixtures::pod_ranges(other)[family];
            host.netns.add_address(tunnel, near.into()).unwrap();
            host.netns.add_route(far.into(), tunnel, None).unwrap();
            ip(&host.netns, &format!("route replace {range} via {far} dev {tunnel}"));
        }
    }
}

fn wrap(from: &Host, to: SocketAddr, vni: u8, inner: &Frame) {
    let own = from.addresses[usize::from(to.is_ipv6())];
    let socket = from.netns.enter(|| UdpSocket::bind((own, 0))).unwrap();
    socket
        .send_to(&[&[8, 0, 0, 0, 0, 0, vni, 0][..], &inner.bytes([2, 0, 0, 0, 0, 9])].concat(), to)
        .unwrap();
}

#[test]
fn no_pod_gets_a_packet_unwrapped_by_any_nodes_overlay_and_other_traffic_to_that_port_passes() {
    for (underlay, (node, other)) in [(BRIDGED, ROUTED), (ROUTED, BRIDGED)].into_iter().enumerate() {
        let mut bed = Bed::without_agents();
        let (sender, outside) = (bed.pod("b/sender", node), bed.outside.clone());
        let [near, far] = [node, other].map(|node| bed.pod(&format!("a/server{node}"), node));
        let [friend, free] = ["a/friend", "b/free"].map(|id| bed.pod(id, other));
        join_by_vxlan(&bed, underlay);
        let (own_node, other_node) = (bed.node(node), bed.node(other));
        let in_range = |node: usize, number| bed.machines[node].node.addresses(number)[underlay];
        let (gateway, far_end) = (in_range(node, 1), in_range(other, 200));
        // A node port whose endpoint is the node's own overlay port.
        let (kind, address) =
            (["ip", "ip6"][underlay], SocketAddr::new(other_node.addresses[underlay], PORT));
        let hook = "type nat hook prerouting priority -100";
        load(
            &other_node,
            &format!("table {kind} nat {{ chain c {{ {hook}; udp dport 30001 dnat to {address}; }}; }}"),
        );

        let friends_address =
            |server: &Host| if server.addresses == near.addresses { &friend } else { &outside };
        let injects = |to: IpAddr, port, unwrapping: &Host, server: &Host| {
            [0, 1].map(|family| {
                let (source, at) = (
                    friends_address(server).addresses[family],
                    SocketAddr::new(server.addresses[family], 80),
                );
                let inner = Frame::udp(mac(unwrapping, TUNNELS[underlay]), source, at, b"x");
                arrives(server, at, || wrap(&sender, SocketAddr::new(to, port), 1, &inner))
            })
        };
        let each_way = || {
            [
                injects(own_node.addresses[underlay], PORT, &own_node, &near),
                injects(gateway, PORT, &own_node, &near),
                injects(other_node.addresses[underlay], PORT, &other_node, &far),
                injects(far_end, PORT, &other_node, &far),
                injects(other_node.addresses[underlay], 30001, &other_node, &far),
            ]
        };
        let passes = |to: &Host, vni| {
            let at = SocketAddr::new(to.addresses[underlay], PORT);
            arrives(to, at, || wrap(&sender, at, vni, &Frame::udp([0; 6], at.ip(), at, b"x")))
        };
        let ordinary =
            probes(&[(&friend, &near, Udp(80)), (&sender, &free, WEB), (&sender, &other_node, WEB)]);
        bed.await_verdicts(&[ordinary.clone(), probes(&[(&sender, &outside, WEB)])].concat(), &[]);
        assert_eq!(each_way(), [[true; 2]; 5]);

        let peers = [
            &[named("friend")][..],
            &blocks(&["192.168.50.100/32", &format!("{}/128", outside.addresses[1])]),
        ]
        .concat();
        start_enforcing(
            &mut bed,
            &[fixtures::policy("a/friends", json!({"podSelector": {}, "ingress": [{"from": peers}]}))],
        );
        bed.expect(&ordinary, &[]);
        assert_eq!(each_way(), [[false; 2]; 5]);
        assert!(passes(&outside, 2) && passes(&free, 1));
        bed.agent(node).await_flow(&json!({"cause": "forged", "port": PORT}));
    }
}
