//! ClusterNetworkPolicy, in what the scenarios and the random tests do not reach.

use std::fs;

use compiler::{DenyAction, Settings};
use fixtures::{NODES, Pod, namespace};
use netns::{
    Host, Outcome,
    Service::{Sctp, Tcp, Udp},
};
use podfence_e2e::{Agent, BRIDGED, Bed, Connection, ROUTED, Speaker, Traffic, crd, eventually};
use serde_json::{Value, json};

use crate::support::*;

fn everyone() -> Value {
    json!({"namespaces": {}})
}

#[test]
fn a_pod_that_reaches_itself_through_a_service_meets_the_cluster_wide_tiers_only() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::start();
        let (pod, host) = (bed.pod("a/pod", node), bed.node(node));
        let front = service(&host, &pod);
        let to = |ports: &[u16]| probes(&Vec::from_iter(ports.iter().map(|port| (&pod, &front, Tcp(*port)))));
        let admin = tiered(
            "Admin",
            "admin",
            "pod",
            &[acts("Deny", "from", everyone(), 81), acts("Deny", "to", everyone(), 82)],
        );
        let baseline = tiered("Baseline", "baseline", "pod", &[acts("Deny", "from", everyone(), 83)]);
        bed.enforce(&[admin, baseline], &to(&[80]), &to(&[81, 82, 83]));
        bed.apply(&[deny_all("a")]);
        bed.expect(&to(&[80, 83]), &to(&[81, 82]));
        bed.expect(&probes(&[(&host, &pod, Tcp(81))]), &[]);
    }
}

#[test]
fn a_deny_rule_rejects_if_denials_do() {
    let mut bed = Bed::without_agents();
    bed.restart_with(Settings { deny_action: DenyAction::Reject, ..Settings::default() });
    let (server, client) = (bed.pod("a/server", ROUTED), bed.pod("a/client", ROUTED));
    let web = probes(&[(&client, &server, WEB)]);
    bed.enforce(&[], &web, &[]);
    bed.apply(&[tiered("Admin", "no", "server", &[acts("Deny", "from", everyone(), 80)])]);
    bed.expect_each(&web, |_| Outcome::Refused, "");
}

#[test]
fn a_deny_cuts_open_connections_and_a_pass_lets_them_go_on() {
    let mut bed = Bed::start();
    let (server, client) = (bed.pod("a/server", BRIDGED), bed.pod("a/client", ROUTED));
    bed.sync();
    let [mut cut, mut kept] = [80, 81].map(|port| Connection::both(&client, &server, Tcp(port)));
    let deny = acts("Deny", "from", pods("client"), 80);
    bed.apply(&[tiered("Admin", "p", "server", std::slice::from_ref(&deny))]);
    bed.agent(BRIDGED).await_revoked(cut.len());
    cut.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Server));
    kept.iter_mut().for_each(Connection::expect_open);
    bed.apply(&[tiered("Admin", "p", "server", &[acts("Pass", "from", everyone(), 80), deny])]);
    cut.iter_mut().for_each(Connection::await_open);
}

#[test]
fn a_new_pod_is_closed_and_then_evaluated_from_its_cni_result_with_only_a_cluster_wide_policy() {
    let mut bed = Bed::start();
    let (sandbox, outside) = (bed.sandbox(ROUTED), bed.outside.clone());
    let [allowed, denied] = [80, 81].map(|port| probes(&[(&sandbox, &outside, Udp(port))]));
    let policy =
        tiered("Admin", "p", "new", &[acts("Deny", "to", json!({"networks": ["0.0.0.0/0", "::/0"]}), 81)]);
    bed.enforce(&[policy], &[], &[&allowed[..], &denied].concat());

    let traffic = Traffic::start(&[], &[(&sandbox, &outside, 81)], STEADY);
    let pod = Pod::new("a/new", ROUTED, 2).addresses(&[]).0;
    bed.apply(std::slice::from_ref(&pod));
    bed.write_cni_result(ROUTED, &sandbox, &pod, &bed.uid(&pod));
    bed.await_verdicts(&allowed, &[]);
    // A force delete leaves the sandbox, which the policy might select.
    bed.control.api.delete(&pod);
    bed.await_verdicts(&[], &allowed);
    traffic.expect_clean("a new pod");
}

/// Its ports thin out, so that each division leaves nearly all of them in one branch.
#[test]
fn the_deepest_branches_of_a_tier_load_and_keep_the_order_of_its_rules() {
    let mut bed = Bed::start();
    for (node, name) in [(BRIDGED, "bridged"), (ROUTED, "routed")] {
        let (server, client) =
            (bed.pod(&format!("a/{name}"), node), bed.pod(&format!("a/{name}-client"), node));
        let rule = |action, port| acts(action, "from", everyone(), port);
        let first = [rule("Pass", 1), rule("Accept", 2), rule("Deny", 3)];
        let rest = (1..=12).chain((3..8).map(|level| 1 << (2 * level))).map(|port| rule("Deny", port));
        let admin = tiered("Admin", name, name, &Vec::from_iter(first.into_iter().chain(rest)));
        let to = |ports: &[u16]| {
            probes(&Vec::from_iter(ports.iter().map(|port| (&client, &server, netns::Service::Udp(*port)))))
        };
        bed.enforce(&[admin], &to(&[1, 2, 13]), &to(&[3, 12, 16_384]));
        let table = bed.machines[node].table().unwrap();
        assert!(
            table.chains.keys().filter(|name| name.starts_with("admin_ingress/branch_")).count() >= 2 * 11
        );
    }
}

fn node_watches(bed: &Bed) -> f64 {
    let metrics = bed.control.api.try_request("GET", "/metrics", &Value::Null).unwrap();
    let watches = metrics.lines().filter(|line| {
        ["apiserver_longrunning_requests{", r#"resource="nodes""#, r#"scope="cluster""#]
            .iter()
            .all(|part| line.contains(part))
    });
    watches.map(|line| fixtures::parse::<f64>(line.rsplit(' ').next().unwrap())).sum()
}

#[test]
fn nodes_are_watched_only_while_a_rule_selects_them_and_a_deny_never_meets_them_unlisted() {
    let mut bed = Bed::start();
    let (pod, own, other) = (bed.pod("a/pod", ROUTED), bed.node(ROUTED), bed.node(BRIDGED));
    let [to_own, to_other] = [&own, &other].map(|node| probes(&[(&pod, node, WEB)]));
    let denying = |peer: Value| tiered("Admin", "p", "pod", &[acts("Deny", "to", peer, 80)]);
    let by_address = denying(json!({"networks": ["192.168.50.11/32", "fd00:50::b/128"]}));
    let by_label = denying(json!({"nodes": {"matchLabels": {"kubernetes.io/hostname": NODES[BRIDGED]}}}));
    let idle = node_watches(&bed);
    let await_watches = |bed: &Bed, more: f64| {
        eventually(|| (node_watches(bed) == idle + more).then_some(()).ok_or("other watches"))
    };
    bed.enforce(std::slice::from_ref(&by_address), &to_own, &to_other);
    assert_eq!(bed.agent(ROUTED).metric(r#"podfence_events_total{kind="Node"}"#), 1.0);

    let traffic = Traffic::start(&[(&pod, &own, 80)], &[(&pod, &other, 80)], STEADY);
    for _ in 0..10 {
        bed.apply(std::slice::from_ref(&by_label));
        await_watches(&bed, 2.0);
        bed.apply(std::slice::from_ref(&by_address));
        await_watches(&bed, 0.0);
    }
    bed.apply(&[by_label]);
    bed.restart_with(Settings::default());
    traffic.expect_clean("from addresses to labels");

    let relabelled =
        |node, name: &str| Pod(fixtures::node(node)).labels(json!({"kubernetes.io/hostname": name})).0;
    bed.apply(&[relabelled(BRIDGED, "renamed"), relabelled(ROUTED, NODES[BRIDGED])]);
    bed.expect(&to_other, &to_own);
}

#[test]
fn what_is_not_understood_fails_closed_and_is_reported() {
    let mut bed = Bed::start();
    bed.control.api.set_crd(Some(crd::minimal()));
    let (pod, peer) = (bed.pod("a/pod", ROUTED), bed.pod("a/peer", ROUTED));
    let to = |ports: &[u16]| probes(&Vec::from_iter(ports.iter().map(|port| (&pod, &peer, Udp(*port)))));
    let (first, last) = (acts("Accept", "to", everyone(), 80), acts("Deny", "to", everyone(), 81));
    let unclear = [
        (json!({"domainNames": ["https://example.com"]}), "domainNames[0]"),
        (json!({}), "needs exactly one of"),
        (json!({"services": {}}), "unknown field `services`"),
    ];
    bed.enforce(&[], &to(&[80, 81, 82]), &[]);
    for (peer, fault) in unclear {
        for (action, allowed, denied) in
            [("Pass", &[80][..], &[81, 82][..]), ("Accept", &[80, 82], &[81]), ("Deny", &[80], &[81, 82])]
        {
            let mut rule = acts(action, "to", everyone(), 81);
            rule["to"] = json!([everyone(), peer]);
            let policy = tiered("Admin", "unclear", "pod", &[first.clone(), rule, last.clone()]);
            bed.control.api.apply(&policy);
            bed.await_verdicts(&to(allowed), &to(denied));
            let agent = bed.agent(ROUTED);
            agent.process.await_log(fault);
            assert_eq!(agent.metric("podfence_faulty_policies"), 1.0);
            let report = agent.run(&["status"]).unwrap();
            assert!(
                report.contains("unclear fails closed: spec.egress[1].to[1]") && report.contains(fault),
                "{report}"
            );
            bed.delete(&policy);
        }
    }

    // Outside the rules, all of them fail closed for the pods that it selects.
    let mut policy = tiered("Admin", "unclear", "pod", &[first, last]);
    policy["spec"]["tier"] = "Platform".into();
    bed.control.api.apply(&policy);
    bed.await_verdicts(&probes(&[(&peer, &pod, WEB)]), &to(&[80, 81, 82]));
    bed.delete(&policy);
    bed.agent(ROUTED).await_metric("podfence_faulty_policies", 0.0);
}

#[test]
fn the_examples_are_accepted_and_status_shows_the_tiers_in_order_also_from_files() {
    let mut bed = Bed::start();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/examples");
    bed.apply(&[namespace("a", json!({"tenant": "blue"})), namespace("b", json!({"tenant": "green"}))]);
    let ((blue, one), (green, other)) =
        (bed.pod_with("a/pod", ROUTED, |pod| pod), bed.pod_with("b/pod", ROUTED, |pod| pod));
    let read = |file: std::io::Result<fs::DirEntry>| {
        serde_saphyr::from_multiple::<Value>(&fs::read_to_string(file.unwrap().path()).unwrap()).unwrap()
    };
    let open = ingress("a/pod", json!([{}]));
    let objects = Vec::from_iter(fs::read_dir(folder).unwrap().flat_map(read).chain([open.clone()]));
    let outside = bed.outside.clone();
    let (allowed, denied) =
        (probes(&[(&outside, &blue, WEB)]), probes(&[(&green, &blue, WEB), (&blue, &outside, WEB)]));
    bed.enforce(&objects, &allowed, &denied);
    let report = bed.agent(ROUTED).run(&["status"]).unwrap();
    assert!(report.contains("admin:allow-dns-and-monitoring,tenant-blue > a/pod-ingress"), "{report}");
    let from_api = bed.agent(ROUTED).status()["pods"].take();
    let egress = json!({
        "isolated": false,
        "policies": [],
        "adminPolicies": ["block-cloud-metadata", "allow-dns-and-monitoring", "tenant-blue", "tenants-node-ports"],
        "baselinePolicies": ["deny-by-default"],
    });
    assert_eq!(from_api[0]["egress"], egress);

    bed.machines[ROUTED].agent = None;
    load(&bed.node(ROUTED), "flush ruleset");
    let file = bed.folder.path().join("cluster.json");
    let homes = bed.control.api.applied().filter(|object| object["kind"] == "Namespace").cloned();
    let items = Vec::from_iter(homes.chain([fixtures::node(ROUTED), one.0, other.0, open]));
    fs::write(&file, json!({"kind": "List", "items": items}).to_string()).unwrap();
    let agent = Agent::start(
        &bed.node(ROUTED).netns,
        ["--node-name", NODES[ROUTED], "-f", folder, "-f", file.to_str().unwrap()],
    );
    agent.await_ready();
    assert_eq!(agent.status()["pods"], from_api);
    bed.machines[ROUTED].agent = Some(agent);
    bed.sync();
    bed.expect(&allowed, &denied);
}

/// Makes a node translate these ports, on each of its addresses, to a backend and masquerade, as
/// kube-proxy does for a NodePort.
fn node_ports(node: &Host, ports: &str, backend: &Host) {
    let [v4, v6] = backend.addresses;
    let matches = format!("fib daddr type local meta l4proto {{ tcp, udp, sctp }} th dport {{ {ports} }}");
    let nat = format!(
        "table inet node_ports {{
            chain dnat_in {{ type nat hook prerouting priority -100
                {matches} dnat ip to {v4}; {matches} dnat ip6 to {v6}; }}
            chain snat_out {{ type nat hook postrouting priority 100; ct status dnat masquerade; }}
        }}"
    );
    load(node, &nat);
}

#[test]
fn the_example_that_isolates_tenants_closes_the_node_ports_of_every_node_and_spares_pods_on_those_ports() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/examples/isolate-tenants.yaml");
    let example: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(file).unwrap()).unwrap();
    let mut bed = Bed::without_agents();
    // The flag comes before every tier, and must not open this way again.
    bed.restart_with(Settings { open_node_ports: Some(30000..=32767), ..Settings::default() });
    bed.control.api.apply(&namespace("a", json!({"tenant": "blue"})));
    bed.control.api.apply(&namespace("b", json!({"tenant": "green"})));
    // The other node has neither end, so it stops nothing. This one sees only that node as their peer.
    let [blue, friend, green, plain] =
        ["a/server", "a/friend", "b/client", "c/client"].map(|id| bed.pod(id, ROUTED));
    let _brings_the_bridge_up = bed.pod("c/bystander", BRIDGED);
    let (own, other, outside) = (bed.node(ROUTED), bed.node(BRIDGED), bed.outside.clone());
    [&own, &other].into_iter().for_each(|node| node_ports(node, "30000, 32767", &blue));

    // Each of these addresses leads to blue's pod. No Node lists that of the pod bridge.
    let bridge = Host { netns: other.netns.clone(), addresses: fixtures::pod_addresses(BRIDGED, 1) };
    let fronts =
        [&other, &bridge, &own].map(|node| Host { netns: blue.netns.clone(), addresses: node.addresses });
    let all = |from, to, port| probes(&[Tcp(port), Udp(port), Sctp(port)].map(|service| (from, to, service)));
    let across = Vec::from_iter(
        fronts.iter().flat_map(|front| [30000, 32767].map(|port| all(&green, front, port))).flatten(),
    );
    let cost = [all(&friend, &fronts[0], 30000), all(&green, &outside, 31000)].concat();
    let spared = [
        all(&friend, &blue, 31000),
        all(&green, &plain, 31000),
        all(&friend, &fronts[2], 30000),
        all(&plain, &fronts[0], 30000),
        all(&outside, &fronts[0], 30000),
        all(&green, &outside, 29999),
        all(&green, &outside, 32768),
    ]
    .concat();
    let denied = [across, cost, all(&green, &blue, 31000)].concat();
    bed.expect(&[&spared[..], &denied].concat(), &[]);

    example.iter().for_each(|policy| bed.control.api.apply(policy));
    [BRIDGED, ROUTED].into_iter().for_each(|node| bed.agent(node).await_scan());
    bed.expect(&spared, &denied);

    // Pods on those ports are still left to the tenant's own policies.
    bed.control.api.apply(&egress("a/friend", json!([])));
    bed.agent(ROUTED).await_scan();
    bed.expect(&[], &all(&friend, &blue, 31000));
}
