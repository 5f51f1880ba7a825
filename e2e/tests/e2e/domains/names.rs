//! Names in flows, in audit and in the status.

use podfence_e2e::{Connection, dns::site_addresses};
use serde_json::json;

use super::*;

#[test]
fn a_denied_flow_has_its_name_and_the_status_what_is_open() {
    let mut stage = Stage::allowing(&["*.example.com"]);
    stage.look_up("s1.API.example.com");
    stage.look_up("s2.tracker.test");
    stage.expect(&[1], &[2, 3]);
    let agent = stage.bed.agent(ROUTED);
    for (site, name) in [(2, json!("s2.tracker.test")), (3, json!(null))] {
        let flow = agent.await_flow(&json!({"destination": {"address": site_addresses(site)[0]}}));
        assert_eq!((&flow["destination"]["name"], &flow["rule"]), (&name, &json!("spec.egress[2]")));
    }
    assert!(agent.run(&["flows"]).unwrap().contains("-> s2.tracker.test (198.18.0.2) TCP/80"));

    let learned = &agent.status()["pods"][0]["learned"];
    assert_eq!(learned["names"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&learned["names"][0]["name"], &learned["names"][0]["addresses"]),
        (&json!("s1.api.example.com"), &json!(site_addresses(1)))
    );
    let text = agent.run(&["status"]).unwrap();
    assert!(
        text.contains("a/client1  s1.api.example.com  2") && text.contains("198.18.0.1,fd00:198::1"),
        "{text}"
    );
    agent.await_metric("podfence_dns_names", 2.0);
    agent.await_metric("podfence_dns_addresses", 4.0);
}

#[test]
fn an_audited_policy_shows_what_a_pod_needs_and_is_then_enforced_with_nothing_lost() {
    let mut stage = Stage::new();
    stage.start(&[audited(allow_only("client", &["*.example.com"]))]);
    stage.bed.sync();
    ["s1.example.com", "s2.example.org", "s3.example.net"].into_iter().for_each(|name| stage.look_up(name));
    stage.expect(&[1, 2, 3], &[]);
    let mut connections = Connection::both(&stage.clients[ROUTED], &stage.bed.site(2), WEB);
    let agent = stage.bed.agent(ROUTED);
    agent.await_flow(&json!({"verdict": "audit", "destination": {"name": "s3.example.net"}}));
    agent.await_flow(&json!({"verdict": "audit", "destination": {"name": "s2.example.org"}}));
    assert!(agent.flows(&[]).iter().all(|flow| flow["destination"]["name"] != "s1.example.com"));
    // Three connections to the others in each family, and none for the name that is allowed.
    assert_eq!(agent.metric(&packets("policy", "a", "egress")), 6.0);

    stage.bed.apply(&[allow_only("client", &["*.example.com", "s2.example.org"])]);
    stage.settle();
    stage.expect(&[1, 2], &[3]);
    connections.iter_mut().for_each(Connection::expect_open);
    assert_eq!(stage.total("podfence_revoked_flows_total"), 4.0, "only those to the third site");
}
