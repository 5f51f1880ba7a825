use std::net::IpAddr;

use fixtures::policy;
use sandbox::{Host, Probe, Service};
use serde_json::{Value, json};

pub const WEB: Service = Service::Tcp(80);
pub const ECHO: Service = Service::Udp(80);

/// A probe in each family for each path.
pub fn probes<'a>(paths: &[(&'a Host, &'a Host, Service)]) -> Vec<Probe<'a>> {
    paths.iter().flat_map(|&(from, to, service)| Probe::both(from, to, service)).collect()
}

/// The same namespace under other addresses.
pub fn alias(host: &Host, addresses: [&str; 2]) -> Host {
    Host { netns: host.netns.clone(), addresses: addresses.map(fixtures::parse) }
}

/// Gives a host these addresses too, on a link.
pub fn add_alias(host: &Host, link: &str, addresses: [&str; 2]) -> Host {
    let alias = alias(host, addresses);
    alias.addresses.iter().for_each(|address| host.netns.add_address(link, (*address).into()).unwrap());
    alias
}

pub fn link_local(host: &Host, link: &str) -> IpAddr {
    let is_link_local = |address: &IpAddr| matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    podfence_e2e::eventually(|| {
        host.netns.addresses(link).unwrap().into_iter().find(is_link_local).ok_or("no link-local address")
    })
}

pub fn deny_all(namespace: &str) -> Value {
    policy(&format!("{namespace}/deny-all"), json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}))
}

/// A policy that isolates the pod `namespace/name` in one direction, with these rules.
pub fn ingress(pod: &str, rules: Value) -> Value {
    isolating(pod, "Ingress", rules)
}

pub fn egress(pod: &str, rules: Value) -> Value {
    isolating(pod, "Egress", rules)
}

fn isolating(pod: &str, direction: &str, rules: Value) -> Value {
    let field = direction.to_lowercase();
    let selector = named(pod.split_once('/').unwrap().1)["podSelector"].clone();
    policy(
        &format!("{pod}-{field}"),
        json!({"podSelector": selector, "policyTypes": [direction], field: rules}),
    )
}

/// The peer that is the pod of this name in the policy's namespace.
pub fn named(name: &str) -> Value {
    json!({"podSelector": {"matchLabels": {"pod": name}}})
}

pub fn blocks(cidrs: &[&str]) -> Vec<Value> {
    cidrs.iter().map(|cidr| json!({"ipBlock": {"cidr": cidr}})).collect()
}
