//! What an agent asks of the API server about the pods of other nodes.

use fixtures::Pod;
use netns::Service::Udp;
use podfence_e2e::{BRIDGED, Bed, ROUTED, Traffic};
use serde_json::json;

use crate::support::*;

const PODS: &str = r#"podfence_model_objects{kind="Pod"}"#;
const EVENTS: &str = r#"podfence_events_total{kind="Pod"}"#;

/// The server's node, whose agent soon stops watching the others' pods.
fn with_short_timeout() -> (Bed, [netns::Host; 3]) {
    let mut bed = Bed::without_agents();
    let pods = [("a/server", ROUTED), ("a/friend", BRIDGED), ("a/stranger", BRIDGED)]
        .map(|(id, node)| bed.pod(id, node));
    bed.extra_flags = vec!["--remote-pods-timeout=1".into()];
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_ready();
    (bed, pods)
}

#[test]
fn a_node_with_no_selector_for_a_peer_hears_nothing_of_remote_pods_until_a_denial_needs_a_name() {
    let (mut bed, [server, friend, _]) = with_short_timeout();
    bed.expect(&probes(&[(&friend, &server, Udp(81))]), &[]);
    bed.apply(&[ingress("a/server", json!([udp(80)]))]);
    bed.agent(ROUTED).await_metric(PODS, 1.0);
    let before = bed.agent(ROUTED).metric(EVENTS);
    // A watch keeps the order, so the local pod's event would come after the others.
    let _remote = bed.pod("a/remote", BRIDGED);
    bed.control
        .api
        .apply(&Pod::new("a/server", ROUTED, 2).labels(json!({"pod": "server", "new": "label"})).0);
    bed.agent(ROUTED).await_at_least(EVENTS, before + 1.0);
    bed.expect(&probes(&[(&friend, &server, Udp(80))]), &[]);
    assert_eq!(bed.agent(ROUTED).metric(EVENTS), before + 1.0);

    send(&friend, &server, 0, 81, 1);
    bed.agent(ROUTED).await_flow(&json!({"source": {"namespace": "a", "pod": "friend"}, "port": 81}));
    bed.agent(ROUTED).await_metric(PODS, 1.0);
}

#[test]
fn a_rule_with_a_selector_never_meets_the_remote_pods_unlisted() {
    let (mut bed, [server, friend, stranger]) = with_short_timeout();
    let admitting = ingress("a/server", json!([{"from": [named("friend")]}]));
    let denying = tiered("Admin", "p", "server", &[acts("Deny", "from", pods("stranger"), 81)]);
    // A packet that is denied meanwhile would be recorded, and have the pods listed.
    for policy in [admitting, denying] {
        bed.agent(ROUTED).await_metric(PODS, 1.0);
        let traffic = Traffic::start(&[(&friend, &server, 80)], &[], STEADY);
        bed.enforce(
            std::slice::from_ref(&policy),
            &probes(&[(&friend, &server, Udp(81))]),
            &probes(&[(&stranger, &server, Udp(81))]),
        );
        traffic.expect_clean("the first selector");
        bed.delete(&policy);
    }
    assert_eq!(bed.agent(ROUTED).process.log().matches("because a rule").count(), 2);
}

#[test]
fn in_a_large_cluster_a_restart_waits_for_its_turn_to_list_and_a_node_with_no_table_does_not() {
    let mut bed = Bed::without_agents();
    for number in 0..48 {
        bed.control
            .api
            .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("n{number}")}}));
    }
    for is_restart in [false, true] {
        bed.start_agent(ROUTED);
        bed.agent(ROUTED).await_ready();
        assert_eq!(
            bed.agent(ROUTED).process.log().contains("of up to 1.0s, so that the agents list"),
            is_restart
        );
    }
}
