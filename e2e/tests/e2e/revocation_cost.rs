//! Revocation among many flows: what it reads, and that it misses nothing by reading less.

use std::{net::UdpSocket, time::Instant};

use fixtures::{Pod, workload::remote_addresses};
use netns::{
    Host,
    Service::{Tcp, Udp},
};
use nix::sys::signal::Signal;
use podfence_e2e::{BRIDGED, Bed, Connection, ROUTED, Speaker};
use serde_json::{Value, json};

use crate::support::*;

const FLOWS: u16 = 20_000;
/// More replacements than it takes for the agent to listen for new connections.
const WARM_UP: usize = 6;

/// A local pod that admits the peers and may reach them, and has many flows from elsewhere.
struct Stage {
    bed: Bed,
    local: Host,
    peer: Host,
    object: Pod,
    /// A Service whose backend is the peer.
    front: Host,
    replaced: usize,
}

fn role(name: &str) -> Value {
    json!({"role": name})
}

impl Stage {
    /// `family` is that of the many flows.
    fn new(family: usize, prepare: impl FnOnce(&Host)) -> Self {
        let mut bed = Bed::without_agents();
        // A read-back has every flow evaluated.
        bed.extra_flags = vec!["--read-back-period=3600".into()];
        let (node, local) = (bed.node(ROUTED), bed.pod("a/local", ROUTED));
        let (peer, object) = bed.pod_with("a/peer", BRIDGED, |pod| pod.labels(role("peer")));
        let front = service(&node, &peer);
        node.netns.sysctl("netfilter/nf_conntrack_udp_timeout", "600").unwrap();
        prepare(&node);
        let peers = json!([{"podSelector": {"matchLabels": role("peer")}}]);
        let others = json!({"ports": [{"protocol": "UDP", "port": 1000, "endPort": 65535}]});
        bed.apply(&[
            ingress("a/local", json!([{"from": peers}, others])),
            egress("a/local", json!([{"to": peers}])),
        ]);
        let mut stage = Self { bed, local, peer, object, front, replaced: 0 };
        stage.flood(family);
        stage.bed.start_agent(ROUTED);
        stage.bed.agent(ROUTED).await_ready();
        stage.settle();
        assert!(stage.cost().1 >= FLOWS.into(), "the control: a start reads every flow");
        stage
    }

    fn flood(&self, family: usize) {
        let outside = &self.bed.outside;
        // It waits for the neighbours' addresses.
        drop(Connection::both(outside, &self.local, Udp(1000)));
        let socket = outside.netns.enter(|| UdpSocket::bind((outside.addresses[family], 0))).unwrap();
        (2000..2000 + FLOWS).for_each(|port| _ = socket.send_to(&[0], (self.local.addresses[family], port)));
    }

    fn settle(&self) {
        self.bed.sync();
        self.bed.agent(ROUTED).await_scan();
        // After a failure every flow is read, which would hide a miss.
        assert!(!self.bed.agent(ROUTED).process.log().contains("the revocation of connections"));
    }

    /// The dumps, and the flows that were read.
    fn cost(&self) -> (f64, f64) {
        let metric = |name| self.bed.agent(ROUTED).metric(&format!("podfence_conntrack_{name}_total"));
        (metric("dumps"), metric("flows_read"))
    }

    /// Gives a peer that has no connections other addresses, time after time.
    fn churn(&mut self, times: usize) {
        for _ in 0..times {
            self.replaced += 1;
            let pod = Pod::new("a/idle", BRIDGED, 0).labels(role("peer"));
            self.bed.control.api.apply(&pod.addresses(&remote_addresses(0, self.replaced)).0);
            self.settle();
        }
    }

    /// From the peer, to it, and to it through the Service.
    fn connect(&self) -> Vec<Connection> {
        let Self { local, peer, front, .. } = self;
        let through = Connection::through(local, front, peer, Tcp(82));
        [Connection::both(peer, local, Udp(80)), Connection::both(local, peer, Tcp(81)), through]
            .into_iter()
            .flatten()
            .collect()
    }

    fn relabel(&mut self, name: &str) {
        self.bed.control.api.apply(&self.object.clone().labels(role(name)).0);
        self.settle();
    }

    /// Takes the peer out and puts it back. Each must have acted by the end of its own scan.
    #[track_caller]
    fn expect_cut_and_restored(&mut self, connections: &mut [Connection], by: &str) {
        self.relabel(by);
        connections.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
        self.relabel("peer");
        connections.iter_mut().for_each(Connection::await_open);
    }
}

fn without_events(node: &Host) {
    node.netns.sysctl("netfilter/nf_conntrack_events", "0").unwrap();
}

#[test]
fn under_churn_a_peer_without_connections_costs_no_dump_and_one_that_has_since_connected_is_cut() {
    let mut stage = Stage::new(0, |_| {});
    stage.churn(WARM_UP);
    let (before, started) = (stage.cost(), Instant::now());
    stage.churn(10);
    let mut connections = stage.connect();
    // A slow run has a whole dump every 30 s. One more is for an address that is mistaken for another.
    let whole = (started.elapsed().as_secs() / 30 + 1) as f64;
    let (dumps, read) = (stage.cost().0 - before.0, stage.cost().1 - before.1);
    assert!(dumps <= whole + 2.0 && read <= whole * f64::from(FLOWS + 100), "{dumps} dumps, {read} flows");
    stage.expect_cut_and_restored(&mut connections, "other");
}

#[test]
fn without_conntrack_events_the_kernels_filters_find_a_peers_connections_in_any_zone() {
    let mut stage = Stage::new(0, |node| {
        without_events(node);
        load(
            node,
            "table inet zones { chain in { type filter hook prerouting priority -300; meta l4proto tcp ct zone set 7; }; }",
        );
    });
    stage.churn(WARM_UP);
    let (mut connections, before) = (stage.connect(), stage.cost().1);
    stage.expect_cut_and_restored(&mut connections, "other");
    let read = stage.cost().1 - before;
    assert!(read < 1000.0, "{read} flows");

    // An address that joins a set can deny too.
    let banned = json!({"pods": {"namespaceSelector": {}, "podSelector": {"matchLabels": role("banned")}}});
    let rules = ["from", "to"].map(|field| json!({"action": "Deny", field: [banned]}));
    stage.bed.apply(&[
        tiered("Admin", "ban", "local", &rules),
        ingress("a/local", json!([{}])),
        egress("a/local", json!([{}])),
    ]);
    stage.settle();
    stage.expect_cut_and_restored(&mut connections, "banned");
}

/// Some kernels' filter for an IPv6 address selects all the other flows, so this counts nothing.
#[test]
fn a_peers_connections_are_found_among_many_of_ipv6() {
    let mut stage = Stage::new(1, without_events);
    let mut connections = stage.connect();
    (0..2).for_each(|_| stage.expect_cut_and_restored(&mut connections, "other"));
}

#[test]
fn a_connection_whose_event_is_lost_in_a_flood_is_cut() {
    let mut stage = Stage::new(0, |_| {});
    stage.churn(WARM_UP);
    stage.bed.agent(ROUTED).process.signal(Signal::SIGSTOP);
    stage.flood(1);
    let mut connections = stage.connect();
    stage.bed.agent(ROUTED).process.signal(Signal::SIGCONT);
    stage.expect_cut_and_restored(&mut connections, "other");
}

#[test]
fn a_connection_whose_event_another_program_keeps_back_is_cut_by_the_next_whole_dump() {
    let mut stage = Stage::new(0, |node| {
        load(
            node,
            "table inet quiet { chain in { type filter hook prerouting priority 0; ct event set destroy; }; }",
        )
    });
    stage.churn(WARM_UP);
    let mut connections = stage.connect();
    stage.relabel("other");
    stage.bed.agent(ROUTED).await_revoked(connections.len());
    connections.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
}
