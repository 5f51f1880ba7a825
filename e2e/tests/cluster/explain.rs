//! `explain` and `suggest` against real packets, where kube-proxy and the pod network change their addresses.

mod pods;
mod random;
mod worlds;

use std::{fs, net::SocketAddr};

use serde_json::{Value, json};

use self::pods::{explain, netns_of_sleeper, sleeper};
use crate::support::{
    Defer, await_eq,
    cluster::{CHART, Cluster},
    command::json,
    nodes::{CLIENT, host_addresses},
    objects::{API, await_ready, items, set_policies},
    probes::*,
    state_dir,
};

fn on_node(node: u8, port: u16) -> SocketAddr {
    SocketAddr::new(host_addresses(node)[0], port)
}

fn from_outside(target: SocketAddr) -> String {
    fetch(&format!("curl --interface {}", host_addresses(CLIENT)[0]), target)
}

fn enforce(policies: &Value) {
    items(policies).iter().for_each(|policy| API.create(policy));
    run!("podfence wait");
}

#[test]
fn drafts_let_masqueraded_connections_through() {
    let _cluster = Cluster::with(CHART);
    set_policies("default", &["deny-all"]);
    run!("podfence wait");
    let started = jiff::Timestamp::now().to_string();
    let outcomes = || probe("friend-1", &[on_node(2, HOST_PORT[1]), on_node(2, LOCAL_NODE_PORT[1])]);
    assert_eq!(outcomes(), ["dropped"; 2]);

    let (flows, file) = (run!("podfence flows --all-nodes -o json"), state_dir().join("flows.json"));
    let is_new =
        |line: &&str| json(line)["time"].as_str().unwrap() >= &*started && json(line)["protocol"] == "TCP";
    fs::write(&file, Vec::from_iter(flows.lines().filter(is_new)).join("\n")).unwrap();
    enforce(&json(&run!("podfence suggest {} -o json", file.display()))["items"]);
    assert_eq!(outcomes(), ["open"; 2]);
}

/// The pod gets the rules that klipper-lb makes.
#[test]
fn behind_service_lb_the_source_is_its_pod() {
    let _cluster = Cluster::with(CHART);
    let _undo = Defer(|| _ = try_run!("kubectl -n open delete pod svclb --wait=false"));
    let mut proxy = sleeper("open", "svclb", 1, 7100);
    proxy["metadata"]["labels"] = json!({
        "svccontroller.k3s.cattle.io/svcname": "server-2",
        "svccontroller.k3s.cattle.io/svcnamespace": "default",
    });
    proxy["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    API.create(&proxy);
    await_ready("open", "svccontroller.k3s.cattle.io/svcname", 1);
    let netns = netns_of_sleeper(7100);
    netns.sysctl("ipv4/ip_forward", "1").unwrap();
    for rule in
        ["PREROUTING -p tcp --dport 80 -j DNAT --to 10.96.1.2:80", "POSTROUTING -d 10.96.1.2 -j MASQUERADE"]
    {
        assert!(
            netns
                .command("iptables")
                .args(["-t", "nat", "-A"])
                .args(rule.split(' '))
                .status()
                .unwrap()
                .success()
        );
    }
    let target = on_node(1, 80);
    assert_eq!(from_outside(target), "dropped");

    let answer = explain(&host_addresses(CLIENT)[0].to_string(), target);
    assert_eq!(
        (&answer["verdict"], &answer["paths"][1]["source"]),
        (&json!("denied"), &json!("open/Pod/svclb"))
    );
    enforce(&answer["fix"]);
    await_eq(5, || from_outside(target), "open");
}
