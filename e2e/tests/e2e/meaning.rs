//! What policies mean, with real packets.

use fixtures::{Pod, namespace, policy};
use netns::Service::{Ping, Tcp, Udp};
use podfence_e2e::{BRIDGED, Bed, ROUTED};
use serde_json::json;

use crate::support::*;

#[test]
fn an_address_excepted_in_one_rule_connects_if_another_rule_or_policy_allows_it() {
    let mut bed = Bed::start();
    let (server, client) = (bed.pod("a/server", BRIDGED), bed.pod("a/client", ROUTED));
    let all_but_the_client = json!({"from": [
        {"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.244.2.0/24"]}},
        {"ipBlock": {"cidr": "fd00::/8", "except": ["fd00:244:2::/64"]}},
    ]});
    let by_block = json!({"from": blocks(&["10.244.2.2/32", "fd00:244:2::2/128"]), "ports": [{"port": 80}]});
    let by_label = policy(
        "a/other",
        json!({"podSelector": {}, "ingress": [{"from": [named("client")], "ports": [{"port": 81}]}]}),
    );
    bed.enforce(
        &[ingress("a/server", json!([all_but_the_client, by_block])), by_label],
        &probes(&[(&client, &server, Tcp(80)), (&client, &server, Tcp(81))]),
        &probes(&[(&client, &server, Tcp(82))]),
    );
}

#[test]
fn unmasked_duplicate_nested_adjacent_and_whole_blocks_give_their_union() {
    let mut bed = Bed::start();
    let server = bed.pod("a/server", BRIDGED);
    let [two, three, four] = ["a/two", "a/three", "a/four"].map(|id| bed.pod(id, ROUTED));
    let on = |port: u16, cidrs: &[&str]| json!({"from": blocks(cidrs), "ports": [{"port": port}]});
    let rules = json!([
        on(80, &["10.244.2.12/24", "fd00:244:2::12/64"]),
        on(
            81,
            &[
                "10.244.2.2/32",
                "10.244.2.3/32",
                "10.244.2.2/31",
                "010.244.2.2/32",
                "fd00:244:2::2/127",
                "fd00:244:2::3/128"
            ]
        ),
        on(82, &["0.0.0.0/0", "10.0.0.0/8", "0.0.0.0/0", "::/1", "8000::/1"]),
    ]);
    let outside = bed.outside.clone();
    bed.enforce(
        &[ingress("a/server", rules)],
        &probes(&[
            (&four, &server, Tcp(80)),
            (&two, &server, Tcp(81)),
            (&three, &server, Tcp(81)),
            (&outside, &server, Tcp(82)),
        ]),
        &probes(&[(&outside, &server, Tcp(80)), (&four, &server, Tcp(81))]),
    );
}

#[test]
fn not_in_denies_each_value_and_no_selector_matches_what_is_not_a_pod() {
    let mut bed = Bed::start();
    let server = bed.pod("a/server", BRIDGED);
    let [one, two, other] = ["a/one", "a/two", "a/other"].map(|id| bed.pod(id, ROUTED));
    let not = |key: &str, operator: &str, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let peer = json!({"podSelector": not("pod", "NotIn", &["one", "two"]), "namespaceSelector": not("x", "DoesNotExist", &[])});
    let strangers = [one, two, bed.outside.clone(), bed.node(ROUTED)];
    let denied: Vec<_> =
        strangers.iter().flat_map(|host| probes(&[(host, &server, WEB), (&server, host, WEB)])).collect();
    bed.enforce(
        &[ingress("a/server", json!([{"from": [peer]}])), egress("a/server", json!([{"to": [peer]}]))],
        &probes(&[(&other, &server, WEB), (&server, &other, WEB)]),
        &denied,
    );
}

#[test]
fn pods_that_map_one_name_to_different_numbers_each_open_only_their_own() {
    let mut bed = Bed::start();
    let [first, second] = [("a/first", 80), ("a/second", 81)]
        .map(|(id, port)| bed.pod_with(id, BRIDGED, |pod| pod.port("http", "TCP", port)).0);
    let (client, outside) = (bed.pod("b/client", ROUTED), bed.outside.clone());
    let rules = json!([{"ports": [{"port": "http"}]}]);
    let own = probes(&[(&client, &first, Tcp(80)), (&client, &second, Tcp(81))]);
    let others =
        probes(&[(&client, &first, Tcp(81)), (&client, &second, Tcp(80)), (&client, &first, Udp(80))]);
    let inbound = policy("a/http", json!({"podSelector": {}, "ingress": rules}));
    bed.enforce(std::slice::from_ref(&inbound), &own, &others);

    bed.delete(&inbound);
    bed.enforce(
        &[egress("b/client", rules)],
        &own,
        &[others, probes(&[(&client, &outside, Tcp(80))])].concat(),
    );
}

#[test]
fn both_endpoints_must_allow_on_one_node_as_on_two() {
    let mut bed = Bed::start();
    let pods: Vec<_> = (0..4).map(|index| bed.pod(&format!("a/pod{index}"), index / 2)).collect();
    let on = |ports: [u16; 2]| json!([{"ports": ports.map(|port| json!({"port": port}))}]);
    let pairs = || {
        pods.iter().flat_map(|a| pods.iter().map(move |b| (a, b))).filter(|(a, b)| a.addresses != b.addresses)
    };
    let to = |port| pairs().flat_map(|(a, b)| probes(&[(a, b, Tcp(port))])).collect::<Vec<_>>();
    let both = policy("a/both", json!({"podSelector": {}, "egress": on([80, 81]), "ingress": on([80, 82])}));
    bed.enforce(&[both], &to(80), &[to(81), to(82), to(83)].concat());
}

#[test]
fn a_terminating_pod_keeps_its_isolation_and_its_place_among_peers_until_it_is_gone() {
    let mut bed = Bed::start();
    let (leaving, object) = bed.pod_with("a/leaving", BRIDGED, |pod| pod);
    let server = bed.pod("a/server", ROUTED);
    let (out, back) = (probes(&[(&leaving, &server, WEB)]), probes(&[(&server, &leaving, WEB)]));
    bed.enforce(
        &[ingress("a/leaving", json!([])), ingress("a/server", json!([{"from": [named("leaving")]}]))],
        &out,
        &back,
    );

    bed.control.api.begin_deleting(&object.0);
    // The watch is in order, so a later pod in the table shows that the deletion was seen.
    let _later = [BRIDGED, ROUTED].map(|node| bed.pod(&format!("a/later{node}"), node));
    assert!(bed.sync().pods.values().any(|pod| !pod.precedence.not_terminating));
    bed.expect(&out, &back);

    bed.delete(&object.0);
    bed.expect(&[], &out);
}

#[test]
fn a_pod_made_anew_under_its_old_name_is_evaluated_at_its_new_address() {
    let mut bed = Bed::start();
    let (server, old, new) = (bed.pod("a/server", BRIDGED), bed.pod("a/db-0", ROUTED), bed.sandbox(ROUTED));
    let (from_old, from_new) = (probes(&[(&old, &server, WEB)]), probes(&[(&new, &server, WEB)]));
    bed.enforce(&[ingress("a/server", json!([{"from": [named("db-0")]}]))], &from_old, &from_new);
    bed.apply(&[Pod::new("a/db-0", ROUTED, 3).0]);
    bed.expect(&from_new, &from_old);
}

#[test]
fn a_rule_whose_peers_or_named_ports_resolve_to_nothing_allows_nothing() {
    let mut bed = Bed::start();
    let (pod, other) = (bed.pod("a/pod", BRIDGED), bed.pod("a/other", ROUTED));
    let rules = |peers: &str| {
        json!([
            {peers: [named("nobody")]},
            {peers: [{"namespaceSelector": {"matchLabels": {"no": "such"}}}]},
            {peers: [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["0.0.0.0/1", "128.0.0.0/1"]}}]},
            {"ports": [{"port": "nothing"}]},
        ])
    };
    let denied = probes(&[(&other, &pod, WEB), (&pod, &other, WEB), (&other, &pod, Ping)]);
    bed.enforce(&[ingress("a/pod", rules("from")), egress("a/pod", rules("to"))], &[], &denied);
}

#[test]
fn no_pod_label_changes_its_namespace_or_satisfies_a_namespace_selector() {
    let mut bed = Bed::start();
    let (server, friend) = (bed.pod("a/server", BRIDGED), bed.pod("trusted/friend", ROUTED));
    let claims = json!({"kubernetes.io/metadata.name": "a", "namespace": "a", "role": "trusted"});
    let (impostor, _) = bed.pod_with("b/impostor", ROUTED, |pod| pod.labels(claims));
    let from = json!([{"podSelector": {}}, {"namespaceSelector": {"matchLabels": {"role": "trusted"}}}]);
    bed.enforce(
        &[
            namespace("trusted", json!({"role": "trusted"})),
            policy("a/all", json!({"podSelector": {}, "ingress": [{"from": from}]})),
        ],
        &probes(&[(&friend, &server, WEB), (&friend, &impostor, WEB)]),
        &probes(&[(&impostor, &server, WEB)]),
    );
}

#[test]
fn a_block_of_one_family_opens_only_that_family_of_a_pod() {
    let mut bed = Bed::start();
    let (server, client) = (bed.pod("a/server", BRIDGED), bed.pod("a/client", ROUTED));
    // Pods that show one address each, as on a single-stack cluster.
    let _single = [0, 1].map(|family| {
        let address = fixtures::pod_addresses(BRIDGED, 3 + family as u8)[family];
        bed.pod_with(&format!("a/single{family}"), BRIDGED, |pod| pod.addresses(&[address]))
    });
    let on = |port: u16, cidrs: &[&str]| json!({"from": blocks(cidrs), "ports": [{"port": port}]});
    let rules = json!([on(4, &["0.0.0.0/0"]), on(6, &["::/0"]), on(46, &["10.0.0.0/8", "fd00::/8"])]);
    let [four, six, mixed] = [4, 6, 46].map(|port| probes(&[(&client, &server, Tcp(port))]));
    bed.enforce(
        &[policy("a/families", json!({"podSelector": {}, "ingress": rules}))],
        &[&four[..1], &six[1..], &mixed].concat(),
        &[&four[1..], &six[..1]].concat(),
    );
}

#[test]
fn deleting_a_stale_pod_leaves_the_live_one_on_its_address_alone() {
    let mut bed = Bed::start();
    let (live, _) =
        bed.pod_with("a/live", BRIDGED, |pod| pod.with("status.startTime", "2021-01-01T00:00:00Z"));
    let server = bed.pod("a/server", BRIDGED);
    let stale = Pod::new("a/stale", BRIDGED, 2).with("status.startTime", "2020-01-01T00:00:00Z").0;
    let admits = |name: &str, port: u16| json!({"from": [named(name)], "ports": [{"port": port}]});
    let (allowed, denied) =
        (probes(&[(&live, &server, Tcp(80))]), probes(&[(&live, &server, Tcp(81)), (&server, &live, WEB)]));
    let policies =
        [ingress("a/server", json!([admits("live", 80), admits("stale", 81)])), ingress("a/live", json!([]))];
    bed.enforce(&policies, &allowed, &denied);

    let commits = bed.agent(BRIDGED).metric("podfence_commits_total");
    bed.apply(std::slice::from_ref(&stale));
    bed.agent(BRIDGED).await_metric("podfence_address_conflicts", 2.0);
    bed.agent(BRIDGED).process.await_log("a/live, a/stale");
    bed.expect(&allowed, &denied);

    bed.delete(&stale);
    bed.agent(BRIDGED).await_metric("podfence_address_conflicts", 0.0);
    bed.expect(&allowed, &denied);
    assert_eq!(bed.agent(BRIDGED).metric("podfence_commits_total"), commits);
}

#[test]
fn the_longest_names_are_enforced_although_only_their_last_character_differs() {
    let mut bed = Bed::start();
    let space = "n".repeat(63);
    let (client, names) = (bed.pod("a/client", ROUTED), ["1", "2"].map(|last| "p".repeat(62) + last));
    let pods = names.each_ref().map(|name| bed.pod(&format!("{space}/{name}"), BRIDGED));
    let policies = [0, 1].map(|index| {
        let spec = json!({"podSelector": named(&names[index])["podSelector"], "ingress": [{"ports": [{"port": 80 + index}]}]});
        policy(&format!("{space}/{}{}", "q".repeat(190), names[index]), spec)
    });
    bed.enforce(
        &policies,
        &probes(&[(&client, &pods[0], Tcp(80)), (&client, &pods[1], Tcp(81))]),
        &probes(&[(&client, &pods[0], Tcp(81)), (&client, &pods[1], Tcp(80))]),
    );
}
