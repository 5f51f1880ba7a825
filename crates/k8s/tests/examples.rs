//! The evaluator against stated examples, from manifests to reasons.

use fixtures::{Pod, model, namespace, pod_addresses, policy};
use policy::{Cluster, Decision, Direction, Flow, Id, Origin, Protocol};
use serde_json::{Value, json};

const SERVER: u8 = 2;
const CLIENT: u8 = 3;

fn flow(protocol: Protocol, port: u16) -> Flow {
    let [source, destination] = [CLIENT, SERVER].map(|number| pod_addresses(0, number)[0]);
    Flow::new(source, destination, Some((protocol, port)))
}

fn cluster(server: Pod, client: Pod, spec: Value) -> Cluster {
    model(&[namespace("a", json!({})), server.0, client.0, policy("a/p", spec)])
}

fn server() -> Pod {
    Pod::new("a/server", 0, SERVER)
}

fn client() -> Pod {
    Pod::new("a/client", 0, CLIENT)
}

#[test]
fn a_verdict_names_the_rule_that_allows_or_the_policies_that_deny() {
    let cluster = cluster(
        server(),
        client(),
        json!({"ingress": [{"ports": [{"port": 1}]}, {"ports": [{"port": 80, "endPort": 82}]}]}),
    );
    let id = Id::new("a", "p");
    let allowed =
        Decision::Allowed(Origin { policy: id.clone(), direction: Direction::Ingress, rule: 1, name: None });
    for port in 80..=82 {
        let verdict = cluster.evaluate(&flow(Protocol::Tcp, port));
        assert_eq!((verdict.egress, verdict.ingress), (Decision::Open, allowed.clone()));
    }
    let ping = Flow { port: None, ..flow(Protocol::Tcp, 80) };
    for flow in [flow(Protocol::Tcp, 79), flow(Protocol::Tcp, 83), flow(Protocol::Udp, 80), ping.clone()] {
        assert_eq!(cluster.evaluate(&flow).ingress, Decision::Isolated(vec![id.clone()]));
    }
    assert_eq!(
        cluster.evaluate(&Flow { sent_by: Some("bridged".into()), ..ping.clone() }).ingress,
        Decision::Exempt
    );
    assert!(!cluster.evaluate(&Flow { sent_by: Some("routed".into()), ..ping }).allowed());
}

#[test]
fn policy_types_default_as_on_the_api_server() {
    for (spec, egress, ingress) in [
        (json!(null), true, false),
        (json!({"egress": []}), true, false),
        (json!({"egress": [{"ports": [{"port": 1}]}]}), false, false),
        (json!({"policyTypes": ["Egress"], "ingress": [{"ports": [{"port": 1}]}]}), false, true),
        (
            json!({"policyTypes": ["Ingress"], "ingress": [{}], "egress": [{"ports": [{"port": 1}]}]}),
            true,
            true,
        ),
    ] {
        let verdict = cluster(server(), client(), spec.clone()).evaluate(&flow(Protocol::Tcp, 80));
        assert_eq!((verdict.egress.passes(), verdict.ingress.passes()), (egress, ingress), "{spec}");
    }
}

#[test]
fn only_an_unfinished_pod_on_the_pod_network_is_a_peer() {
    let spec = json!({"ingress": [{"from": [{"namespaceSelector": {}}]}]});
    for (client, admitted) in [
        (client(), true),
        (client().with("status.phase", "Pending"), true),
        (client().with("status.phase", "Unknown"), true),
        (client().terminating(), true),
        (client().with("status.startTime", "9999-12-31T23:59:59Z"), true),
        (client().with("status.phase", "Succeeded"), false),
        (client().with("status.phase", "Failed"), false),
        (client().with("status.phase", "Completed"), false),
        (client().with("spec.hostNetwork", true), false),
        (client().with("metadata.namespace", "unseen"), false),
    ] {
        let allowed =
            cluster(server(), client.clone(), spec.clone()).evaluate(&flow(Protocol::Tcp, 80)).allowed();
        assert_eq!(allowed, admitted, "{}", client.0);
    }
}

#[test]
fn a_name_resolves_per_protocol_and_in_sidecars_only() {
    let init = |name: &str, restart: Option<&str>, port: u16| json!({"restartPolicy": restart, "ports": [{"name": name, "containerPort": port}]});
    let server = server()
        .port("dns", "UDP", 53)
        .with("spec.initContainers", json!([init("proxy", Some("Always"), 81), init("setup", None, 82)]));
    let ports = ["dns", "proxy", "setup"].map(|name| json!({"port": name}));
    let cluster = cluster(server, client(), json!({"ingress": [{"ports": ports}]}));
    let open = [(Protocol::Udp, 53), (Protocol::Tcp, 53), (Protocol::Tcp, 81), (Protocol::Tcp, 82)]
        .map(|(protocol, port)| cluster.evaluate(&flow(protocol, port)).allowed());
    assert_eq!(open, [false, false, true, false]);
}

#[test]
fn each_tie_breaker_for_an_address_outranks_the_next() {
    let claim = |name: &str, sandbox: u8, started: u8, uid: &str| {
        let condition = json!({"type": "PodReadyToStartContainers", "lastTransitionTime": format!("2020-01-0{sandbox}T00:00:00Z")});
        Pod::new(&format!("a/{name}"), 0, SERVER)
            .with(
                "status.conditions",
                json!([{"type": "Ready", "lastTransitionTime": "2030-01-01T00:00:00Z"}, condition]),
            )
            .with("status.startTime", format!("2020-01-0{started}T00:00:00Z"))
            .with("metadata.uid", uid)
    };
    let holder = claim("holder", 5, 5, "5");
    for loser in [
        claim("z", 9, 9, "9").terminating(),
        claim("z", 4, 9, "9"),
        claim("z", 5, 4, "9"),
        claim("z", 5, 5, "4"),
    ] {
        let cluster = model([&holder.0, &loser.0]);
        assert_eq!(&*cluster.holder(pod_addresses(0, SERVER)[0]).unwrap().id.name, "holder", "{}", loser.0);
    }
}

#[test]
fn a_nodes_addresses_come_from_the_annotation_read_strictly_and_then_from_its_status() {
    let status = "192.168.50.11 fd00:50::b";
    for (annotation, addresses, is_ignored) in [
        (None, status, false),
        (Some("fd00::1,010.0.0.1"), "10.0.0.1 fd00::1", false),
        (Some("::"), status, false),
        (Some("10.0.0.1, fd00::1"), status, true),
        (Some("10.0.0.1,10.0.0.2"), status, true),
        (Some(""), status, true),
    ] {
        let mut node = fixtures::node(0);
        node["metadata"]["annotations"] =
            json!({"alpha.kubernetes.io/provided-node-ip": annotation, "other": "x"});
        node["status"]["addresses"]
            .as_array_mut()
            .unwrap()
            .push(json!({"type": "Hostname", "address": "10.9.9.9"}));
        let node = model([&node]).nodes.into_values().next().unwrap();
        let found: Vec<_> = node.addresses.iter().map(ToString::to_string).collect();
        assert_eq!((&*found.join(" "), node.fault.is_some()), (addresses, is_ignored), "{annotation:?}");
    }
}
