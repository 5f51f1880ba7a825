//! podfence beside kube-proxy and the portmap plugin.

use std::{fs::File, process::Command};

use fixtures::parse;
use nix::sys::signal::{Signal, kill};

use crate::support::{
    await_eq,
    cluster::{Cluster, Install},
    command::{arguments_of, json, processes},
    nodes::{CLIENT, NODES, OTHER_CLIENT, in_netns, with_port},
    objects::{get, items, set_policies, text},
    probes::*,
};

#[test]
fn cluster_ips_give_the_verdicts_of_pod_addresses() {
    let _cluster = Cluster::with(Install::Manifests);
    let modes =
        NODES.map(|node| run!("{} curl -fsS --max-time 5 http://127.0.0.1:10249/proxyMode", in_netns(node)));
    assert_eq!(modes, ["iptables", "nftables"]);
    set_policies("default", &[]);
    await_eq(30, || wrong_verdicts(Expect::Open, server_cluster_ips), NO_ERRORS);
    set_policies("default", &["friends"]);
    run!("podfence wait");
    assert_eq!(wrong_verdicts(Expect::Enforced, server_pods), NO_ERRORS);
    assert_eq!(wrong_verdicts(Expect::Enforced, server_cluster_ips), NO_ERRORS);
}

#[test]
fn nft_lists_the_ruleset_and_kube_proxy_syncs_beside_the_table() {
    let _cluster = Cluster::with(Install::Manifests);
    for node in NODES {
        assert!(run!("{} nft list ruleset", in_netns(node)).contains("servers-admit-friends"));
        let ruleset = json(&run!("{} nft --json list ruleset", in_netns(node)));
        assert!(items(&ruleset["nftables"]).iter().any(|item| item["table"]["name"] == "podfence"));
    }

    // A kube-proxy that starts with the table there must write a Service that the old one never saw.
    let proxies =
        || processes(|line| line.starts_with("kube-proxy ") && line.contains("--proxy-mode nftables"));
    let [proxy] = proxies()[..] else { panic!("node-2 has no single kube-proxy") };
    let arguments = arguments_of(proxy);
    kill(proxy, Signal::SIGTERM).unwrap();
    await_eq(30, proxies, []);
    run!("kubectl expose pod server-1 --name late --port 80 --target-port 8080");
    // The new one outlives the test, and ends with the cluster.
    let log = || File::options().append(true).open("target/cluster/logs/kube-proxy-2.log").unwrap();
    let mut restart = Command::new("setsid");
    restart.arg("--fork").args(in_netns(2).split(' ')).args(arguments).stdout(log()).stderr(log());
    assert!(restart.status().unwrap().success());

    let service = get("/api/v1/namespaces/default/services/late");
    let target = with_port([parse(text(&service["spec"]["clusterIP"]))], 80);
    await_eq(30, || probe("friend-2", &target), ["open"]);
    assert_eq!(probe("stranger-2", &target), ["dropped"]);
}

#[test]
fn deny_all_blocks_node_ports_and_host_ports() {
    let _cluster = Cluster::with(Install::Manifests);
    let ports = [MASQUERADED_NODE_PORT, LOCAL_NODE_PORT, HOST_PORT];
    set_policies("default", &[]);
    await_eq(20, || wrong_from_outside(CLIENT, &ports, "open"), NO_ERRORS);
    set_policies("default", &["deny-all"]);
    await_eq(20, || wrong_from_outside(CLIENT, &ports, "dropped"), NO_ERRORS);
}

#[test]
fn an_ip_block_sees_the_client_of_a_local_service() {
    let _cluster = Cluster::with(Install::Manifests);
    let ports = [LOCAL_NODE_PORT];
    set_policies("default", &[]);
    await_eq(20, || wrong_from_outside(OTHER_CLIENT, &ports, "open"), NO_ERRORS);
    set_policies("default", &["deny-all", "one-client"]);
    await_eq(20, || wrong_from_outside(OTHER_CLIENT, &ports, "dropped"), NO_ERRORS);
    await_eq(20, || wrong_from_outside(CLIENT, &ports, "open"), NO_ERRORS);
    assert_eq!(wrong_from_outside(OTHER_CLIENT, &ports, "dropped"), NO_ERRORS);
}
