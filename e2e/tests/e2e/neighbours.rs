//! What belongs to others is left alone.

use fixtures::NODES;
use ipnet::IpNet;
use netns::{
    Host, Netns, POD_LINK, Probe,
    Service::{Tcp, Udp},
};
use nftables::schema::NfListObject;
use podfence_e2e::{BRIDGED, Bed, Process, ROUTED, eventually, nft, podfence, tool};
use serde_json::json;

use crate::support::*;

#[test]
fn a_packets_mark_changes_no_verdict_and_leaves_unchanged() {
    let mut bed = Bed::start();
    let (server, client) = (bed.pod("a/server", BRIDGED), bed.pod("a/client", BRIDGED));
    let (allowed, denied) = (probes(&[(&client, &server, Tcp(80))]), probes(&[(&client, &server, Tcp(81))]));
    bed.enforce(&[ingress("a/server", json!([{"ports": [{"port": 80}]}]))], &allowed, &denied);
    // kube-proxy's, kube-router's, Calico's, and every bit. A changed mark is dropped afterwards.
    for mark in ["0x4000", "0x10000", "0x20000", "0xffff0000", "0xffffffff"] {
        let marking = format!(
            "table inet marks; delete table inet marks; table inet marks {{
                chain before {{ type filter hook forward priority -100; meta mark set {mark}; }}
                chain after {{ type filter hook forward priority 100; meta mark != {mark} drop; }}
            }}"
        );
        nft(&bed.node(BRIDGED).netns, &["-f", "/dev/stdin"], &marking);
        bed.expect(&allowed, &denied);
    }
}

#[test]
fn other_tables_are_identical_before_and_after_and_their_drops_still_apply() {
    let mut bed = Bed::without_agents();
    let (node, server, client) = (bed.node(ROUTED), bed.pod("a/server", ROUTED), bed.pod("a/client", ROUTED));
    let (open, blocked) = (
        probes(&[(&client, &server, Tcp(80))]),
        probes(&[(&client, &server, Tcp(81)), (&client, &server, Tcp(82))]),
    );
    bed.expect(&blocked, &[]);
    let theirs = "table inet firewall {
        chain early { type filter hook forward priority -50; tcp dport 81 drop; }
        chain late { type filter hook forward priority 50; tcp dport { 82, 83 } drop; }
    }
    table ip podfence { chain egress { ip saddr 192.0.2.1 drop; }; }";
    nft(&node.netns, &["-f", "/dev/stdin"], theirs);
    let before = nft(&node.netns, &["--handle", "list", "ruleset"], "");

    bed.restart_with(Default::default());
    bed.apply(&[ingress("a/server", json!([{}]))]);
    bed.expect(&open, &blocked);
    assert!(nft(&node.netns, &["--handle", "list", "ruleset"], "").starts_with(&before));

    bed.machines[ROUTED].agent = None;
    assert!(node.netns.command(podfence()).arg("cleanup").output().unwrap().status.success());
    assert_eq!(nft(&node.netns, &["--handle", "list", "ruleset"], ""), before);
}

#[test]
fn nft_lists_the_ruleset_and_kube_proxy_syncs_beside_it() {
    let mut bed = Bed::start();
    let [server, client, stranger] = ["a/server", "a/client", "a/stranger"].map(|id| bed.pod(id, BRIDGED));
    let rule = json!({"from": [named("client"), {"ipBlock": {"cidr": "192.0.2.0/24"}}], "ports": [{"port": 80}, {"port": "http"}]});
    let admits_client = ingress("a/server", json!([rule]));
    let metadata = json!({"namespace": "a", "name": "web", "labels": {"kubernetes.io/service-name": "web"}});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "10.96.0.80", "ports": [{"port": 80}]}});
    let endpoints = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4",
        "endpoints": [{"addresses": [server.addresses[0]]}], "ports": [{"name": "", "port": 80}],
    });
    bed.apply(&[admits_client.clone(), service, endpoints]);

    let node = bed.node(BRIDGED);
    let mut command = node.netns.command(tool("kube-proxy"));
    // The zeros keep it from changing any setting that the machine shares.
    command.args([
        "--proxy-mode=nftables",
        "--conntrack-max-per-core=0",
        "--oom-score-adj=0",
        "--bind-address=192.168.50.11",
    ]);
    let _proxy = Process::spawn(
        command.args(["--hostname-override", NODES[BRIDGED], "--kubeconfig"]).arg(bed.kubeconfig("admin")),
    );
    let ruleset = eventually(|| {
        let ruleset = nft(&node.netns, &["list", "ruleset"], "");
        if ruleset.contains("10.96.0.80") { Ok(ruleset) } else { Err("kube-proxy has not synced") }
    });
    assert!(ruleset.contains("a/server-ingress spec.ingress[0]"));
    serde_json::from_str::<serde_json::Value>(&nft(&node.netns, &["-j", "list", "ruleset"], "")).unwrap();
    let objects = nft_objects(&nft(&node.netns, &["-j", "list table inet podfence"], ""));
    let comment = Some("a/server-ingress spec.ingress[0]");
    assert!(
        objects
            .iter()
            .any(|object| matches!(object, NfListObject::Rule(rule) if rule.comment.as_deref() == comment))
    );

    let front = alias(&server, ["10.96.0.80", "::"]);
    let [allowed, denied] = [&client, &stranger].map(|from| Probe::both(from, &front, WEB)[..1].to_vec());
    bed.expect(&allowed, &denied);
    bed.delete(&admits_client);
    bed.expect(&denied, &[]);
}

#[test]
fn a_second_bridge_keeps_its_dhcp_multicast_link_local_traffic_and_its_flags() {
    let mut bed = Bed::start();
    let node = bed.node(BRIDGED);
    let (pod, neighbour) = (bed.pod("a/pod", BRIDGED), bed.pod("b/neighbour", BRIDGED));
    for (number, bridge, filtered) in [(17, "docker0", false), (18, "cni1", true)] {
        let addresses = |host: u8| {
            [format!("172.{number}.0.{host}/24"), format!("fd{number}::{host}/64")]
                .map(|text| fixtures::parse::<IpNet>(&text))
        };
        node.netns.add_bridge(bridge).unwrap();
        node.netns.set_bridge_netfilter(bridge, filtered).unwrap();
        addresses(1).into_iter().for_each(|address| node.netns.add_address(bridge, address).unwrap());
        let [a, b] = [2, 3].map(|host| {
            let (netns, port) = (Netns::new().unwrap(), format!("port{number}-{host}"));
            node.netns
                .add_veth(&port, &netns, POD_LINK)
                .and_then(|()| node.netns.attach(&port, bridge, false))
                .unwrap();
            addresses(host).into_iter().for_each(|address| netns.add_address(POD_LINK, address).unwrap());
            node.netns.link(&port).and(netns.link(POD_LINK)).unwrap();
            Host { netns, addresses: addresses(host).map(|address| address.addr()) }
        });
        node.netns.link(bridge).unwrap();
        let on_link = |to, service, source: Option<std::net::IpAddr>, destination: std::net::IpAddr| {
            let probe = Probe::both(&a, to, service)[usize::from(destination.is_ipv6())].clone();
            Probe { source: source.unwrap_or(probe.source), destination, link: Some(POD_LINK), ..probe }
        };
        let link_local_source = Some(link_local(&a, POD_LINK));
        let untouched = [
            on_link(&node, Udp(67), None, fixtures::parse("255.255.255.255")),
            on_link(&b, Udp(68), None, fixtures::parse("255.255.255.255")),
            on_link(&b, ECHO, None, fixtures::parse("224.0.0.1")),
            on_link(&b, ECHO, link_local_source, fixtures::parse("ff02::1")),
            on_link(&b, WEB, link_local_source, link_local(&b, POD_LINK)),
        ];
        bed.enforce(&[deny_all("a")], &untouched, &probes(&[(&neighbour, &pod, WEB)]));
        assert_eq!(node.netns.bridge_netfilter(bridge).unwrap(), filtered);
        bed.delete(&deny_all("a"));
    }
}
