//! The commands that a user runs in an agent's pod.

use std::fs;

use crate::support::{
    await_eq,
    cluster::{Cluster, Install, agent_pod},
    command::{count_lines, json},
    nodes::NODES,
    objects::{items, text},
};

#[test]
fn status_shows_each_local_pod() {
    let _cluster = Cluster::with(Install::Manifests);
    for node in NODES {
        let command = format!("kubectl -n podfence exec {} -- podfence status", agent_pod(node));
        let table = run!("{command}");
        assert_ne!(count_lines(&table, &[&format!("server-{node}"), "servers-admit-friends"]), 0, "{table}");

        let pods = || {
            let status = json(&run!("{command} -o json"));
            assert_eq!(status["node"], format!("node-{node}"));
            assert_eq!(status["ready"], true);
            let mut pods = Vec::new();
            for pod in items(&status["pods"]) {
                let isolated =
                    ["ingress", "egress"].map(|direction| pod[direction]["isolated"].as_bool().unwrap());
                pods.push((text(&pod["name"]).to_owned(), items(&pod["addresses"]).len(), isolated));
            }
            pods.sort();
            pods
        };
        let expected = [
            ("friend", [false, true]),
            ("receiver", [false; 2]),
            ("server", [true, false]),
            ("stranger", [false; 2]),
        ];
        // An earlier test's pods may still be terminating.
        await_eq(30, pods, expected.map(|(name, isolated)| (format!("{name}-{node}"), 2, isolated)));
    }
}

#[test]
fn doctor_passes_and_its_bundle_has_the_table() {
    let _cluster = Cluster::with(Install::Manifests);
    for node in NODES {
        let bundle = run!("kubectl -n podfence exec {} -- podfence doctor --bundle", agent_pod(node));
        fs::write(format!("target/cluster/logs/bundle-{node}.log"), &bundle).unwrap();
        assert!(bundle.contains("table inet podfence"), "{bundle}");
    }
}
