//! Random policies, and random connections among the hosts.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use netns::{Probe, Service};
use serde_json::{Value, json};

use super::pods::*;
use crate::support::nodes::{NODES, host_addresses, pod_range_addresses};

pub struct Connection<'a> {
    pub probe: Probe<'a>,
    /// As a line of a file for `podfence test`.
    pub case: Value,
    /// The kinds of source and destination.
    pub kind: [&'static str; 2],
}

fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

fn some<T>(rng: &mut Rng, most: usize, mut one: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(1..=most)).map(|_| one(rng)).collect()
}

fn cidr(rng: &mut Rng, hosts: &Hosts) -> String {
    let (family, node) = (rng.usize(..2), pick(rng, &NODES));
    let host = |address: IpAddr| format!("{address}/{}", [32, 128][family]);
    match rng.u8(..7) {
        0 => ["0.0.0.0/0", "::/0"][family].into(),
        1 => ["172.30.0.0/24", "fd00:30::/64"][family].into(),
        2 => format!("{}/{}", pod_range_addresses(node, 0)[family], [24, 64][family]),
        3 => host(pod_range_addresses(node, 0)[family]),
        4 => host(host_addresses(node)[family]),
        _ => host(hosts.all[rng.usize(..hosts.all.len())].addresses[family]),
    }
}

fn pods(rng: &mut Rng) -> Value {
    let apps = Vec::from_iter(["a", "b", "c"].into_iter().filter(|_| rng.bool()));
    if apps.is_empty() {
        return json!({"matchLabels": {"batch": "end"}});
    }
    json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]})
}

fn namespaces(rng: &mut Rng) -> Value {
    let named = json!({"matchLabels": {"kubernetes.io/metadata.name": pick(rng, &NAMESPACES)}});
    pick(rng, &[json!({}), named])
}

/// A protocol and a range, of the pods' ports or of those that lead to them.
fn range(rng: &mut Rng) -> (&'static str, u16, u16) {
    let outer = pick(rng, &[FIRST_HOST_PORT, FIRST_SERVICE_PORT, FIRST_NODE_PORT, FIRST_FREE_PORT]);
    let inner = FIRST_PORT + rng.u16(..PORTS / 2);
    let (first, last) = if rng.u8(..3) == 0 { (outer, outer + 999) } else { (inner, inner + PORTS / 2) };
    (protocol(rng.u16(..2)), first, last)
}

fn network_policy(rng: &mut Rng, hosts: &Hosts, name: String) -> Value {
    let peer = |rng: &mut Rng| match rng.u8(..4) {
        0 => json!({"podSelector": pods(rng)}),
        1 => json!({"namespaceSelector": namespaces(rng), "podSelector": pods(rng)}),
        _ => json!({"ipBlock": {"cidr": cidr(rng, hosts)}}),
    };
    let port = |rng: &mut Rng| match (range(rng), rng.u16(..PORTS)) {
        (_, index @ ..HOST_PORTS) => json!({"protocol": protocol(index), "port": format!("p{index}")}),
        ((protocol, first, last), _) => json!({"protocol": protocol, "port": first, "endPort": last}),
    };
    let (kind, list, peers) = pick(rng, &[("Ingress", "ingress", "from"), ("Egress", "egress", "to")]);
    let rules = some(
        rng,
        3,
        |rng| json!({peers: some(rng, 4, peer), "ports": rng.bool().then(|| some(rng, 3, port))}),
    );
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"namespace": pick(rng, &NAMESPACES), "name": name},
        "spec": {"podSelector": pods(rng), "policyTypes": [kind], list: rules},
    })
}

fn cluster_policy(rng: &mut Rng, hosts: &Hosts, name: String) -> Value {
    let (list, peers) = pick(rng, &[("ingress", "from"), ("egress", "to")]);
    let selected =
        |rng: &mut Rng| json!({"pods": {"namespaceSelector": namespaces(rng), "podSelector": pods(rng)}});
    let rules = some(rng, 2, |rng| {
        let peer = match rng.u8(..if list == "egress" { 3 } else { 1 }) {
            0 => selected(rng),
            1 => json!({"networks": [cidr(rng, hosts)]}),
            _ => {
                json!({"nodes": {"matchLabels": {"kubernetes.io/hostname": format!("node-{}", pick(rng, &NODES))}}})
            }
        };
        let (protocol, start, end) = range(rng);
        let ports =
            json!([{protocol.to_lowercase(): {"destinationPort": {"range": {"start": start, "end": end}}}}]);
        let mut rule = json!({"action": pick(rng, &["Accept", "Deny", "Pass"]), peers: [peer]});
        if rng.bool() {
            rule["protocols"] = ports;
        }
        rule
    });
    json!({
        "apiVersion": "policy.networking.k8s.io/v1beta1",
        "kind": "ClusterNetworkPolicy",
        "metadata": {"name": name},
        "spec": {"tier": pick(rng, &["Admin", "Baseline"]), "priority": rng.u8(1..9), "subject": selected(rng), list: rules},
    })
}

pub fn policies(rng: &mut Rng, hosts: &Hosts) -> Vec<Value> {
    let policy = |number| {
        let make = if number < 2 { cluster_policy } else { network_policy };
        make(rng, hosts, format!("random-{number}"))
    };
    (0..8).map(policy).collect()
}

/// For each port, every host is a source once and a destination once. So no fix can help another connection.
pub fn connections<'a>(rng: &mut Rng, hosts: &'a Hosts) -> Vec<Connection<'a>> {
    let mut connections = Vec::new();
    for index in 0..PORTS {
        connections
            .extend(pairs(rng, hosts).into_iter().map(|ends| connection(rng, hosts, ends, Some(index))));
    }
    connections
}

/// The fix for one opens every port, so they are kept apart from the rest.
pub fn pings<'a>(rng: &mut Rng, hosts: &'a Hosts) -> Vec<Connection<'a>> {
    pairs(rng, hosts).into_iter().map(|ends| connection(rng, hosts, ends, None)).collect()
}

fn pairs(rng: &mut Rng, hosts: &Hosts) -> Vec<(usize, usize)> {
    let mut destinations = Vec::from_iter(0..hosts.all.len());
    rng.shuffle(&mut destinations);
    destinations.into_iter().enumerate().filter(|(from, to)| *from.min(to) < PODS).collect()
}

fn connection<'a>(
    rng: &mut Rng,
    hosts: &'a Hosts,
    (source, target): (usize, usize),
    index: Option<u16>,
) -> Connection<'a> {
    let (from, to, family) = (&hosts.all[source], &hosts.all[target], rng.usize(..2));
    let kind_of =
        |host: usize| if host < PODS { "pod" } else { hosts.all[host].node.map_or("outside", |_| "node") };
    let on_node =
        |node: u8, first| (host_addresses(node)[family], port_of(target, first, index.unwrap_or_default()));
    let (own, inner) = (to.addresses[family], FIRST_PORT + index.unwrap_or_default());
    let (kind, (destination, port)) = match (index, rng.u8(..6)) {
        (None, _) => ("ping", (own, 0)),
        (Some(index), _) if target >= PODS => {
            (kind_of(target), (own, pick(rng, &[inner, FIRST_FREE_PORT + index])))
        }
        (Some(..HOST_PORTS), ..4) => ("host port", on_node(to.node.unwrap(), FIRST_HOST_PORT)),
        (Some(index), 0) if from.node.is_some() => {
            ("ClusterIP", (hosts.cluster_ips[target][family], port_of(target, FIRST_SERVICE_PORT, index)))
        }
        (_, 1) => ("external IP", on_node(1, FIRST_SERVICE_PORT)),
        (_, 2..5) => ("node port", on_node(pick(rng, &NODES), FIRST_NODE_PORT)),
        _ => ("pod", (own, inner)),
    };
    // A node's kernel chooses the address.
    let any = [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()];
    let probe = Probe {
        from: &from.netns,
        to: &to.netns,
        source: if kind_of(source) == "node" { any[family] } else { from.addresses[family] },
        destination,
        service: index.map_or(Service::Ping, |index| service(index, port)),
        target_port: (target < PODS).then_some(inner),
        link: None,
        size: 4,
    };
    let case = json!({
        "from": from.name.clone().unwrap_or(from.addresses[family].to_string()),
        "to": destination,
        "port": index.map_or("icmp".into(), |index| format!("{port}/{}", protocol(index))),
        "expect": "allowed",
    });
    Connection { probe, case, kind: [kind_of(source), kind] }
}
