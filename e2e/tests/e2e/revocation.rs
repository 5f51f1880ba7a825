//! Connections that are open while policies change.

use compiler::Settings;
use fixtures::Pod;
use netns::{
    Host,
    Service::{Tcp, Udp},
};
use podfence_e2e::{Api, BRIDGED, Bed, Connection, ROUTED, Speaker, Traffic, nft};
use serde_json::{Value, json};

use crate::support::*;

const DELETED: &str = "podfence_deleted_flows_total";

fn only_port_80() -> Value {
    json!([{"ports": [{"port": 80}]}])
}

fn tcp_and_udp(client: &Host, server: &Host, port: u16) -> Vec<Connection> {
    [Tcp(port), Udp(port)].into_iter().flat_map(|service| Connection::both(client, server, service)).collect()
}

/// Waits for a whole conntrack scan by the table as it is. A new agent makes one.
fn scan(bed: &mut Bed) {
    bed.restart_with(bed.settings.clone());
    [BRIDGED, ROUTED]
        .into_iter()
        .for_each(|node| bed.agent(node).await_at_least("podfence_sweep_seconds_count", 1.0));
}

#[test]
fn a_revoked_connection_stops_whichever_side_sends_next_and_recovers_and_allowed_ones_lose_nothing() {
    for (from, to, first) in [
        (BRIDGED, BRIDGED, Speaker::Server),
        (ROUTED, BRIDGED, Speaker::Client),
        (ROUTED, ROUTED, Speaker::Server),
    ] {
        let mut bed = Bed::start();
        let (client, server) = (bed.pod("a/client", from), bed.pod("a/server", to));
        let rules = json!([{"ports": [{"port": 80}, {"protocol": "UDP", "port": 80}]}]);
        let (policy, enforcing) =
            if from == ROUTED { (egress("a/client", rules), from) } else { (ingress("a/server", rules), to) };
        bed.sync();
        let (mut kept, mut revoked) =
            (Connection::both(&client, &server, WEB), tcp_and_udp(&client, &server, 81));
        let traffic = Traffic::start(&[(&client, &server, 80)], &[], STEADY);

        bed.apply(std::slice::from_ref(&policy));
        bed.agent(enforcing).await_revoked(revoked.len());
        revoked.iter_mut().for_each(|connection| connection.expect_cut(first));
        kept.iter_mut().for_each(Connection::expect_open);

        bed.delete(&policy);
        revoked.iter_mut().for_each(Connection::await_open);
        assert_eq!(bed.agent(enforcing).metric("podfence_restored_flows_total"), revoked.len() as f64);
        traffic.expect_clean("the allowed stream");
    }
}

#[test]
fn a_relabel_revokes_through_a_service_and_towards_the_node() {
    let mut bed = Bed::start();
    let ((client, object), backend, node) =
        (bed.pod_with("a/client", ROUTED, |pod| pod), bed.pod("a/backend", BRIDGED), bed.node(ROUTED));
    let front = service(&node, &backend);
    bed.apply(&[deny_all("a"), egress("a/client", json!([{}])), ingress("a/backend", json!([{}]))]);
    let mut connections: Vec<_> = [Tcp(80), Udp(80)]
        .into_iter()
        .flat_map(|service| Connection::through(&client, &front, &backend, service))
        .collect();
    connections.extend(tcp_and_udp(&client, &node, 80));

    // A rule for the backend keeps it open, although the client asked for another address.
    bed.apply(&[egress("a/client", json!([{"to": [named("backend")]}]))]);
    bed.agent(ROUTED).await_revoked(4);
    connections[..4].iter_mut().for_each(Connection::expect_open);
    connections[4..].iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));

    bed.apply(&[object.labels(json!({})).0]);
    bed.agent(ROUTED).await_revoked(8);
    connections.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
}

#[test]
fn an_allowed_connection_older_than_the_agent_survives_and_a_denied_one_is_cut_at_start() {
    let mut bed = Bed::without_agents();
    let (server, outside) = (bed.pod("a/server", ROUTED), bed.outside.clone());
    // As kube-proxy's rules do, this keeps conntrack running.
    service(&bed.node(ROUTED), &server);
    let (mut kept, mut revoked) =
        (Connection::both(&outside, &server, WEB), tcp_and_udp(&outside, &server, 81));
    bed.apply(&[deny_all("a"), ingress("a/server", only_port_80())]);

    bed.restart_with(Settings { revocation_mark: None, ..Settings::default() });
    bed.expect(&[], &probes(&[(&outside, &server, Tcp(82))]));
    kept.iter_mut().chain(&mut revoked).for_each(Connection::expect_open);

    bed.settings = Settings { revocation_mark: Some(0x4000_0000), ..Settings::default() };
    scan(&mut bed);
    kept.iter_mut().for_each(Connection::expect_open);
    revoked.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));

    // The next agent knows nothing of the marks, and still lifts them.
    bed.machines[ROUTED].agent = None;
    bed.control.api.apply(&ingress("a/server", json!([{}])));
    bed.start_agent(ROUTED);
    revoked.iter_mut().for_each(Connection::await_open);
}

#[test]
fn the_nodes_own_streams_a_masqueraded_one_and_a_pods_to_itself_survive_a_conntrack_scan() {
    let mut bed = Bed::start();
    let (pod, node, other, outside) =
        (bed.pod("a/pod", BRIDGED), bed.node(BRIDGED), bed.node(ROUTED), bed.outside.clone());
    let front = service(&node, &pod);
    // A NodePort on the other node: the pod sees that node's address.
    service(&other, &pod);
    [0, 1].into_iter().for_each(|family| {
        outside
            .netns
            .add_route(front.addresses[family].into(), "eth0", Some(other.addresses[family]))
            .unwrap()
    });
    bed.sync();
    let mut kept = Vec::from(Connection::both(&node, &pod, Tcp(3260)));
    kept.extend(Connection::through(&node, &front, &pod, Tcp(3261)));
    kept.extend(Connection::through(&pod, &front, &pod, Tcp(3262)));
    kept.extend(Connection::through(&outside, &front, &pod, WEB));
    let mut revoked = Connection::through(&outside, &front, &pod, Tcp(81));

    let from_the_other_node =
        json!([{"from": blocks(&["192.168.50.12/32", "fd00:50::c/128"]), "ports": [{"port": 80}]}]);
    bed.apply(&[ingress("a/pod", from_the_other_node), deny_all("a")]);
    scan(&mut bed);
    kept.iter_mut().for_each(Connection::expect_open);
    revoked.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
}

#[test]
fn the_marks_of_others_are_kept_and_cut_nothing() {
    let mut bed = Bed::start();
    let (pod, node, outside) = (bed.pod("a/pod", ROUTED), bed.node(ROUTED), bed.outside.clone());
    load(
        &node,
        "table inet vpn {
            chain mark_new { type filter hook prerouting priority -150
                ct state new th dport 80-81 ct mark set 0xffca6c
                ct state new th dport 22 ct mark set 0xffffffff; }
            chain check { type filter hook postrouting priority 0; th dport 80-81 ct mark != 0xffca6c counter; }
        }",
    );
    bed.sync();
    let (mut kept, mut revoked) =
        (Vec::from(Connection::both(&outside, &pod, WEB)), tcp_and_udp(&outside, &pod, 81));
    // Even podfence's own bit means nothing on a connection of the node.
    kept.extend(Connection::both(&outside, &node, Tcp(22)));

    let policy = ingress("a/pod", only_port_80());
    bed.apply(std::slice::from_ref(&policy));
    bed.agent(ROUTED).await_revoked(revoked.len());
    kept.iter_mut().for_each(Connection::expect_open);
    revoked.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Client));
    bed.delete(&policy);
    revoked.iter_mut().for_each(Connection::await_open);
    assert!(nft(&node.netns, &["list chain inet vpn check"], "").contains("packets 0 "));
}

#[test]
fn a_finished_jobs_policies_and_flows_do_not_reach_the_next_owner_of_its_address() {
    // With CNI results, the next owner may come before the API has shown the end.
    for has_cni_results in [false, true] {
        let mut bed = Bed::start();
        let ((sandbox, job), outside) = (bed.pod_with("a/job", ROUTED, |pod| pod), bed.outside.clone());
        if has_cni_results {
            bed.write_cni_result(ROUTED, &sandbox, &job.0, &bed.uid(&job.0));
            bed.agent(ROUTED).await_metric("podfence_local_pods", 1.0);
        }
        let anywhere = json!([{}]);
        let policies = [
            deny_all("a"),
            egress("a/job", anywhere.clone()),
            egress("a/next", anywhere),
            ingress("a/job", only_port_80()),
        ];
        bed.enforce(&policies, &probes(&[(&outside, &sandbox, WEB)]), &[]);
        let bind =
            |host: &Host| host.netns.enter(|| std::net::UdpSocket::bind((host.addresses[0], 5353))).unwrap();
        let (server, port) = (bind(&outside), (sandbox.addresses[0], 5353));
        let hears = |listener: &std::net::UdpSocket| {
            listener.set_read_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
            server.send_to(&[1], port).unwrap();
            listener.recv(&mut [0]).is_ok()
        };
        let client = bind(&sandbox);
        client.send_to(&[1], server.local_addr().unwrap()).unwrap();
        assert!(hears(&client), "the control: the job's flow lets answers in");

        bed.tear_down(ROUTED, &sandbox);
        if !has_cni_results {
            bed.control.api.request(
                "PATCH",
                &format!("{}/status", Api::path(&job.0)),
                &json!({"status": {"phase": "Succeeded"}}),
            );
        }
        bed.agent(ROUTED).await_at_least(DELETED, 3.0);
        let (heir, next) = (bed.wire(ROUTED, 2), Pod::new("a/next", ROUTED, 2).0);
        bed.control.api.apply(&next);
        if has_cni_results {
            bed.write_cni_result(ROUTED, &heir, &next, &bed.uid(&next));
        }
        bed.await_verdicts(&probes(&[(&heir, &outside, WEB)]), &probes(&[(&outside, &heir, WEB)]));
        assert!(!hears(&bind(&heir)));
    }
}

#[test]
fn a_late_claim_deletes_no_flow() {
    let mut bed = Bed::without_agents();
    bed.restart_with(Settings { close_unclaimed: false, ..Settings::default() });
    let (early, backend) = (bed.sandbox(ROUTED), bed.pod("b/backend", BRIDGED));
    let front = service(&bed.node(ROUTED), &backend);
    bed.apply(&[deny_all("a"), egress("a/early", json!([{}]))]);
    let mut connections = Connection::through(&early, &front, &backend, ECHO);
    let mut denied = Connection::both(&backend, &early, WEB);
    let pod = Pod::new("a/early", ROUTED, 2).0;
    bed.apply(std::slice::from_ref(&pod));
    bed.expect(&[], &probes(&[(&backend, &early, Tcp(81))]));
    // Only a scan that knows of the claim revokes these.
    bed.agent(ROUTED).await_revoked(denied.len());
    denied.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
    connections.iter_mut().for_each(Connection::expect_open);
    assert_eq!(bed.agent(ROUTED).metric(DELETED), 0.0);

    // The control: the address's release does delete them.
    bed.delete(&pod);
    bed.agent(ROUTED).await_at_least(DELETED, (connections.len() + denied.len()) as f64);
}

#[test]
fn what_an_unclaimed_address_opened_during_a_flush_is_cut_by_the_repair() {
    let mut bed = Bed::start();
    let (node, sandbox, outside) = (bed.node(ROUTED), bed.sandbox(ROUTED), bed.outside.clone());
    service(&node, &sandbox);
    bed.apply(&[deny_all("a")]);
    bed.agent(ROUTED).process.signal(nix::sys::signal::Signal::SIGSTOP);
    load(&node, "delete table inet podfence");
    let mut connections = tcp_and_udp(&sandbox, &outside, 80);
    bed.agent(ROUTED).process.signal(nix::sys::signal::Signal::SIGCONT);
    bed.agent(ROUTED).await_revoked(connections.len());
    connections.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
    bed.apply(&[Pod::new("b/free", ROUTED, 2).0]);
    connections.iter_mut().for_each(Connection::await_open);
}
