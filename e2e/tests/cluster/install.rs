//! The plain manifests, from the doctor's Job to the uninstall.

use std::{env, thread};

use podfence_e2e::within;

use crate::support::{
    await_eq,
    cluster::{Cluster, Install, agent_pod, await_rollout, installed_objects},
    command::{count_lines, json, output},
    nodes::{NODES, nodes_with_table, podfence_files},
    objects::{get, text},
    probes::*,
};

/// What a client's connections met.
struct Traffic {
    outcomes: Vec<String>,
    resent_syns: usize,
}

impl Traffic {
    #[track_caller]
    fn assert_all(&self, expected: &str) {
        assert!(!self.outcomes.is_empty());
        assert_eq!(self.outcomes.iter().find(|line| !line.ends_with(&format!(" {expected}"))), None);
    }
}

/// Runs a function while the [`CLIENT_PODS`] probe port 8080 of both servers without a pause.
fn under_traffic(action: impl FnOnce()) -> [Traffic; 4] {
    let targets = probe_arguments(&server_pods(8080));
    // Only standard output holds outcomes: kubectl logs to standard error.
    let clients = CLIENT_PODS.map(|pod| {
        let targets = targets.clone();
        thread::spawn(move || run!("kubectl exec {pod} -- traffic {targets}"))
    });
    for pod in CLIENT_PODS {
        within(20, || try_run!("kubectl exec {pod} -- test -e /tmp/started"));
    }
    action();
    for pod in CLIENT_PODS {
        // This fails if the traffic ended before the action did.
        run!("kubectl exec {pod} -- mv /tmp/started /tmp/stop");
    }
    clients.map(|client| {
        let output = client.join().unwrap();
        let (outcomes, resent) = output.rsplit_once("resent ").unwrap();
        Traffic {
            outcomes: outcomes.lines().map(String::from).collect(),
            resent_syns: resent.trim().parse().unwrap(),
        }
    })
}

#[test]
fn before_the_install_policies_do_nothing() {
    let _cluster = Cluster::with(Install::Absent);
    assert_no_table_and_all_open();
    await_eq(30, || wrong_verdicts(Expect::Open, server_cluster_ips), NO_ERRORS);
}

#[test]
fn before_the_install_the_traffic_of_the_rolling_update_passes() {
    let _cluster = Cluster::with(Install::Absent);
    for traffic in under_traffic(|| _ = run!("sleep 1")) {
        traffic.assert_all("open");
    }
}

#[test]
fn before_the_install_the_doctor_job_succeeds() {
    let _cluster = Cluster::with(Install::Absent);
    run!("kubectl apply -f manifests/doctor.yaml");
    let status = within(60, || {
        let status = get("/apis/batch/v1/namespaces/podfence/jobs/podfence-doctor")["status"].take();
        if status["succeeded"].is_null() && status["failed"].is_null() { Err(status) } else { Ok(status) }
    });
    let log = run!("kubectl -n podfence logs job/podfence-doctor");
    run!("kubectl delete -f manifests/doctor.yaml -l app.kubernetes.io/component=doctor");
    assert_eq!(status["succeeded"], 1, "{log}");
    assert_eq!(nodes_with_table(), [0; 0]);
}

#[test]
fn policies_are_enforced_as_soon_as_the_daemon_set_is_ready() {
    let mut cluster = Cluster::with(Install::Absent);
    assert_no_table_and_all_open();
    cluster.install(Install::Manifests);
    // Ready means enforcing, so there is no second try.
    assert_eq!(wrong_verdicts(Expect::Enforced, server_pods), NO_ERRORS);
}

#[test]
fn rolling_update_leaks_nothing_and_loses_nothing() {
    let _cluster = Cluster::with(Install::Manifests);
    let before = NODES.map(agent_pod);
    // As `just k3s-install` does. The tag is the archive's second, which changes with the code.
    let manifest = json(&run!("tar -xOf {} manifest.json", env::var("IMAGE_ARCHIVE").unwrap()));
    let image = text(&manifest[0]["RepoTags"][1]);
    let deploy = r#"kube() { kubectl "$@"; }; source manifests/deploy.sh; deploy "$0""#;
    let traffic = under_traffic(|| _ = output("bash -euo pipefail -c", &[deploy, image]).unwrap());
    for agent in NODES.map(agent_pod) {
        assert!(!before.contains(&agent), "{agent} was not replaced");
        let spec = &get(&format!("/api/v1/namespaces/podfence/pods/{agent}"))["spec"];
        assert_eq!(
            [&spec["initContainers"][0]["image"], &spec["containers"][0]["image"]].map(text),
            [image; 2]
        );
    }
    let (friends, strangers) = traffic.split_at(2);
    for (friend, stranger) in friends.iter().zip(strangers) {
        friend.assert_all("open");
        assert_eq!(friend.resent_syns, 0);
        stranger.assert_all("dropped");
        assert_ne!(stranger.resent_syns, 0, "the count misses SYNs that are sent again");
    }
    let [allowed, denied] = [friends, strangers].map(|it| it[0].outcomes.len() + it[1].outcomes.len());
    println!("{allowed} allowed connections, with no SYN sent twice; {denied} denied, of which none passed");
}

#[test]
fn uninstall_yaml_leaves_no_table_and_no_objects() {
    let mut cluster = Cluster::with(Install::Manifests);
    cluster.forget_install();
    assert_enforced();
    assert_eq!(count_lines(&installed_objects(), &["daemonset"]), 1);
    assert_eq!(count_lines(&podfence_files(), &["/etc/systemd/podfence/podfence"]), 2);
    run!("kubectl apply -f manifests/uninstall.yaml");
    await_rollout();
    assert_eq!(podfence_files(), "");
    assert_eq!(nodes_with_table(), [0; 0]);
    run!("kubectl delete -f manifests/uninstall.yaml --timeout 120s");
    assert_no_table_and_all_open();
    await_eq(60, installed_objects, "");
}
