//! The ClusterNetworkPolicy CRD as it comes and goes, and when it cannot be read.

use compiler::Settings;
use netns::{Host, Probe, Service::Udp};
use podfence_e2e::{Bed, ROUTED, Relay, Traffic, crd, eventually};
use serde_json::{Value, json};

use crate::support::*;

const RESOURCE: &str = "clusternetworkpolicies";
const FAILING: &str = r#"podfence_source_failing{source="ClusterNetworkPolicy"}"#;

struct Pair(Host, Host);

impl Pair {
    fn new(bed: &mut Bed) -> Self {
        let pair = Self(bed.pod("a/client", ROUTED), bed.pod("a/server", ROUTED));
        bed.expect(&pair.on(&[80, 81, 82]), &[]);
        pair
    }

    fn on(&self, ports: &[u16]) -> Vec<Probe<'_>> {
        probes(&Vec::from_iter(ports.iter().map(|port| (&self.0, &self.1, Udp(*port)))))
    }

    fn denied_on(&self, port: u16) -> Traffic {
        Traffic::start(&[], &[(&self.0, &self.1, port)], STEADY)
    }
}

fn deny_81() -> Value {
    tiered("Admin", "p", "server", &[acts("Deny", "from", pods("client"), 81)])
}

fn await_warning(bed: &Bed, text: &str) {
    eventually(|| {
        bed.agent(ROUTED)
            .run(&["status"])
            .and_then(|report| if report.contains(text) { Ok(()) } else { Err(report) })
    });
}

#[test]
fn the_crd_may_be_absent_installed_and_removed_without_a_restart_or_noise() {
    let mut bed = Bed::without_agents();
    let pair = Pair::new(&mut bed);
    bed.control.api.set_crd(None);
    // The tests' account may not write Events, which is a warning.
    bed.extra_flags = vec!["--pod-events=false".into()];
    bed.restart_with(Settings::default());
    for _ in 0..2 {
        bed.control.api.set_crd(Some(crd::usual()));
        bed.enforce(&[deny_81()], &pair.on(&[80]), &pair.on(&[81]));
        bed.control.api.set_crd(None);
        bed.enforce(&[], &pair.on(&[80, 81]), &[]);
    }
    let agent = bed.agent(ROUTED);
    eventually(|| {
        (agent.process.log().matches("has no ClusterNetworkPolicy CRD").count() >= 2)
            .then_some(())
            .ok_or("no second notice")
    });
    agent.await_ready();
    let log = agent.process.log();
    assert!(
        log.lines().all(|line| line.contains(" INFO ") || line.contains("no CNI result from the runtime")),
        "{log}"
    );
    assert_eq!(agent.metric(FAILING), 0.0);
}

#[test]
fn the_agent_takes_the_newest_version_and_follows_an_upgrade_of_the_crd_with_no_gap() {
    let mut bed = Bed::without_agents();
    let pair = Pair::new(&mut bed);
    bed.control.api.set_crd(Some(crd::with_versions(&[("v1alpha2", true)])));
    bed.start_agent(ROUTED);
    let denying = |ports: &[u16]| {
        tiered(
            "Admin",
            "p",
            "server",
            &Vec::from_iter(ports.iter().map(|port| acts("Deny", "from", pods("client"), *port))),
        )
    };
    bed.enforce(&[denying(&[81])], &pair.on(&[80, 82]), &pair.on(&[81]));
    let traffic = Traffic::start(&[(&pair.0, &pair.1, 80)], &[(&pair.0, &pair.1, 81)], STEADY);

    let steps: [(&[(&str, bool)], &str); 3] = [
        (&[("v1beta1", true), ("v1alpha2", true)], "v1beta1"),
        (&[("v1alpha2", true), ("v1beta1", false)], "v1alpha2"),
        (&[("v1beta1", true), ("v1alpha2", false)], "v1beta1"),
    ];
    for (step, (versions, read)) in steps.into_iter().enumerate() {
        bed.control.api.upgrade_crd(crd::with_versions(versions));
        eventually(|| {
            let log = bed.agent(ROUTED).process.log();
            let last = log.lines().rfind(|line| line.contains("reading ClusterNetworkPolicy as"));
            last.filter(|line| line.ends_with(read)).map(drop).ok_or(log.clone())
        });
        bed.apply(&[denying(&[81, 82][..2 - step % 2])]);
        let (probes, is_denied) = (pair.on(&[82]), step % 2 == 0);
        if is_denied { bed.expect(&[], &probes) } else { bed.expect(&probes, &[]) }
    }
    traffic.expect_clean("the upgrades");
    assert!(!bed.agent(ROUTED).process.log().contains("has no ClusterNetworkPolicy CRD"));
    bed.agent(ROUTED).await_ready();
}

#[test]
fn without_the_right_the_other_tier_is_enforced_only_until_a_table_has_had_them_all() {
    let mut bed = Bed::without_agents();
    let (pair, relay) = (Pair::new(&mut bed), Relay::start(&bed.control));
    (bed.user, bed.extra_flags) = ("changing", vec![relay.flag()]);
    bed.control.permit(RESOURCE, false);

    // With no CRD the right is not needed.
    bed.control.api.set_crd(None);
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_ready();
    bed.agent(ROUTED).run(&["doctor", &bed.agent_args(ROUTED)[0], "--node-name=routed"]).unwrap();
    bed.machines[ROUTED].agent = None;
    load(&bed.node(ROUTED), "flush ruleset");

    bed.control.api.set_crd(Some(crd::usual()));
    bed.control.api.apply(&deny_81());
    for open in [[80, 81], [81, 82]] {
        bed.start_agent(ROUTED);
        bed.control.api.apply(&ingress("a/server", json!(open.map(udp))));
        bed.await_verdicts(&pair.on(&open), &pair.on(&[if open[0] == 80 { 82 } else { 80 }]));
        bed.agent(ROUTED).await_unready(
            "ClusterNetworkPolicy list: clusternetworkpolicies.policy.networking.k8s.io is forbidden",
        );
    }
    bed.control.permit(RESOURCE, true);
    bed.agent(ROUTED).await_ready();
    bed.expect(&pair.on(&[82]), &pair.on(&[80, 81]));
    bed.sync();

    // A running agent keeps them, and goes on with the rest.
    let traffic = pair.denied_on(81);
    bed.control.permit(RESOURCE, false);
    relay.allow(0);
    relay.restore();
    bed.agent(ROUTED).await_metric(FAILING, 1.0);
    await_warning(&bed, "cannot read ClusterNetworkPolicy");
    bed.apply(&[ingress("a/server", json!([udp(80), udp(81)]))]);

    // A new one leaves the table alone.
    let table = bed.machines[ROUTED].table();
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).process.await_log("leaving the table as it is");
    bed.agent(ROUTED).await_unready("is forbidden");
    assert_eq!(bed.machines[ROUTED].table(), table);
    bed.control.permit(RESOURCE, true);
    bed.agent(ROUTED).await_ready();
    traffic.expect_clean("without the right");
}

#[test]
fn a_failed_discovery_or_another_version_is_not_taken_for_absence() {
    let mut bed = Bed::without_agents();
    let pair = Pair::new(&mut bed);
    bed.start_agent(ROUTED);
    bed.enforce(&[deny_81()], &pair.on(&[80]), &pair.on(&[81]));
    let (traffic, table) = (pair.denied_on(81), bed.machines[ROUTED].table());
    bed.machines[ROUTED].agent = None;

    let mut later = crd::minimal();
    later["spec"]["versions"][0]["name"] = "v1".into();
    bed.control.api.set_crd(Some(later));
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_unready("only as policy.networking.k8s.io/v1,");
    bed.machines[ROUTED].agent = None;

    // The group is handed to an extension server that does not exist.
    bed.control.api.set_crd(None);
    let (services, name) =
        ("/apis/apiregistration.k8s.io/v1/apiservices", "v1alpha2.policy.networking.k8s.io");
    let spec = json!({
        "group": "policy.networking.k8s.io", "version": "v1alpha2", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "default", "name": "none"},
    });
    eventually(|| {
        bed.control.api.try_request("POST", services, &json!({"metadata": {"name": name}, "spec": spec}))
    });
    eventually(|| bed.control.api.try_request("GET", "/apis/policy.networking.k8s.io", &Value::Null));
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).await_unready("HTTP 503");
    bed.agent(ROUTED).process.await_log("leaving the table as it is");
    await_warning(&bed, "cannot read ClusterNetworkPolicy");
    assert_eq!(bed.machines[ROUTED].table(), table);
    traffic.expect_clean("with discovery failing");

    bed.control.api.request("DELETE", &format!("{services}/{name}"), &Value::Null);
    bed.agent(ROUTED).await_ready();
    bed.enforce(&[], &pair.on(&[80, 81]), &[]);
}
