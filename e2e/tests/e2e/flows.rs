//! Each denial has a record with names and a cause.

use std::net::SocketAddr;

use compiler::{DenyAction, Settings};
use netns::{
    Outcome, Probe,
    Service::{Ping, Sctp, Tcp, Udp},
};
use podfence_e2e::{BRIDGED, Bed, Connection, Process, ROUTED, Speaker, podfence};
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::support::*;

#[test]
fn a_denied_connection_shows_both_endpoints_and_the_policies_or_the_rule_in_both_families() {
    let mut bed = Bed::start();
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d8f", "uid": "1", "controller": true}]);
    let (web, _) = bed.pod_with("shop/web-5d8f-x", BRIDGED, |pod| {
        pod.labels(json!({"pod": "web", "pod-template-hash": "5d8f"})).with("metadata.ownerReferences", owner)
    });
    let (db, node, outside) = (bed.pod("data/db", ROUTED), bed.node(ROUTED), bed.outside.clone());
    let mut rule = acts("Deny", "to", pods("db"), 81);
    rule["name"] = "no-\u{1b}[31m".into();
    let admin = tiered("Admin", "guard", "web", &[acts("Accept", "to", pods("db"), 80), rule]);
    bed.enforce(
        &[deny_all("data"), ingress("data/db", json!([{"ports": [{"port": 80}]}])), admin],
        &probes(&[(&web, &db, WEB)]),
        &probes(&[(&web, &db, Tcp(82)), (&web, &db, Udp(81)), (&db, &node, Sctp(9)), (&outside, &db, Ping)]),
    );
    for family in [0, 1] {
        let source = json!({"address": web.addresses[family], "namespace": "shop", "pod": "web-5d8f-x", "workload": "Deployment/web"});
        let destination =
            json!({"address": db.addresses[family], "namespace": "data", "pod": "db", "workload": null});
        bed.agent(ROUTED).await_flow(&json!({
            "node": "routed", "verdict": "denied", "direction": "ingress", "source": source, "destination": destination,
            "protocol": "TCP", "port": 82, "cause": "isolated", "policies": ["data/db-ingress", "data/deny-all"],
        }));
        bed.agent(BRIDGED).await_flow(&json!({
            "verdict": "denied", "direction": "egress", "source": source, "destination": destination, "protocol": "UDP",
            "port": 81, "cause": "rule", "policies": ["guard"], "rule": "spec.egress[1]", "ruleName": "no-\u{1b}[31m",
        }));
        bed.agent(ROUTED).await_flow(&json!({
            "direction": "egress", "destination": {"address": node.addresses[family], "node": "routed", "pod": null},
            "protocol": "SCTP", "port": 9, "policies": ["data/deny-all"],
        }));
        bed.agent(ROUTED).await_flow(&json!({
            "source": {"address": outside.addresses[family], "pod": null, "node": null},
            "protocol": (["ICMP", "ICMPv6"][family]), "port": null,
        }));
    }

    let text = bed.agent(BRIDGED).run(&["flows"]).unwrap();
    let line = "bridged denied egress shop/web-5d8f-x (10.244.1.2, Deployment/web) -> data/db (10.244.2.2) UDP/81: guard spec.egress[1]";
    assert!(text.contains(line) && !text.contains('\u{1b}'), "{text}");
    bed.agent(ROUTED).process.await_log("no rule of data/db-ingress, data/deny-all allows it");
    bed.agent(BRIDGED).process.await_log("guard spec.egress[1]");
    assert!(
        !bed.agent(BRIDGED).process.log().contains('\u{1b}')
            && !bed.agent(ROUTED).metrics().contains("10.244")
    );
    for (filter, count) in [
        (&["--port=82"][..], 2),
        (&["--port=80"], 0),
        (&["-n", "shop"], 2),
        (&["--pod=data/db"], 6),
        (&["--pod=db", "-n", "shop"], 0),
        (&["--verdict=denied", "--pod=web-5d8f-x"], 2),
        (&["--verdict=audit"], 0),
    ] {
        assert_eq!(bed.agent(ROUTED).flows(filter).len(), count, "{filter:?}");
    }
}

#[test]
fn what_no_policy_names_has_a_cause_of_its_own() {
    let mut bed = Bed::start();
    let (pod, other, unclaimed) =
        (bed.pod("a/pod", BRIDGED), bed.pod("b/other", BRIDGED), bed.sandbox(BRIDGED));
    let outside = bed.outside.clone();
    let mut connections = Connection::both(&outside, &pod, WEB);
    let forger = add_alias(&other, "eth0", ["172.20.0.9", "fd20::9"]);
    bed.enforce(
        &[deny_all("a")],
        &[],
        &probes(&[(&outside, &unclaimed, ECHO), (&unclaimed, &outside, ECHO)]),
    );
    bed.agent(BRIDGED).await_revoked(connections.len());
    connections.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Client));
    let groups = alias(&pod, ["224.0.0.251", "ff02::fb"]);
    let (from, to) = (link_local(&other, "eth0"), link_local(&pod, "eth0"));
    let [multicast, _] =
        Probe::both(&other, &groups, ECHO).map(|probe| Probe { link: Some("eth0"), ..probe });
    bed.expect(&[], &[Probe { source: from, destination: to, ..multicast.clone() }, multicast]);

    let agent = bed.agent(BRIDGED);
    for family in [0, 1] {
        send(&forger, &outside, family, 80, 1);
        agent.await_flow(&json!({"cause": "forged", "source": {"address": forger.addresses[family]}}));
        let address = json!({"address": unclaimed.addresses[family]});
        agent.await_flow(&json!({"cause": "unclaimed", "direction": "ingress", "destination": address}));
        agent.await_flow(&json!({"cause": "unclaimed", "direction": "egress", "source": address}));
        agent.await_flow(&json!({"cause": "revoked", "verdict": "denied", "destination": {"address": pod.addresses[family], "pod": "pod"}}));
    }
    agent.await_flow(&json!({"cause": "multicast", "source": {"pod": "other"}}));
    agent.await_flow(&json!({"cause": "link-local", "destination": {"address": to}}));
}

#[test]
fn a_follower_gets_old_and_new_flows_and_ends_with_an_error_when_the_agent_does() {
    let mut bed = Bed::start();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&outside, &pod, Udp(1))]));
    let mut command = bed.node(ROUTED).netns.command(podfence());
    let mut follower = Process::spawn(
        command.args(["flows", "--follow", "--run-dir"]).arg(bed.agent(ROUTED).run_dir.path()),
    );
    follower.await_log("UDP/1: no rule of a/deny-all allows it");
    send(&outside, &pod, 0, 2, 1);
    follower.await_log("UDP/2");
    send(&outside, &pod, 0, 2, 6);
    follower.await_log("(7 packets)");
    assert_eq!(follower.log().matches("UDP/2").count(), 2);
    bed.machines[ROUTED].agent = None;
    assert_eq!(podfence_e2e::eventually(|| follower.exit_status().ok_or("it follows on")).code(), Some(1));
}

#[test]
fn packets_past_the_limits_and_with_no_log_are_still_rejected_and_counted() {
    let mut bed = Bed::without_agents();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    let many = Vec::from_iter((1..=50).flat_map(|port| Probe::both(&outside, &pod, Tcp(port))));
    bed.enforce(&[deny_all("a")], &many, &[]);
    for flow_rate in [0, 1] {
        bed.restart_with(Settings { flow_rate, deny_action: DenyAction::Reject, ..Settings::default() });
        bed.sync();
        bed.expect_each(&many, |_| Outcome::Refused, "");
        let agent = bed.agent(ROUTED);
        assert_eq!(agent.metric(&packets("denied", "a", "ingress")), 100.0);
        assert_eq!(agent.metric("podfence_flow_packets_suppressed_total") > 50.0, flow_rate == 1);
        if flow_rate == 1 {
            agent.await_flow(&json!({"verdict": "denied"}));
        } else {
            assert!(agent.flows(&[]).is_empty());
        }
    }
}

#[test]
fn a_kernels_own_packets_are_no_flows_and_one_in_mid_stream_may_be_a_reply() {
    let mut bed = Bed::start();
    let (pod, outside) = (bed.pod("a/pod", BRIDGED), bed.outside.clone());
    let mut connections = Connection::both(&outside, &pod, WEB);
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&pod, &outside, Tcp(40000))]));
    let agent = bed.agent(BRIDGED);
    agent.await_revoked(connections.len());

    let denied =
        || agent.metric(&packets("denied", "", "egress")) + agent.metric(&packets("denied", "a", "egress"));
    let before = denied();
    let solicit = || {
        let socket = Socket::new(Domain::IPV6, Type::RAW, Some(socket2::Protocol::ICMPV6))?;
        socket.bind_device(Some(b"eth0"))?;
        socket.set_multicast_hops_v6(255)?;
        socket.send_to(&[133, 0, 0, 0, 0, 0, 0, 0], &SocketAddr::new(fixtures::parse("ff02::2"), 0).into())
    };
    link_local(&pod, "eth0");
    pod.netns.enter(solicit).unwrap();
    podfence_e2e::eventually(|| (denied() > before).then_some(()).ok_or("the solicitation was not denied"));

    connections[0].expect_cut(Speaker::Server);
    agent.await_flow(&json!({"cause": "revoked", "source": {"pod": "pod"}, "mayBeReply": true}));
    agent.await_flow(&json!({"port": 40000, "mayBeReply": null}));
    assert!(agent.flows(&[]).iter().all(|flow| flow["protocol"] == "TCP"), "{:?}", agent.flows(&[]));
}
