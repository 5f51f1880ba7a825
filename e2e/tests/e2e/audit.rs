//! What would be denied is recorded and let through.

use compiler::{AUDIT_TABLE, Mode, Settings};
use netns::Service::{Tcp, Udp};
use podfence_e2e::{BRIDGED, Bed, Connection, ROUTED, Speaker, Traffic, eventually, nft};
use serde_json::json;

use crate::support::*;

fn await_audit_table(bed: &Bed, node: usize, wanted: bool) {
    bed.agent(node).await_scan();
    eventually(|| {
        let tables = nft(&bed.node(node).netns, &["list", "tables"], "");
        (tables.contains(AUDIT_TABLE.name) == wanted).then_some(()).ok_or(tables)
    });
}

#[test]
fn an_audited_policy_denies_nothing_and_records_what_it_would_until_it_is_enforced() {
    let mut bed = Bed::start();
    let (pod, unclaimed, outside) = (bed.pod("a/pod", ROUTED), bed.sandbox(ROUTED), bed.outside.clone());
    let policy = ingress("a/pod", json!([udp(80)]));
    let [kept, lost, open] =
        [(&pod, 80), (&pod, 81), (&unclaimed, 81)].map(|(to, port)| probes(&[(&outside, to, Udp(port))]));
    bed.apply(&[audited(policy.clone())]);
    await_audit_table(&bed, ROUTED, true);
    bed.expect(&[&kept[..], &lost, &open].concat(), &[]);
    let agent = bed.agent(ROUTED);
    for address in pod.addresses {
        agent.await_flow(&json!({"verdict": "audit", "destination": {"address": address}, "port": 81, "policies": ["a/pod-ingress"]}));
    }
    assert_eq!(agent.flows(&[]).len(), 2);
    assert_eq!(
        ["policy", "denied"].map(|verdict| agent.metric(&packets(verdict, "a", "ingress"))),
        [2.0, 0.0]
    );
    assert_eq!(
        (agent.metric("podfence_audited_policies"), &agent.status()["auditedPolicies"]),
        (1.0, &json!(["a/pod-ingress"]))
    );
    assert!(agent.run(&["status"]).unwrap().contains("a/pod-ingress is audited, and NOT ENFORCED"));

    nft(&bed.node(ROUTED).netns, &["flush ruleset"], "");
    await_audit_table(&bed, ROUTED, true);
    bed.expect(&probes(&[(&outside, &pod, Udp(82))]), &[]);
    bed.agent(ROUTED).await_flow(&json!({"verdict": "audit", "port": 82}));

    bed.apply(&[policy]);
    await_audit_table(&bed, ROUTED, false);
    bed.expect(&kept, &[lost, open].concat());
    bed.agent(ROUTED).await_flow(&json!({"verdict": "denied", "port": 81, "cause": "isolated"}));
    assert_eq!(bed.agent(ROUTED).metric(&packets("policy", "a", "ingress")), 4.0);
}

#[test]
fn an_audited_policy_never_weakens_an_enforced_one_however_often_it_is_switched() {
    let mut bed = Bed::start();
    let [pod, other, client] = ["a/pod", "a/other", "a/client"].map(|id| bed.pod(id, BRIDGED));
    let (allowed, denied) =
        (probes(&[(&client, &pod, Udp(80))]), probes(&[(&client, &pod, Udp(81)), (&client, &pod, Udp(82))]));
    let mut misspelt = audited(ingress("a/pod", json!([udp(80)])));
    misspelt["metadata"]["annotations"]["podfence/audit"] = "yes".into();
    let wider = fixtures::policy("a/wider", json!({"podSelector": {}, "ingress": [udp(81)]}));
    let admin = tiered(
        "Admin",
        "p",
        "pod",
        &[acts("Accept", "from", pods("client"), 82), acts("Deny", "from", pods("client"), 80)],
    );
    bed.enforce(&[misspelt, audited(wider), audited(admin)], &allowed, &denied);
    await_audit_table(&bed, BRIDGED, true);
    bed.expect(&allowed, &denied);
    bed.agent(BRIDGED)
        .await_flow(&json!({"verdict": "audit", "port": 80, "policies": ["p"], "rule": "spec.ingress[1]"}));
    bed.agent(BRIDGED).await_flow(&json!({"verdict": "denied", "port": 81, "policies": ["a/pod-ingress"]}));
    assert_eq!(bed.agent(BRIDGED).flows(&["--verdict=audit", "--port=81"]).len(), 0);
    bed.agent(BRIDGED).process.await_log(r#"podfence/audit is not "true""#);

    let traffic =
        Traffic::start(&[(&client, &pod, 80), (&client, &other, 80)], &[(&client, &pod, 81)], STEADY);
    let switched = ingress("a/other", json!([udp(80)]));
    (0..10).for_each(|round| {
        bed.apply(&[if round % 2 == 0 { audited(switched.clone()) } else { switched.clone() }])
    });
    traffic.expect_clean("switching");
    assert_eq!(bed.agent(BRIDGED).metric("podfence_commit_failures_total"), 0.0);
}

#[test]
fn a_node_in_audit_mode_drops_nothing_and_lets_cut_connections_go_on() {
    let mut bed = Bed::start();
    let (pod, unclaimed, outside) = (bed.pod("a/pod", ROUTED), bed.sandbox(ROUTED), bed.outside.clone());
    let mut connections = Connection::both(&outside, &pod, WEB);
    let paths =
        probes(&[(&outside, &pod, Udp(81)), (&pod, &outside, Udp(81)), (&outside, &unclaimed, Udp(81))]);
    bed.enforce(&[deny_all("a")], &[], &paths);
    bed.agent(ROUTED).await_revoked(connections.len());
    connections.iter_mut().for_each(|connection| connection.expect_cut(Speaker::Client));

    bed.restart_with(Settings { mode: Mode::Audit, ..Settings::default() });
    bed.expect(&paths, &[]);
    connections.iter_mut().for_each(Connection::await_open);
    let agent = bed.agent(ROUTED);
    agent.await_at_least("podfence_restored_flows_total", 2.0);
    for (direction, cause) in [("ingress", "isolated"), ("egress", "isolated"), ("ingress", "unclaimed")] {
        agent.await_flow(&json!({"verdict": "audit", "direction": direction, "cause": cause, "port": 81}));
    }
    let ruleset = nft(&bed.node(ROUTED).netns, &["list", "ruleset"], "");
    assert!(!ruleset.contains("drop") && !ruleset.contains("reject"), "{ruleset}");
    assert_eq!(["podfence_enforcing", "podfence_audit_mode"].map(|name| agent.metric(name)), [0.0, 1.0]);
    assert_eq!(agent.status()["mode"], "audit");
    assert!(agent.run(&["wait", "--this-node", "--timeout=1s"]).unwrap_err().contains("AUDIT MODE"));

    // An audited policy that allows a packet hides no record, and one that does not doubles none.
    bed.apply(&[audited(ingress("a/pod", json!([udp(99)])))]);
    await_audit_table(&bed, ROUTED, true);
    bed.expect(&probes(&[(&outside, &pod, Udp(98)), (&outside, &pod, Udp(99))]), &[]);
    let agent = bed.agent(ROUTED);
    agent.await_flow(
        &json!({"port": 99, "destination": {"address": pod.addresses[1]}, "policies": ["a/deny-all"]}),
    );
    assert_eq!(Vec::from_iter(agent.flows(&["--port=98"]).iter().map(|flow| flow["count"].clone())), [1, 1]);
    assert_eq!(agent.metric(&packets("policy", "a", "ingress")), 2.0);

    bed.restart_with(Settings::default());
    bed.expect(&[], &paths);
}

#[test]
fn a_connection_that_is_open_already_is_audited_too() {
    let mut bed = Bed::start();
    let (web, db) = (bed.pod("a/web", BRIDGED), bed.pod("a/db", ROUTED));
    let mut connections = [5432, 80].map(|port| Connection::both(&web, &db, Tcp(port)));
    let rules = json!([{"ports": [{"port": 80}]}]);
    bed.apply(&[audited(ingress("a/db", rules.clone())), audited(egress("a/web", rules))]);
    for (node, direction) in [(BRIDGED, "egress"), (ROUTED, "ingress")] {
        for address in db.addresses {
            bed.agent(node).await_flow(&json!({
                "verdict": "audit", "direction": direction, "count": 0, "port": 5432, "mayBeReply": null,
                "source": {"pod": "web"}, "destination": {"address": address},
            }));
        }
        assert_eq!(bed.agent(node).flows(&[]).len(), 2);
    }
    connections.iter_mut().flatten().for_each(Connection::expect_open);
}

#[test]
fn a_namespaces_label_enforces_its_policies_in_one_step() {
    let mut bed = Bed::start();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    let opening = |port| {
        fixtures::policy(&format!("a/port-{port}"), json!({"podSelector": {}, "ingress": [udp(port)]}))
    };
    let mut policies = [deny_all("a"), opening(80), opening(81)];
    policies
        .iter_mut()
        .for_each(|policy| policy["metadata"]["annotations"] = json!({"podfence/audit": "namespace"}));
    let other = probes(&[(&outside, &pod, Udp(82))]);
    bed.apply(&policies);
    await_audit_table(&bed, ROUTED, true);
    bed.expect(&other, &[]);

    let traffic = Traffic::start(&[(&outside, &pod, 80), (&outside, &pod, 81)], &[], STEADY);
    for enforce in [true, false, true] {
        bed.apply(&[fixtures::namespace("a", json!({"podfence/enforce": enforce.to_string()}))]);
        await_audit_table(&bed, ROUTED, !enforce);
        if enforce { bed.expect(&[], &other) } else { bed.expect(&other, &[]) }
    }
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_ready();
    bed.expect(&[], &other);
    traffic.expect_clean("enforcing");
}
