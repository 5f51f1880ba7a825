//! What one turn of the loop writes and publishes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use compiler::{AUDIT_TABLE, Settings, TABLE, compile, inspect};
use dataplane::Event;
use fixtures::{NODES, Pod, model, namespace, pod_addresses, policy};
use k8s::Source;
use podfence_agent::{Snapshot, latest, queue::Input};
use policy::{Cluster, Id, Kind};
use serde_json::json;

use crate::driver::Driver;

fn shop(client: &str, audited: bool) -> Cluster {
    let mut cluster = model(&[
        fixtures::node(0),
        namespace("a", json!({})),
        Pod::new("a/server", 0, 2).0,
        Pod::new(client, 1, 2).0,
        policy("a/p", json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]})),
    ]);
    cluster.policies.values_mut().for_each(|policy| Arc::make_mut(policy).audited = audited);
    cluster
}

#[test]
fn nothing_is_written_before_every_list_is_in_and_the_lock_is_held() {
    let (mut driver, cluster) = (Driver::new(Settings::default()), shop("a/client", false));
    driver.kernel().locked = true;
    assert!(driver.go_to(&cluster).awaiting[0].contains("another agent holds the lock"));
    driver.kernel().locked = false;
    assert!(driver.turn().is_ready());
    assert_eq!(driver.kernel().tables[&TABLE], compile(&cluster, NODES[0].into(), Settings::default()));

    for missing in Kind::ALL {
        let mut driver = Driver::new(Settings::default());
        driver.send(&cluster, &Vec::from_iter(Kind::ALL.into_iter().filter(|kind| *kind != missing)));
        assert!(!driver.turn().is_ready() && driver.kernel().writes.is_empty(), "{missing}");
        assert!(driver.go_to(&cluster).is_ready() && driver.kernel().writes == [TABLE], "{missing}");
    }
}

#[test]
fn without_the_cluster_wide_policies_a_table_is_written_only_where_there_is_none() {
    for has_table in [false, true] {
        let mut driver = Driver::new(Settings::default());
        driver.kernel().tables.extend(has_table.then(|| (TABLE, Default::default())));
        driver.send(&shop("a/client", false), &[Kind::Namespace, Kind::Node, Kind::Pod, Kind::NetworkPolicy]);
        driver
            .main_loop
            .take(Input::SourceError(Source::Watch(Kind::ClusterNetworkPolicy), Some("no".into())));
        assert!(driver.turn().warnings[0].contains("cannot read"));
        assert_eq!(inspect::is_partial(&driver.kernel().tables[&TABLE]), !has_table);
    }
}

#[test]
fn a_snapshot_stays_as_it_was_while_the_loop_moves_on() {
    let mut driver = Driver::new(Settings::default());
    let snapshots = ["a/first", "a/second"].map(|client| driver.go_to(&shop(client, false)));
    let ends = [pod_addresses(1, 2)[0], pod_addresses(0, 2)[0]];
    for (snapshot, client) in snapshots.iter().zip(["first", "second"]) {
        let known = snapshot.flow_names.enforced.cluster_at(ends);
        assert_eq!(known.holder(ends[0]).unwrap().id, Id::new("a", client));
        assert_eq!(Vec::from_iter(known.policies.into_keys()), [Id::new("a", "p")]);
    }
    assert_eq!(driver.kernel().writes, [TABLE], "the second client has the first one's address");
}

#[test]
fn a_policy_that_becomes_audited_is_recorded_before_it_stops_denying() {
    let mut driver = Driver::new(Settings::default());
    driver.go_to(&shop("a/client", false));
    assert_eq!(driver.go_to(&shop("a/client", true)).audited.len(), 1);
    assert_eq!(driver.kernel().writes, [TABLE, AUDIT_TABLE, TABLE]);
}

#[test]
fn a_policy_that_the_kernel_refuses_fails_closed_in_that_table_and_is_tried_again() {
    for (table, audited) in [(TABLE, false), (AUDIT_TABLE, true)] {
        let mut driver = Driver::new(Settings::default());
        driver.kernel().refuses = Some((table, "peers4"));
        let snapshot = driver.go_to(&shop("a/client", audited));
        assert!(snapshot.is_ready() && snapshot.faults[&Id::new("a", "p")].contains("refused to add a set"));

        driver.kernel().refuses = None;
        assert_eq!(driver.turn().faults.len(), 1);
        driver.now += Duration::from_secs(2);
        assert_eq!(driver.turn().faults.len(), 0);
        assert!(driver.kernel().tables[&table].sets.keys().any(|name| name.starts_with("peers4")));
    }
}

#[test]
fn a_failed_commit_is_not_ready_unless_it_is_the_audit_tables() {
    for table in [TABLE, AUDIT_TABLE] {
        let mut driver = Driver::new(Settings::default());
        driver.kernel().refuses = Some((table, "hairpin4"));
        let snapshot = driver.go_to(&shop("a/client", true));
        assert_eq!(
            (snapshot.is_ready(), snapshot.warnings.len()),
            (table != TABLE, usize::from(table != TABLE))
        );

        driver.kernel().refuses = None;
        driver.now += Duration::from_secs(2);
        let snapshot = driver.turn();
        assert!(snapshot.is_ready() && snapshot.warnings.is_empty() && driver.kernel().tables.len() == 2);
    }
}

#[test]
fn the_node_is_current_only_once_the_open_connections_have_been_evaluated() {
    let mut driver = Driver::new(Settings::default());
    assert_eq!(driver.go_to(&shop("a/client", false)).current_as_of, None);
    driver.turn();
    assert_eq!(driver.kernel().awaiting_scan, [driver.now]);
    driver.main_loop.take(Input::Dataplane(Event::ScannedAsOf(driver.now)));
    assert_eq!(driver.turn().current_as_of, Some(driver.now));
}

#[test]
fn an_enforced_policy_that_only_the_audit_table_lacks_is_a_warning() {
    let (mut driver, mut cluster) = (Driver::new(Settings::default()), shop("a/client", false));
    let mut audited =
        model(&[policy("a/audited", json!({"podSelector": {}, "policyTypes": ["Egress"]}))]).policies;
    audited.values_mut().for_each(|policy| Arc::make_mut(policy).audited = true);
    cluster.policies.extend(audited);
    driver.kernel().refuses = Some((AUDIT_TABLE, "peers4"));
    let snapshot = driver.go_to(&cluster);
    assert!(snapshot.is_ready() && snapshot.faults.is_empty());
    assert!(snapshot.warnings[0].contains("record nothing or too little: a/p: the kernel refused"));

    driver.kernel().refuses = None;
    driver.now += Duration::from_secs(2);
    assert_eq!(driver.turn().warnings, [""; 0]);
}

#[test]
fn a_failing_audit_table_is_removed_at_once_with_the_last_audited_policy() {
    let mut driver = Driver::new(Settings::default());
    driver.go_to(&shop("a/client", true));
    driver.kernel().refuses = Some((AUDIT_TABLE, "hairpin4"));
    assert_eq!(driver.turn().warnings.len(), 1);
    assert_eq!(driver.go_to(&shop("a/client", false)).warnings, [""; 0]);
    assert!(!driver.kernel().tables.contains_key(&AUDIT_TABLE));
}

#[test]
fn a_loop_that_is_stuck_is_not_ready() {
    let ready = Driver::new(Settings::default()).go_to(&shop("a/client", false));
    let is_ready = |published| {
        let snapshot = Snapshot { published, ..Snapshot::clone(&ready) };
        latest(&tokio::sync::watch::channel(Arc::new(snapshot)).1).is_ready()
    };
    assert!(ready.published.is_some() && is_ready(Some(Instant::now())));
    assert!(!is_ready(Some(Instant::now() - Duration::from_secs(61))));
}
