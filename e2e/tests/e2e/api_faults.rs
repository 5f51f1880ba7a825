//! The API server fails, in each of the ways that it can.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use fixtures::{NODES, Pod, namespace};
use netns::{Host, Service::Tcp};
use podfence_e2e::{Agent, Api, BRIDGED, Backup, Bed, ROUTED, Relay, Traffic, eventually};
use serde_json::{Value, json};

use crate::support::*;

const KINDS: [&str; 4] = ["Namespace", "Node", "Pod", "NetworkPolicy"];

fn await_failing(bed: &Bed, kind: &str, failing: bool) {
    bed.agent(ROUTED).await_metric(&format!(r#"podfence_source_failing{{source="{kind}"}}"#), failing.into());
}

fn admits(name: &str) -> Value {
    ingress("a/server", json!([{"from": [named(name)]}]))
}

fn labelled(name: &str) -> Value {
    Pod::new("a/client", ROUTED, 3).labels(json!({"pod": name})).0
}

/// A server that admits no one, behind a relay. Only the routed node has an agent.
fn relayed() -> (Bed, Relay, Host, Host) {
    let mut bed = Bed::without_agents();
    let relay = Relay::start(&bed.control);
    bed.extra_flags = vec![relay.flag()];
    let (server, client) = (bed.pod("a/server", ROUTED), bed.pod("a/client", ROUTED));
    bed.start_agent(ROUTED);
    bed.enforce(&[ingress("a/server", json!([]))], &[], &probes(&[(&client, &server, WEB)]));
    bed.agent(ROUTED).await_ready();
    (bed, relay, server, client)
}

#[test]
fn through_a_refused_or_a_lost_connection_the_rules_stay_and_then_what_was_missed_is_applied() {
    let mut bed = Bed::start();
    let (node, server, client) = (bed.node(ROUTED), bed.pod("a/server", ROUTED), bed.pod("a/client", ROUTED));
    let (web, policy) = (probes(&[(&client, &server, WEB)]), ingress("a/server", json!([])));
    for fate in ["reject with tcp reset", "drop"] {
        bed.enforce(std::slice::from_ref(&policy), &[], &web);
        load(
            &node,
            &format!(
                "table inet outage {{ chain out {{ type filter hook output priority 0; tcp dport 6443 {fate}; }}; }}"
            ),
        );
        KINDS.iter().for_each(|kind| await_failing(&bed, kind, true));
        bed.control.api.delete(&policy);
        bed.expect(&[], &web);
        bed.agent(ROUTED).await_ready();

        load(&node, "delete table inet outage");
        bed.sync();
        bed.expect(&web, &[]);
        KINDS.iter().for_each(|kind| await_failing(&bed, kind, false));
    }
}

#[test]
fn a_connection_that_goes_silent_for_good_shows_in_the_metrics_and_all_watches_return_together() {
    let (mut bed, relay, server, client) = relayed();
    // The policies' watch will be the first to time out, and its news alone would open the path.
    bed.apply(&[admits("y")]);
    thread::sleep(Duration::from_secs(2));
    bed.apply(&[labelled("x")]);
    let traffic = Traffic::start(&[], &[(&client, &server, 81)], STEADY);
    relay.go_silent();
    [admits("x"), labelled("y")].iter().for_each(|object| bed.control.api.apply(object));
    bed.agent(ROUTED).await_at_least(r#"podfence_api_silence_seconds{kind="NetworkPolicy"}"#, 5.0);
    bed.sync();
    traffic.expect_clean("the return");
    bed.agent(ROUTED).process.await_log("the API server has gone silent");

    // The control: the later policy does admit the earlier label.
    bed.apply(&[labelled("x")]);
    bed.expect(&probes(&[(&client, &server, ECHO)]), &[]);
}

#[test]
fn after_an_outage_a_partial_list_is_never_applied_and_a_whole_one_brings_the_missed_deletions() {
    let (mut bed, relay, server, client) = relayed();
    // The two real pods come after all of these.
    for index in 0..220_u32 {
        let address = std::net::Ipv4Addr::from_bits(0x0b00_0000 + index);
        bed.control.api.apply(&Pod::new(&format!("a/a{index}"), 0, 0).addresses(&[address.into()]).0);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let text = String::from_iter((0..250_000).map(|_| random.alphanumeric()));
    bed.control.api.apply(&Pod::new("a/b", 0, 9).with("metadata.annotations", json!({"text": text})).0);
    bed.apply(&[ingress("a/server", json!([{"from": [named("client")]}]))]);
    let (web, pods) = (probes(&[(&client, &server, WEB)]), r#"podfence_model_objects{kind="Pod"}"#);
    bed.agent(ROUTED).await_metric(pods, 223.0);

    relay.allow(0);
    await_failing(&bed, "Pod", true);
    bed.control.api.delete(&Pod::new("a/client", ROUTED, 3).0);
    bed.control.restart("second");
    // The first page fits, and the second breaks off in the middle of its compressed bytes.
    relay.allow(150_000);
    bed.agent(ROUTED).process.await_log("lists again");
    await_failing(&bed, "Namespace", false);
    let attempts = relay.accepted();
    eventually(|| (relay.accepted() > attempts + 4).then_some(()).ok_or("the list is not tried again"));
    assert_eq!(bed.agent(ROUTED).metric(pods), 223.0);
    bed.expect(&web, &[]);

    relay.restore();
    bed.sync();
    bed.agent(ROUTED).await_metric(pods, 222.0);
    bed.expect(&[], &web);
}

#[test]
fn a_long_list_comes_compressed_unless_the_kubeconfig_says_otherwise() {
    let mut bed = Bed::without_agents();
    let (relay, _pod) = (Relay::start(&bed.control), bed.pod("a/pod", ROUTED));
    let long = Pod::new("a/long", 0, 9).with("metadata.annotations", json!({"text": "x".repeat(200_000)}));
    bed.control.api.apply(&long.0);
    relay.allow(100_000);
    let (path, usual) = (bed.kubeconfig("podfence"), bed.control.kubeconfig("podfence"));
    let mut plain: Value = serde_json::from_str(&usual).unwrap();
    plain["clusters"][0]["cluster"]["disable-compression"] = true.into();
    fs::write(&path, plain.to_string()).unwrap();
    let args =
        [format!("--kubeconfig={}", path.display()), format!("--node-name={}", NODES[ROUTED]), relay.flag()];
    bed.machines[ROUTED].agent = Some(Agent::start(&bed.node(ROUTED).netns, args));
    eventually(|| {
        bed.agent(ROUTED)
            .metrics()
            .contains(r#"failing{source="Pod"} 1"#)
            .then_some(())
            .ok_or("the list has not failed")
    });

    fs::write(&path, usual).unwrap();
    bed.agent(ROUTED).await_ready();
    bed.agent(ROUTED).await_metric(r#"podfence_model_objects{kind="Pod"}"#, 2.0);
}

#[test]
fn changes_of_two_kinds_during_an_outage_are_applied_together() {
    let (mut bed, relay, server, client) = relayed();

    // The control: the later policy does admit the earlier label.
    bed.apply(&[admits("x"), labelled("x")]);
    bed.expect(&probes(&[(&client, &server, ECHO)]), &[]);
    bed.apply(&[admits("y")]);
    let traffic = Traffic::start(&[], &[(&client, &server, 81)], STEADY);
    for [label, admitted] in [["y", "x"], ["x", "y"], ["y", "x"], ["x", "y"]] {
        relay.allow(0);
        KINDS.iter().for_each(|kind| await_failing(&bed, kind, true));
        [admits(admitted), labelled(label)].iter().for_each(|object| bed.control.api.apply(object));
        relay.restore();
        bed.sync();
    }
    traffic.expect_clean("either order of the two would open the path");
}

#[test]
fn a_refused_token_is_outlived_and_a_rotated_one_is_taken_up() {
    let mut bed = Bed::without_agents();
    let _pod = bed.pod("a/pod", ROUTED);
    let kubeconfig = bed.kubeconfig("early");
    let args = [format!("--kubeconfig={}", kubeconfig.display()), format!("--node-name={}", NODES[ROUTED])];
    bed.machines[ROUTED].agent = Some(Agent::start(&bed.node(ROUTED).netns, args));
    bed.agent(ROUTED).await_unready("HTTP 401");
    fs::write(&kubeconfig, bed.control.kubeconfig("podfence")).unwrap();
    bed.agent(ROUTED).await_ready();

    // The connection that is open was made with the old token, and the next is refused.
    let refusals = |bed: &Bed| bed.agent(ROUTED).process.log().matches("HTTP 401").count();
    let earlier = refusals(&bed);
    fs::write(&kubeconfig, bed.control.kubeconfig("revoked")).unwrap();
    bed.control.restart("rotated");
    eventually(|| (refusals(&bed) > earlier).then_some(()).ok_or("no 401"));
    fs::write(&kubeconfig, bed.control.kubeconfig("rotated")).unwrap();
    bed.apply(&[deny_all("a")]);
}

#[test]
fn a_429_is_outlived() {
    let (mut bed, relay, _server, _client) = relayed();
    let flow_control = "/apis/flowcontrol.apiserver.k8s.io/v1";
    let no_seats = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let everything = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]});
    let rule =
        json!({"subjects": [{"kind": "User", "user": {"name": "podfence"}}], "resourceRules": [everything]});
    let jail = [
        ("prioritylevelconfigurations", json!({"type": "Limited", "limited": no_seats})),
        (
            "flowschemas",
            json!({"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": "jail"}, "rules": [rule]}),
        ),
    ];
    for (kind, spec) in &jail {
        bed.control.api.request(
            "POST",
            &format!("{flow_control}/{kind}"),
            &json!({"metadata": {"name": "jail"}, "spec": spec}),
        );
    }
    // Even so the level runs one request. These hold it, each waiting for a version far ahead.
    let refused = || bed.agent(ROUTED).process.log().contains("(HTTP 429)");
    let (netns, kubeconfig, done) =
        (bed.control.netns.clone(), bed.control.kubeconfig("podfence"), AtomicBool::new(false));
    let seen = thread::scope(|scope| {
        scope.spawn(|| {
            let api = Api::new(&netns, &kubeconfig, false);
            while !done.load(Relaxed) {
                _ = api.try_request("GET", "/api/v1/nodes?resourceVersion=999999999", &Value::Null);
            }
        });
        let seen = (0..20).any(|_| {
            relay.allow(usize::MAX);
            thread::sleep(Duration::from_secs(3));
            refused()
        });
        done.store(true, Relaxed);
        seen
    });
    // The control plane is shared, so the jail goes before anything can fail.
    jail.iter().for_each(|(kind, _)| {
        _ = bed.control.api.request("DELETE", &format!("{flow_control}/{kind}/jail"), &Value::Null)
    });
    assert!(seen);
    bed.apply(&[deny_all("a")]);
}

#[test]
fn retries_back_off() {
    let (_bed, relay, ..) = relayed();
    let (started, before) = (Instant::now(), relay.accepted());
    relay.allow(0);
    eventually(|| (relay.accepted() >= before + 4 * 6).then_some(()).ok_or("it has stopped trying"));
    // Some watch has waited five times, each at least half of 0.1, 0.2, 0.4, 0.8 and 1.6 s.
    assert!(started.elapsed() > Duration::from_millis(1500));
}

/// After a backup, a change to each watched kind opens a path. `restore` takes etcd back and makes the
/// given policy, and is told the revision that was lost. Then all those paths must close, and the policy's.
fn obeys_a_restored_etcd(restore: impl FnOnce(&mut Bed, &Relay, Backup, &Value, u64)) -> (Bed, Relay) {
    let mut bed = Bed::without_agents();
    let relay = Relay::start(&bed.control);
    bed.extra_flags = vec![relay.flag()];
    let [server, client, other] = ["a/server", "a/client", "a/other"].map(|id| bed.pod(id, ROUTED));
    let nodes = [BRIDGED, ROUTED].map(|node| bed.node(node));
    let from = |peer: Value, port: u16| json!({"from": [peer], "ports": [{"port": port}]});
    let team = json!({"namespaceSelector": {"matchLabels": {"team": "x"}}});
    let rules = json!([{"ports": [{"port": 80}]}, from(named("friend"), 81), from(team, 82)]);
    let hostname = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    let mut no_nodes = tiered("Admin", "no-nodes", "", &[acts("Deny", "to", json!({"nodes": hostname}), 80)]);
    no_nodes["spec"]["subject"] = json!({"namespaces": {}});
    [ingress("a/server", rules), no_nodes].iter().for_each(|object| bed.control.api.apply(object));
    bed.start_agent(ROUTED);

    let (kept, denied_later) = (probes(&[(&client, &server, WEB)]), probes(&[(&client, &other, WEB)]));
    let mut opened = probes(&[81, 82, 83, 84].map(|port| (&client, &server, Tcp(port))));
    opened.extend(probes(&nodes.each_ref().map(|node| (&client, node, WEB))));
    bed.await_verdicts(&kept, &opened);

    let backup = bed.control.back_up();
    // More than an API server writes as it starts, which would otherwise make it answer 410.
    bed.control.raise_revision(100);
    let mut extra = ingress("a/server", json!([{"ports": [{"port": 83}]}]));
    extra["metadata"]["name"] = "extra".into();
    let changes = [
        labelled("friend"),
        namespace("a", json!({"team": "x"})),
        extra,
        tiered("Admin", "extra", "server", &[acts("Accept", "from", json!({"namespaces": {}}), 84)]),
        Pod(fixtures::node(BRIDGED)).labels(json!({})).0,
        Pod(fixtures::node(ROUTED)).labels(json!({})).0,
    ];
    changes.iter().for_each(|object| bed.control.api.apply(object));
    bed.await_verdicts(&[&kept[..], &denied_later, &opened].concat(), &[]);

    let lost = bed.control.raise_revision(1);
    restore(&mut bed, &relay, backup, &ingress("a/other", json!([])), lost);
    bed.await_verdicts(&kept, &[denied_later, opened].concat());
    bed.agent(ROUTED).await_ready();
    (bed, relay)
}

#[test]
fn a_restore_of_etcd_to_an_older_revision_is_obeyed() {
    obeys_a_restored_etcd(|bed, _, backup, deny, lost| {
        bed.control.restore(backup);
        bed.control.api.apply(deny);
        assert!(bed.control.raise_revision(1) < lost);
    });
}

#[test]
fn a_restore_of_etcd_is_obeyed_though_its_revision_has_passed_the_old_one_when_the_agent_returns() {
    obeys_a_restored_etcd(|bed, relay, backup, deny, lost| {
        relay.allow(0);
        bed.control.restore(backup);
        bed.control.api.apply(deny);
        assert!(bed.control.raise_revision(120) > lost);
        relay.restore();
    });
}

#[test]
fn a_restore_of_etcd_under_a_running_api_server_is_obeyed_and_reported() {
    let (mut bed, _relay) = obeys_a_restored_etcd(|bed, _, backup, deny, _| {
        bed.control.restore_etcd_alone(backup);
        bed.control.api.apply(deny);
    });
    bed.agent(ROUTED).process.await_log("restart the API server");
    await_failing(&bed, "NetworkPolicy", true);
    bed.control.restart_after_restore();
    bed.agent(ROUTED).await_scan();
    await_failing(&bed, "NetworkPolicy", false);
}

#[test]
fn without_a_fault_a_watch_is_renewed_with_no_new_list() {
    let (mut bed, _relay, _server, _client) = relayed();
    let pods = r#"podfence_events_total{kind="Pod"}"#;
    let seen = bed.agent(ROUTED).metric(pods);
    // The server ends each watch after 20 s.
    thread::sleep(Duration::from_secs(22));
    bed.apply(&[labelled("x"), admits("x")]);
    assert_eq!(bed.agent(ROUTED).metric(pods), seen + 1.0);
}
