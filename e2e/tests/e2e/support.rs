use std::{net::IpAddr, time::Duration};

use fixtures::{Pod, cluster_policy, policy};
use netns::{Host, POD_LINK, Probe, Service};
use nftables::schema::{NfListObject, NfObject, Nftables};
use podfence_e2e::Bed;
use serde_json::{Value, json};

pub const WEB: Service = Service::Tcp(80);
pub const ECHO: Service = Service::Udp(80);
/// The pause of traffic that only has to span an event.
pub const STEADY: Duration = Duration::from_micros(200);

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

/// Makes a node translate a Service's addresses to a backend's and masquerade, as kube-proxy does.
pub fn service(node: &Host, backend: &Host) -> Host {
    let [v4, v6] = backend.addresses;
    let rules = format!("ip daddr 10.96.0.10 dnat ip to {v4}; ip6 daddr fd00:96::10 dnat ip6 to {v6};");
    let nat = format!(
        "table inet services {{
            chain dnat_in {{ type nat hook prerouting priority -100; {rules} }}
            chain dnat_out {{ type nat hook output priority -100; {rules} }}
            chain snat_out {{ type nat hook postrouting priority 100; ct status dnat masquerade; }}
        }}"
    );
    load(node, &nat);
    alias(backend, ["10.96.0.10", "fd00:96::10"])
}

/// Runs an nft script.
#[track_caller]
pub fn load(host: &Host, script: &str) {
    podfence_e2e::nft(&host.netns, &["-f", "/dev/stdin"], script);
}

/// The `nftables` crate cannot name these types of a set's keys or a map's values, so they become one that it can.
pub fn with_known_types(json: &str) -> String {
    let types = [r#""iface_index""#, r#""nf_proto""#, r#""verdict""#, r#""classid""#];
    types.into_iter().fold(json.into(), |json, name| json.replace(name, r#""mark""#))
}

/// The objects of a ruleset in the JSON of libnftables.
#[track_caller]
pub fn nft_objects(json: &str) -> Vec<NfListObject<'static>> {
    let ruleset: Nftables<'_> = serde_json::from_str(&with_known_types(json)).unwrap();
    let listed = |object| match object {
        NfObject::ListObject(object) => object,
        NfObject::CmdObject(command) => panic!("{command:?} is a command"),
    };
    ruleset.objects.into_owned().into_iter().map(listed).collect()
}

/// A rule that opens a UDP port.
pub fn udp(port: u16) -> Value {
    json!({"ports": [{"protocol": "UDP", "port": port}]})
}

/// A ClusterNetworkPolicy of priority 5 for the pods of this name. Each rule goes to the direction
/// that its peers imply.
pub fn tiered(tier: &str, name: &str, pod: &str, rules: &[Value]) -> Value {
    let with = |peers: &str| Vec::from_iter(rules.iter().filter(|rule| rule.get(peers).is_some()));
    cluster_policy(
        name,
        json!({"tier": tier, "priority": 5, "subject": pods(pod), "ingress": with("from"), "egress": with("to")}),
    )
}

/// The subject or peer that is the pods of this name in any namespace.
pub fn pods(name: &str) -> Value {
    json!({"pods": named(name)})
}

/// A rule of such a policy for one port, over TCP and UDP. `field` is `from` or `to`.
pub fn acts(action: &str, field: &str, peer: Value, port: u16) -> Value {
    let protocols = ["tcp", "udp"].map(|protocol| json!({protocol: {"destinationPort": {"number": port}}}));
    json!({"action": action, field: [peer], "protocols": protocols})
}

/// A number from the environment, for a longer run than the usual.
pub fn setting(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |text| fixtures::parse(&text))
}

pub fn audited(mut policy: Value) -> Value {
    policy["metadata"]["annotations"] = json!({"podfence/audit": "true"});
    policy
}

/// Sends datagrams that nobody answers, so that each is evaluated.
pub fn send(from: &Host, to: &Host, family: usize, port: u16, count: usize) {
    let socket = from.netns.enter(|| std::net::UdpSocket::bind((from.addresses[family], 0))).unwrap();
    (0..count).for_each(|_| _ = socket.send_to(&[0], (to.addresses[family], port)).unwrap());
}

/// The series of a namespace's packets that were `denied`, or audited for the `node` or a `policy`.
pub fn packets(kind: &str, namespace: &str, direction: &str) -> String {
    let (verdict, scope) =
        if kind == "denied" { (kind, String::new()) } else { ("audited", format!(r#",scope="{kind}""#)) };
    format!(
        r#"podfence_{verdict}_packets_total{{direction="{direction}",pod_namespace="{namespace}"{scope}}}"#
    )
}

/// UDP on a pod's link, from its link-local address.
pub fn from_link_local<'a>(from: &'a Host, to: &'a Host, destination: IpAddr) -> Probe<'a> {
    Probe {
        source: link_local(from, POD_LINK),
        destination,
        link: Some(POD_LINK),
        ..Probe::both(from, to, ECHO)[1].clone()
    }
}

/// UDP to each kind of group on the bridged node. The last is from the link-local address.
pub fn to_groups<'a>(from: &'a Host, to: &'a Host) -> Vec<Probe<'a>> {
    let [v4, v6] = Probe::both(from, to, ECHO).map(|probe| Probe { link: Some(POD_LINK), ..probe });
    let groups = [(&v4, "224.0.0.1"), (&v4, "255.255.255.255"), (&v4, "10.244.1.255"), (&v6, "ff02::1")];
    let probes = groups.map(|(probe, group)| Probe { destination: fixtures::parse(group), ..probe.clone() });
    probes.into_iter().chain([from_link_local(from, to, fixtures::parse("ff02::1"))]).collect()
}

/// Lets a host send from addresses that are not its own, and returns it under those.
pub fn forging(host: &Host, addresses: [IpAddr; 2]) -> Host {
    host.netns.sysctl("ipv6/ip_nonlocal_bind", "1").unwrap();
    // Unlike an address on a link, this makes it answer no ARP request.
    host.netns.sysctl("ipv4/conf/all/arp_ignore", "1").unwrap();
    host.netns.sysctl("ipv4/conf/all/arp_announce", "2").unwrap();
    host.netns.add_address("lo", addresses[0].into()).unwrap();
    Host { netns: host.netns.clone(), addresses }
}

/// Applies objects, and starts agents that know them. It compares no table, so it serves for any build.
pub fn start_enforcing(bed: &mut Bed, objects: &[Value]) {
    objects.iter().for_each(|object| bed.control.api.apply(object));
    bed.restart_with(bed.settings.clone());
}

/// A pod that is bound to its node and has no status yet.
pub fn pending(id: &str, node: usize) -> Value {
    Pod::new(id, node, 0).with("status", Value::Null).0
}

/// Deny-all, but for port 80 outwards.
pub fn web_client(pod: &str) -> [Value; 2] {
    [deny_all("a"), egress(pod, json!([{"ports": [{"port": 80}]}]))]
}
