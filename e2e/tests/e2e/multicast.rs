//! Broadcast and multicast are evaluated for each receiver.

use std::net::{IpAddr, SocketAddrV6, UdpSocket};

use netns::{BRIDGE, Host, POD_LINK, Probe, Service::Udp};
use podfence_e2e::{BRIDGED, Bed, GRACE, ROUTED, eventually};
use serde_json::json;

use crate::support::*;

fn on_port<'a>(from: &'a Host, to: &'a Host, port: u16) -> Vec<Probe<'a>> {
    to_groups(from, to).into_iter().map(|probe| Probe { service: Udp(port), ..probe }).collect()
}

/// The same without the last, whose link-local source no selector matches.
fn from_own_addresses<'a>(from: &'a Host, to: &'a Host, port: u16) -> Vec<Probe<'a>> {
    on_port(from, to, port)[..4].into()
}

#[test]
fn pods_that_no_policy_selects_keep_multicast_and_link_local_beside_an_isolated_pod() {
    let mut bed = Bed::without_agents();
    let [isolated, one, other] = ["a/isolated", "b/one", "b/other"].map(|id| bed.pod(id, BRIDGED));
    let (routed, _closed, node) =
        (bed.pod("b/routed", ROUTED), bed.pod("a/routed", ROUTED), bed.node(ROUTED));
    let bridge = bed.node(BRIDGED);
    let gateway = Host { addresses: bed.machines[BRIDGED].node.addresses(1), ..bridge.clone() };
    let mut free = on_port(&one, &other, 80);
    free.push(from_link_local(&one, &other, link_local(&other, POD_LINK)));
    free.push(from_link_local(&one, &bridge, link_local(&bridge, BRIDGE)));
    free.push(from_link_local(&routed, &node, link_local(&node, "veth2")));
    let [v4, v6] =
        Probe::both(&gateway, &isolated, Udp(82)).map(|probe| Probe { link: Some(BRIDGE), ..probe });
    free.extend(
        [(v4, "224.0.0.1"), (v6, "ff02::1")]
            .map(|(probe, to)| Probe { destination: fixtures::parse(to), ..probe }),
    );
    let closed = on_port(&one, &isolated, 81);
    bed.expect(&[&free[..], &closed].concat(), &[]);

    start_enforcing(&mut bed, &[deny_all("a")]);
    bed.expect(&free, &closed);
    bed.agent(BRIDGED).await_flow(&json!({"cause": "multicast", "direction": "ingress", "port": 81}));

    bed.machines[BRIDGED].agent = None;
    let unknown = bed.sandbox(BRIDGED);
    bed.expect(&free, &[on_port(&one, &unknown, 83), on_port(&unknown, &other, 84)].concat());
}

#[test]
fn each_receiver_gets_what_its_own_ingress_rules_allow() {
    let mut bed = Bed::start();
    let [friend, stranger] = ["a/friend", "a/stranger"].map(|id| bed.pod(id, BRIDGED));
    let server = bed.pod_with("a/server", BRIDGED, |pod| pod.port("mdns", "UDP", 83)).0;
    let (tiered_pod, friends_block) = (bed.pod("a/tiered", BRIDGED), ["10.244.1.2/32", "fd00:244:1::2/128"]);
    let rules = json!([
        {"from": [named("friend")], "ports": udp(80)["ports"]},
        udp(81),
        {"from": blocks(&friends_block), "ports": udp(82)["ports"]},
        {"from": [named("friend")], "ports": [{"protocol": "UDP", "port": "mdns"}]},
        {"ports": [{"port": 84}]},
    ]);
    let admin = tiered("Admin", "admin", "tiered", &[acts("Deny", "from", pods("stranger"), 85)]);
    let mut allowed = [80, 82, 83].map(|port| from_own_addresses(&friend, &server, port)).concat();
    allowed.extend([on_port(&stranger, &server, 81), from_own_addresses(&friend, &tiered_pod, 85)].concat());
    let mut denied = [80, 82, 83, 84].map(|port| on_port(&stranger, &server, port)).concat();
    denied.extend(on_port(&stranger, &tiered_pod, 85));
    bed.enforce(&[ingress("a/server", rules), admin], &allowed, &denied);

    // A relabelled sender is followed, and a change to a remote peer costs the bridge table nothing.
    let relabelled = fixtures::Pod::new("a/stranger", BRIDGED, 3).labels(json!({"pod": "friend"}));
    bed.apply(&[relabelled.0]);
    bed.expect(&from_own_addresses(&stranger, &server, 80), &from_own_addresses(&stranger, &server, 82));
    let before = bed.machines[BRIDGED].read(compiler::TABLE.in_bridge());
    bed.apply(&[fixtures::Pod::new("a/remote", ROUTED, 9).labels(json!({"pod": "friend"})).0]);
    assert!(before.is_some() && before == bed.machines[BRIDGED].read(compiler::TABLE.in_bridge()));
}

#[test]
fn an_audited_policy_records_the_multicast_that_it_would_deny() {
    let mut bed = Bed::start();
    let [server, sender] = ["a/server", "b/sender"].map(|id| bed.pod(id, BRIDGED));
    bed.apply(&[audited(deny_all("a"))]);
    bed.agent(BRIDGED).await_scan();
    bed.expect(&on_port(&sender, &server, 80), &[]);
    bed.agent(BRIDGED).await_flow(&json!({"verdict": "audit", "cause": "multicast", "port": 80}));
    bed.apply(&[deny_all("a")]);
    bed.expect(&[], &on_port(&sender, &server, 80));
}

#[test]
fn a_connection_between_link_local_addresses_is_cut_when_an_end_is_isolated() {
    let mut bed = Bed::without_agents();
    let [server, client] = ["a/server", "b/client"].map(|id| bed.pod(id, BRIDGED));
    start_enforcing(&mut bed, &[deny_all("unrelated")]);
    let at = |host: &Host, pod: &Host| {
        let IpAddr::V6(address) = link_local(pod, POD_LINK) else { unreachable!() };
        SocketAddrV6::new(address, 80, 0, host.netns.index(POD_LINK).unwrap())
    };
    let ends = [(&client, &server), (&server, &client)].map(|(own, other)| {
        let (near, far) = (at(own, own), at(own, other));
        let socket = own.netns.enter(|| UdpSocket::bind(near)).unwrap();
        socket.connect(far).and(socket.set_read_timeout(Some(GRACE * 4))).unwrap();
        socket
    });
    let carries =
        || [0, 1].map(|from| ends[from].send(&[0]).and_then(|_| ends[1 - from].recv(&mut [0])).is_ok());
    eventually(|| (carries() == [true; 2]).then_some(()).ok_or("the control fails"));
    bed.control.api.apply(&ingress("a/server", json!([])));
    bed.agent(BRIDGED).await_scan();
    assert_eq!(carries(), [false; 2]);
}
