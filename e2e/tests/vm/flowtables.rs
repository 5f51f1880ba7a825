//! Connections that another program offloads to a flowtable, whose packets then pass no chain.

use netlink::Conntrack;
use netns::{
    Host, Node,
    Service::{Tcp, Udp},
};
use podfence_e2e::{BRIDGED, Bed, Connection, Machine, ROUTED, Speaker, eventually};
use serde_json::{Value, json};

use crate::support::*;

/// Above this many packets a connection is offloaded.
const THRESHOLD: usize = 20;

/// Offloads as the standalone kindnet does: on the same hook, at the same priority, by the same count.
fn offload(node: &Host, pod_links: &[String]) {
    let devices = format!("{}, {}", Machine::UPLINK, pod_links.join(", "));
    let table = format!(
        "table inet fastpath {{
            flowtable flows {{ hook ingress priority 5; devices = {{ {devices} }}; }}
            chain forward {{ type filter hook forward priority mangle
                ct state established ct packets > {THRESHOLD} flow add @flows; }}
        }}"
    );
    load(node, &table);
}

/// How many of a node's connections to a port are offloaded.
fn offloaded(node: &Host, port: u16) -> usize {
    let (mut conntrack, mut count) = (node.netns.enter(|| Ok(Conntrack::open())).unwrap().unwrap(), 0);
    let scan = conntrack.scan(netlink::Filter::All, |flows| {
        count += flows.iter().filter(|flow| flow.port == port && flow.is_offloaded()).count();
        vec![None; flows.len()]
    });
    scan.unwrap();
    count
}

#[track_caller]
fn await_offloaded(node: &Host, port: u16, connections: &mut [Connection]) {
    eventually(|| {
        connections.iter_mut().for_each(Connection::await_open);
        let count = offloaded(node, port);
        (count == connections.len()).then_some(()).ok_or(format!("{count} are offloaded"))
    });
}

fn tcp_and_udp(client: &Host, front: &Host, server: &Host, port: u16) -> Vec<Connection> {
    let open = |service| Connection::through(client, front, server, service);
    [Tcp(port), Udp(port)].into_iter().flat_map(open).collect()
}

fn only_port_80() -> Value {
    json!([{"ports": [{"port": 80}, {"protocol": "UDP", "port": 80}]}])
}

/// Dropped packets count towards the threshold, so this sends enough to pass it.
#[track_caller]
fn expect_cut_for_good(connections: &mut [Connection]) {
    for _ in 0..THRESHOLD / 2 {
        connections.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
    }
}

/// The policy leaves the server free to open connections to the client, so nothing but the old
/// entry stands in the way of its next packet.
fn cut_and_restore(bed: &mut Bed, node: usize, [client, front, server]: [&Host; 3], policy: &Value) {
    let host = bed.node(node);
    let [mut kept, mut cut, mut young] = [80, 81, 82].map(|port| tcp_and_udp(client, front, server, port));
    await_offloaded(&host, 80, &mut kept);
    await_offloaded(&host, 81, &mut cut);
    assert_eq!(offloaded(&host, 82), 0);

    bed.control.api.apply(policy);
    bed.agent(node).await_revoked(cut.len() + young.len());
    expect_cut_for_good(&mut cut);
    expect_cut_for_good(&mut young);
    assert_eq!([80, 81, 82].map(|port| offloaded(&host, port)), [kept.len(), 0, 0]);
    kept.iter_mut().for_each(Connection::expect_open);

    bed.control.api.delete(policy);
    await_offloaded(&host, 81, &mut cut);
    young.iter_mut().for_each(Connection::await_open);
}

#[test]
fn an_offloaded_connection_is_cut_both_ways_and_goes_on_when_it_is_allowed_again() {
    for node in [ROUTED, BRIDGED] {
        let mut bed = Bed::start();
        let (server, client) = (bed.pod("a/server", node), bed.outside.clone());
        let link =
            if node == BRIDGED { vec![netns::BRIDGE.into(), Node::veth(2)] } else { vec![Node::veth(2)] };
        offload(&bed.node(node), &link);
        cut_and_restore(&mut bed, node, [&client, &server, &server], &ingress("a/server", only_port_80()));
    }
}

#[test]
fn an_offloaded_connection_keeps_its_nat_through_a_cut() {
    let mut bed = Bed::start();
    let (client, server) = (bed.pod("a/client", ROUTED), bed.pod("a/server", BRIDGED));
    let front = service(&bed.node(ROUTED), &server);
    // With the ports translated too, neither half of a tuple follows from the other.
    load(
        &bed.node(ROUTED),
        "insert rule inet services snat_out ct status dnat meta l4proto { tcp, udp } masquerade to :20000-29999",
    );
    offload(&bed.node(ROUTED), &[Node::veth(2)]);
    cut_and_restore(&mut bed, ROUTED, [&client, &front, &server], &egress("a/client", only_port_80()));
}

#[test]
fn an_offloaded_connection_ends_when_its_address_is_released() {
    let mut bed = Bed::start();
    let ((server, object), client) = (bed.pod_with("a/server", ROUTED, |pod| pod), bed.outside.clone());
    let node = bed.node(ROUTED);
    offload(&node, &[Node::veth(2)]);
    bed.control.api.apply(&ingress("a/server", only_port_80()));
    bed.await_verdicts(&probes(&[(&client, &server, Udp(80))]), &probes(&[(&client, &server, Udp(81))]));
    let mut connections = tcp_and_udp(&client, &server, &server, 80);
    await_offloaded(&node, 80, &mut connections);

    // The link stays, as after a force delete. With it the kernel would end the offload by itself.
    bed.control.api.delete(&object.0);
    eventually(|| (offloaded(&node, 80) == 0).then_some(()).ok_or("they are still offloaded"));
    expect_cut_for_good(&mut connections);
}
