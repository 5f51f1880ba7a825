//! Blocks, and pods that have no address yet.

use podfence_workbench::{
    addressing::{Addressing, Family},
    explain::{Explainer, Verdict},
    graph,
    matrix::Matrix,
    pod_classes::PodClasses,
    reach::{ConnectionPeer, reach},
};
use serde_json::json;

use crate::support::inventory;

#[test]
fn the_blocks_of_a_rule_match_a_pod_if_together_they_have_every_address_that_it_could_get() {
    for (cidrs, is_covered) in [
        (&["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"][..], true),
        (&["0.0.0.0/1", "128.0.0.0/2", "192.168.0.0/17", "192.168.128.0/17"], true),
        (&["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/17"], false),
    ] {
        let pod = |name| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}});
        let peers = Vec::from_iter(cidrs.iter().map(|cidr| json!({"ipBlock": {"cidr": cidr}})));
        let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}, "egress": [{"to": peers, "ports": [{"port": 80}]}]});
        let inventory = inventory(&[pod("web"), pod("db"), fixtures::policy("default/web", spec)]);
        let addressing = Addressing::new(&[&inventory], &[], Some(Family::IPv4));
        let classes = PodClasses::new(&inventory, &addressing);
        let explain = |port: &str| {
            Explainer::new(&classes, "default").explain("web", "db", Some(&port.parse().unwrap())).unwrap()
        };

        let explanation = explain("80");
        assert_eq!(
            (explanation.verdict == Verdict::Allowed, explanation.is_guess),
            (is_covered, !is_covered),
            "{cidrs:?}"
        );
        assert_eq!(classes.has_guesses(), !is_covered);
        let is_to_db =
            |end: &ConnectionPeer<'_>| matches!(end, ConnectionPeer::Workload(id) if id.name == "db");
        let matrix = Matrix::new(&classes);
        let listed = reach(&matrix, None)
            .any(|each| is_to_db(&each.to) && matches!(each.from, ConnectionPeer::Workload(_)));
        assert_eq!(listed, is_covered);
        let reasons = explain("81").paths[0].egress.nearest_miss.as_ref().unwrap().reasons.len();
        assert_eq!(reasons, if is_covered { 1 } else { 2 });
    }
}

#[test]
fn blocks_that_are_spread_over_rules_and_policies_are_taken_together() {
    let pod = |name| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}});
    for (kind, rules, peers, subject) in
        [("Egress", "egress", "to", "web"), ("Ingress", "ingress", "from", "db")]
    {
        // Half of the addresses have port 80, and the other half these.
        for (others, listed, is_guess) in
            [(&[80][..], true, false), (&[80, 81], true, true), (&[81], false, true)]
        {
            let half = |name: &str, cidr: &str, ports: &[u16]| {
                let ports = Vec::from_iter(ports.iter().map(|port| json!({"port": port})));
                let rule = json!({peers: [{"ipBlock": {"cidr": cidr}}], "ports": ports});
                fixtures::policy(
                    name,
                    json!({"podSelector": {"matchLabels": {"app": subject}}, "policyTypes": [kind], rules: [rule]}),
                )
            };
            let halves =
                [half("default/low", "0.0.0.0/1", &[80]), half("default/high", "128.0.0.0/1", others)];
            let inventory = inventory(&[[pod("web"), pod("db")], halves].concat());
            let addressing = Addressing::new(&[&inventory], &[], Some(Family::IPv4));
            let classes = PodClasses::new(&inventory, &addressing);
            assert_eq!(classes.has_guesses(), is_guess, "{kind} {others:?}");
            let matrix = Matrix::new(&classes);
            let edges = graph::connections(&matrix, None, 100).edges;
            let edge = edges.iter().find(|edge| edge.from.ends_with("web") && edge.to.ends_with("db"));
            assert_eq!(edge.map(|edge| &*edge.label), listed.then_some("TCP/80"), "{kind} {others:?}");
            let cited = edge
                .iter()
                .flat_map(|edge| &edge.explanation)
                .filter(|line| line.contains("on TCP/80: allowed by"));
            assert_eq!(cited.count(), if listed { 2 } else { 0 });
        }
    }
}
