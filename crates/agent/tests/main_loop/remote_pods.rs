//! The pods of other nodes are watched only while something needs them.

use std::{sync::Arc, time::Duration};

use compiler::{AUDIT_TABLE, Mode, Settings, TABLE, compile};
use fixtures::{NODES, Pod, model, namespace, pod_addresses, pod_ranges, policy};
use k8s::Source;
use podfence_agent::queue::Input;
use policy::{Cluster, Kind};
use serde_json::{Value, json};

use crate::driver::Driver;

const TIMEOUT: Duration = Duration::from_secs(301);

fn with(objects: &[Value]) -> Cluster {
    let closed = policy("a/closed", json!({"podSelector": {}, "ingress": [{"ports": [{"port": "http"}]}]}));
    let elsewhere =
        policy("b/peers", json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}));
    let fixed = [fixtures::node(0), namespace("a", json!({})), namespace("b", json!({})), closed, elsewhere];
    model(&[&fixed[..], &[Pod::new("a/server", 0, 2).0], objects].concat())
}

fn peers() -> Value {
    policy("a/peers", json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}))
}

/// After the timeout.
fn idle(settings: Settings, cluster: &Cluster) -> Driver {
    let mut driver = Driver::with_source(settings, true);
    driver.go_to(cluster);
    assert!(*driver.watches_remote_pods.borrow());
    driver.now += TIMEOUT;
    driver.turn();
    driver
}

#[test]
fn the_watch_ends_only_where_no_verdict_and_no_name_can_rest_on_a_remote_pod() {
    let is_watched = |settings, cluster: Cluster| *idle(settings, &cluster).watches_remote_pods.borrow();
    assert!(!is_watched(Settings::default(), with(&[Pod::new("b/client", 1, 2).0])));

    let sends = |rule: Value| {
        policy("a/sends", json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [rule]}))
    };
    let domain = json!({"action": "Accept", "to": [{"domainNames": ["example.com"]}]});
    let domain = json!({"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}, "egress": [domain]});
    for object in [
        peers(),
        sends(json!({"to": [{"namespaceSelector": {}}]})),
        sends(json!({"ports": [{"port": "http"}]})),
        fixtures::cluster_policy("domain", domain),
        Pod::new("b/local", 0, 3).0,
        Pod::new("a/outside", 0, 3).addresses(&pod_addresses(1, 3)).0,
        Pod::new("a/inside", 1, 3).addresses(&pod_addresses(0, 3)).0,
    ] {
        assert!(is_watched(Settings::default(), with(std::slice::from_ref(&object))), "{object}");
    }
    for settings in [
        Settings { mode: Mode::Audit, ..Settings::default() },
        Settings { flow_rate: 0, ..Settings::default() },
        Settings { pod_ranges: pod_ranges(0).into(), ..Settings::default() },
    ] {
        assert!(is_watched(settings.clone(), with(&[])), "{settings:?}");
    }
    let mut audited = with(&[]);
    audited.policies.values_mut().for_each(|policy| Arc::make_mut(policy).audited = true);
    assert!(is_watched(Settings::default(), audited));
}

#[test]
fn a_rule_with_peers_is_written_only_with_a_list_that_began_after_it() {
    let mut driver = idle(Settings::default(), &with(&[]));
    let (before, later) = (driver.kernel().tables[&TABLE].clone(), driver.now);
    driver.send(&with(&[peers()]), &[Kind::NetworkPolicy]);
    assert!(driver.turn().lacks_remote_pods && *driver.watches_remote_pods.borrow());

    driver.now -= TIMEOUT;
    driver.send(&with(&[peers()]), &[Kind::Pod]);
    let is_overdue =
        |driver: &mut Driver| driver.turn().awaiting.concat().contains("the pods of other nodes");
    assert!(!is_overdue(&mut driver));
    driver.now = later;
    assert!(is_overdue(&mut driver));
    assert_eq!(driver.kernel().tables[&TABLE], before);

    let whole = with(&[peers(), Pod::new("a/client", 1, 2).0]);
    driver.send(&whole, &[Kind::Pod]);
    assert!(!is_overdue(&mut driver) && !driver.turn().lacks_remote_pods);
    assert_eq!(driver.kernel().tables[&TABLE], compile(&whole, NODES[0].into(), Settings::default()));
}

#[test]
fn a_flow_brings_the_watch_back_and_holds_no_change_up() {
    let mut driver = idle(Settings::default(), &with(&[]));
    driver.main_loop.take(Input::FlowLogged);
    let changed = with(&[Pod::new("a/second", 0, 3).0]);
    driver.send(&changed, &[]);
    assert!(driver.turn().lacks_remote_pods && *driver.watches_remote_pods.borrow());
    assert_eq!(driver.kernel().tables[&TABLE], compile(&changed, NODES[0].into(), Settings::default()));
}

#[test]
fn a_list_that_fails_is_given_up_if_only_a_flow_asked_for_it_and_never_if_a_rule_did() {
    let mut driver = idle(Settings::default(), &with(&[]));
    let is_watched_after = |driver: &mut Driver, input| {
        driver.main_loop.take(input);
        driver.turn();
        *driver.watches_remote_pods.borrow()
    };
    let failure = |kind| Input::SourceError(Source::Watch(kind), Some("HTTP 429".into()));
    assert!(is_watched_after(&mut driver, Input::FlowLogged));
    assert!(is_watched_after(&mut driver, failure(Kind::Namespace)));
    assert!(!is_watched_after(&mut driver, failure(Kind::Pod)));
    assert!(!is_watched_after(&mut driver, Input::FlowLogged));

    driver.send(&with(&[peers()]), &[Kind::NetworkPolicy]);
    driver.turn();
    assert!(is_watched_after(&mut driver, failure(Kind::Pod)));
}

#[test]
fn an_audited_rule_with_peers_holds_up_only_the_audit_table() {
    let mut driver = idle(Settings::default(), &with(&[]));
    let mut audited = peers();
    audited["metadata"]["annotations"] = json!({"podfence/audit": "true"});
    let changed = with(&[audited, Pod::new("a/second", 0, 3).0]);
    driver.send(&changed, &[]);
    driver.turn();
    assert_eq!(driver.kernel().tables[&TABLE], compile(&changed, NODES[0].into(), Settings::default()));
    assert!(!driver.kernel().tables.contains_key(&AUDIT_TABLE));
    driver.send(&changed, &[Kind::Pod]);
    driver.turn();
    assert!(driver.kernel().tables.contains_key(&AUDIT_TABLE));
}

#[test]
fn while_the_audit_table_waits_a_large_change_to_the_other_goes_on_at_once() {
    let mut driver = idle(Settings::default(), &with(&[]));
    let mut audited = peers();
    audited["metadata"]["annotations"] = json!({"podfence/audit": "true"});
    let rules = Vec::from_iter((0..3000).map(|index| json!({"ports": [{"port": 1000 + 2 * index}]})));
    let changed = with(&[audited, policy("a/large", json!({"podSelector": {}, "ingress": rules}))]);
    driver.send(&changed, &[]);
    let slices = (0..1000).take_while(|_| driver.main_loop.turn(driver.now).is_zero()).count();
    assert!((1..1000).contains(&slices), "{slices}");
    assert_eq!(driver.kernel().tables[&TABLE], compile(&changed, NODES[0].into(), Settings::default()));
}
