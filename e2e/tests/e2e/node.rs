//! Pods and their node: host traffic, the bridge, Services, and the flags that exempt.

use std::thread;

use compiler::{DenyAction, Settings};
use fixtures::{NODES, Pod};
use netns::{
    BRIDGE, Netns, Outcome, POD_LINK, Prober,
    Service::{Ping, Sctp, Tcp, Udp},
};
use podfence_e2e::{BRIDGED, Bed, Machine, ROUTED, eventually, nft};
use serde_json::json;

use crate::support::*;

#[test]
fn deny_all_beside_a_host_network_pod_changes_no_host_traffic() {
    let mut bed = Bed::start();
    let (node, other, outside) = (bed.node(BRIDGED), bed.node(ROUTED), bed.outside.clone());
    let (pod, free) = (bed.pod("a/pod", BRIDGED), bed.pod("b/free", ROUTED));
    let on_host = Pod::new("a/on-host", BRIDGED, 0).with("spec.hostNetwork", true).addresses(&node.addresses);
    let allowed: Vec<_> = [&other, &outside, &free]
        .into_iter()
        .flat_map(|host| probes(&[(host, &node, WEB), (&node, host, WEB)]))
        .collect();
    bed.enforce(&[on_host.0, deny_all("a")], &allowed, &probes(&[(&outside, &pod, WEB)]));
}

#[test]
fn a_node_reaches_its_own_pods_under_deny_all_from_any_user_and_no_others() {
    let mut bed = Bed::start();
    let pods = [BRIDGED, ROUTED].map(|node| bed.pod(&format!("a/pod{node}"), node));
    let nodes = [BRIDGED, ROUTED].map(|node| bed.node(node));
    let gateway = alias(&nodes[0], ["10.244.1.1", "fd00:244:1::1"]);
    let own = probes(&[(&nodes[0], &pods[0], WEB), (&nodes[1], &pods[1], WEB), (&gateway, &pods[0], WEB)]);
    let others = probes(&[
        (&nodes[0], &pods[1], WEB),
        (&nodes[1], &pods[0], WEB),
        (&pods[0], &nodes[0], WEB),
        (&pods[1], &nodes[1], WEB),
    ]);
    bed.enforce(&[deny_all("a")], &own, &others);

    // A user namespace maps one user, so there the table has to show that it asks for none.
    assert!(!nft(&nodes[0].netns, &["list", "ruleset"], "").contains("skuid"));
    let as_another_user = || {
        nix::unistd::setfsuid(12_345.into());
        Prober::default()
            .run(&probes(&[(&nodes[0], &pods[0], Tcp(81))]), |_| true, Default::default())
            .unwrap()
    };
    assert_eq!(thread::scope(|scope| scope.spawn(as_another_user).join().unwrap()), [Outcome::Connected; 2]);
}

#[test]
fn a_forwarded_packet_with_the_nodes_address_is_not_the_nodes() {
    let mut bed = Bed::start();
    let pod = bed.pod("a/pod", ROUTED);
    let forger = add_alias(&bed.outside, "lo", ["10.244.2.1", "fd00:244:2::1"]);
    bed.node(ROUTED).netns.sysctl("ipv4/conf/all/accept_local", "1").unwrap();
    bed.enforce(&[], &probes(&[(&bed.outside.clone(), &pod, ECHO)]), &[]);
    let forged = probes(&[(&forger, &pod, ECHO)]);
    bed.expect_each(&forged, |_| Outcome::Arrived, "");
    bed.apply(&[deny_all("a")]);
    bed.expect(&[], &forged);
}

#[test]
fn a_fresh_node_is_ready_and_enforces_on_the_bridge_from_its_first_pod() {
    let mut bed = Bed::start();
    let node = bed.node(BRIDGED);
    assert!(node.netns.index(BRIDGE).is_err());
    bed.apply(&[ingress("a/server", json!([{"ports": [{"port": 80}]}]))]);
    bed.agent(BRIDGED).await_ready();
    let (server, client) = (bed.pod("a/server", BRIDGED), bed.pod("a/client", BRIDGED));
    bed.sync();
    let closed = probes(&[(&client, &server, Tcp(81))]);
    bed.expect(&probes(&[(&client, &server, Tcp(80))]), &closed);
    bed.delete(&ingress("a/server", json!([])));
    bed.expect(&closed, &[]);
}

#[test]
fn with_bridge_netfilter_off_denial_between_pods_on_one_bridge_holds() {
    let mut bed = Bed::start();
    let (node, server, client) =
        (bed.node(BRIDGED), bed.pod("a/server", BRIDGED), bed.pod("b/client", BRIDGED));
    let denied = probes(&[(&client, &server, WEB)]);
    bed.enforce(&[deny_all("a")], &[], &denied);
    let sysctl =
        node.netns.enter(|| std::fs::read_to_string("/proc/sys/net/bridge/bridge-nf-call-iptables")).unwrap();
    assert_eq!(sysctl, "0\n");

    node.netns.set_bridge_netfilter(BRIDGE, false).unwrap();
    eventually(|| {
        node.netns.bridge_netfilter(BRIDGE).unwrap().then_some(()).ok_or("the flags are still off")
    });
    bed.expect(&[], &denied);

    // The control: without an agent to repair the flags, the table alone does not hold.
    bed.machines[BRIDGED].agent = None;
    node.netns.set_bridge_netfilter(BRIDGE, false).unwrap();
    bed.expect(&denied, &[]);
}

#[test]
fn a_node_without_pod_ranges_finds_its_bridge_by_the_flag_or_by_its_pods() {
    let mut bed = Bed::without_agents();
    let mut bare = fixtures::node(BRIDGED);
    bed.control.api.delete(&bare);
    bare["spec"] = json!({});
    bed.control.api.apply(&bare);
    let (node, server, client) = (bed.node(BRIDGED), bed.sandbox(BRIDGED), bed.sandbox(BRIDGED));

    bed.settings.pod_ranges = ["10.244.1.0/24", "192.168.50.0/24"].map(fixtures::parse).into();
    bed.start_agent(BRIDGED);
    // The uplink lies in those ranges too, and is not taken for a pod interface.
    bed.sync();
    assert!(node.netns.bridge_netfilter(BRIDGE).unwrap());

    bed.machines[BRIDGED].agent = None;
    node.netns.set_bridge_netfilter(BRIDGE, false).unwrap();
    bed.apply(&[Pod::new("a/server", BRIDGED, 2).0]);
    bed.restart_with(Settings::default());
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&client, &server, WEB)]));
}

#[test]
fn pod_interfaces_come_and_go_and_a_tunnel_with_an_address_in_the_range_is_none() {
    let mut bed = Bed::start();
    let (node, elsewhere) = (bed.node(ROUTED), Netns::new().unwrap());
    node.netns.add_veth("flannel.1", &elsewhere, "peer").unwrap();
    add_alias(&node, "flannel.1", ["10.244.2.0", "fd00:244:2::"]);
    // Nor is a network that covers the address of a pod whose veth has gone.
    node.netns.add_bridge("lan").unwrap();
    node.netns.add_address("lan", fixtures::parse("10.0.0.1/8")).unwrap();
    let _pods = [bed.pod("a/gone", ROUTED), bed.pod("a/stays", ROUTED)];
    bed.sync();
    node.netns.delete_link("veth2").unwrap();
    eventually(|| {
        let listed = nft(&node.netns, &["list", "set", "inet", "podfence", "pod_interfaces"], "");
        listed.contains(r#"elements = { "veth3" }"#).then_some(()).ok_or(listed)
    });
}

#[test]
fn a_service_is_evaluated_against_its_backend_and_a_pod_reaches_itself_through_one() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::start();
        let [backend, client, stranger] = ["a/backend", "a/client", "a/stranger"].map(|id| bed.pod(id, node));

        let service = service(&bed.node(node), &backend);
        let policies = [
            deny_all("a"),
            ingress("a/backend", json!([{"from": [named("client")]}])),
            egress("a/client", json!([{"to": [named("backend")]}])),
            egress("a/stranger", json!([{}])),
        ];
        bed.enforce(
            &policies,
            &probes(&[(&client, &service, WEB), (&backend, &service, WEB)]),
            &probes(&[(&stranger, &service, WEB)]),
        );
    }
}

#[test]
fn ping_needs_a_rule_without_ports_or_the_flag() {
    let mut bed = Bed::start();
    let [open, web] = ["a/open", "a/web"].map(|id| bed.pod(id, BRIDGED));
    let client = bed.pod("b/client", ROUTED);
    let policies = [
        deny_all("a"),
        ingress("a/open", json!([{}])),
        ingress("a/web", json!([{"ports": [{"protocol": "TCP"}]}])),
    ];
    let pings = probes(&[(&client, &web, Ping), (&web, &client, Ping)]);
    bed.enforce(&policies, &probes(&[(&client, &open, Ping)]), &pings);
    bed.restart_with(Settings { allow_ping: true, ..Settings::default() });
    bed.expect(&pings, &probes(&[(&client, &web, ECHO)]));
}

#[test]
fn allow_node_ports_opens_the_range_on_the_pods_own_node_only() {
    let mut bed = Bed::start();
    let (pod, own, other) = (bed.pod("a/pod", BRIDGED), bed.node(BRIDGED), bed.node(ROUTED));
    let inside = probes(&[(&pod, &own, Tcp(31_000)), (&pod, &own, Udp(31_010)), (&pod, &own, Sctp(31_005))]);
    let beyond = probes(&[(&pod, &own, Tcp(30_999)), (&pod, &own, Tcp(31_011)), (&pod, &other, Tcp(31_000))]);
    bed.enforce(&[deny_all("a")], &[], &[&inside[..], &beyond].concat());
    bed.restart_with(Settings { open_node_ports: Some(31_000..=31_010), ..Settings::default() });
    bed.expect(&inside, &beyond);
}

#[test]
fn reject_tells_the_sender_and_lets_nothing_through() {
    let mut bed = Bed::without_agents();
    bed.restart_with(Settings { deny_action: DenyAction::Reject, ..Settings::default() });
    let [bridged, routed] = [BRIDGED, ROUTED].map(|node| bed.pod(&format!("a/{}", NODES[node]), node));
    let (outside, node) = (bed.outside.clone(), bed.node(ROUTED));
    let denied = probes(&[
        (&outside, &bridged, WEB),
        (&outside, &routed, ECHO),
        (&routed, &outside, WEB),
        (&routed, &node, WEB),
    ]);
    bed.enforce(&[], &denied, &[]);
    bed.apply(&[deny_all("a")]);
    bed.expect_each(&denied, |_| Outcome::Refused, "");
}

#[test]
fn a_router_pod_works_with_no_policy_and_otherwise_with_allow_source_cidrs() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::start();
        let (router, outside) = (bed.pod("a/router", node), bed.outside.clone());
        let (listed, unlisted) = (
            add_alias(&router, POD_LINK, ["172.20.0.5", "fd20::5"]),
            add_alias(&router, POD_LINK, ["172.21.0.5", "fd21::5"]),
        );
        // Answers have no way back, so arrival is what counts.
        for family in [0, 1] {
            outside
                .netns
                .add_route(
                    listed.addresses[family].into(),
                    Machine::UPLINK,
                    Some(bed.node(node).addresses[family]),
                )
                .unwrap();
        }
        let sent = probes(&[(&listed, &outside, ECHO), (&unlisted, &outside, ECHO)]);
        bed.enforce(&[], &probes(&[(&router, &outside, ECHO)]), &[]);
        bed.expect_each(&sent, |_| Outcome::Arrived, "no policy: ");

        bed.apply(&[deny_all("unrelated")]);
        bed.expect(&probes(&[(&router, &outside, ECHO)]), &sent);

        let allowed_sources = ["172.20.0.0/16", "fd20::/64"].map(fixtures::parse).into();
        bed.restart_with(Settings { allowed_sources, ..Settings::default() });
        bed.expect_each(
            &sent,
            |index| if index < 2 { Outcome::Arrived } else { Outcome::Silent },
            "with the flag: ",
        );
    }
}

#[test]
fn a_packet_forged_to_come_from_its_destination_is_no_hairpin() {
    let mut bed = Bed::start();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    outside.netns.sysctl("ipv6/ip_nonlocal_bind", "1").unwrap();
    let forged = [netns::Probe { source: pod.addresses[1], ..probes(&[(&outside, &pod, ECHO)])[1].clone() }];
    bed.enforce(&[], &probes(&[(&outside, &pod, ECHO)]), &[]);
    bed.expect_each(&forged, |_| Outcome::Arrived, "");
    bed.apply(&[deny_all("a")]);
    bed.expect(&[], &forged);
}

#[test]
fn the_bridge_is_found_although_its_subnet_is_wider_than_the_range_and_a_pod_is_a_gateway() {
    let mut bed = Bed::without_agents();
    let (node, server, client) =
        (bed.node(BRIDGED), bed.pod("a/server", BRIDGED), bed.pod("b/client", BRIDGED));
    node.netns.delete_link(Machine::UPLINK).unwrap();
    node.netns.add_default_route(BRIDGE, client.addresses[0]).unwrap();
    bed.settings.pod_ranges = ["10.244.1.0/25", "fd00:244:1::/80"].map(fixtures::parse).into();
    bed.start_agent(BRIDGED);
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&client, &server, WEB)]));
}
