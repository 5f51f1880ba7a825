//! The Node: its addresses, its taints and its labels.

use compiler::Settings;
use fixtures::{Pod, parse};
use netns::Service::Tcp;
use podfence_e2e::{Agent, Api, BRIDGED, Bed, Machine, ROUTED, eventually};
use policy::{AddressSet, Block};
use serde_json::{Value, json};

use crate::support::*;

fn patch_node(bed: &Bed, part: &str, patch: Value) {
    bed.control.api.request("PATCH", &(Api::path(&fixtures::node(ROUTED)) + part), &patch);
}

#[test]
fn a_nodes_address_can_change_or_lack_a_family_without_a_restart() {
    let mut bed = Bed::without_agents();
    let uninitialized = json!({"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"});
    patch_node(&bed, "", json!({"spec": {"taints": [uninitialized]}}));
    patch_node(&bed, "/status", json!({"status": {"addresses": null}}));
    bed.restart_with(Settings { open_node_ports: Some(30_000..=32_767), ..Settings::default() });
    let (pod, node) = (bed.pod("a/pod", ROUTED), bed.node(ROUTED));
    let moved = add_alias(&node, Machine::UPLINK, ["192.168.50.77", "fd00:50::77"]);
    let [old, new] = [&node, &moved].map(|to| probes(&[(&pod, to, Tcp(30_080))]));
    let all = [&old[..], &new].concat();
    bed.enforce(&[deny_all("a")], &[], &all);

    let mut expect_after = |part, patch, open: &[usize]| {
        patch_node(&bed, part, patch);
        bed.sync();
        let [allowed, denied] = [true, false].map(|side| {
            (0..4).filter(|at| open.contains(at) == side).map(|at| all[at].clone()).collect::<Vec<_>>()
        });
        bed.expect(&allowed, &denied);
    };
    let only = |address: &str| json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}});
    let provided =
        |text: &str| json!({"metadata": {"annotations": {"alpha.kubernetes.io/provided-node-ip": text}}});
    expect_after("/status", json!({"status": fixtures::node(ROUTED)["status"]}), &[0, 1]);
    expect_after("/status", only("192.168.50.77"), &[2]);
    expect_after("", provided("192.168.50.12,fd00:50::77"), &[0, 3]);
    expect_after("", provided("192.168.50.12, fd00:50::77"), &[2]);
    bed.agent(ROUTED).process.await_log("annotation is ignored");

    bed.extra_flags = vec!["--node-ip= fd00:50::c ".into()];
    bed.restart_with(Settings { node_addresses: vec![node.addresses[1]], ..bed.settings.clone() });
    bed.expect(&old[1..], &[&old[..1], &new].concat());
}

#[test]
fn trusted_sources_reach_isolated_pods_apart_from_what_is_carved_out() {
    let mut bed = Bed::start();
    let (pod, balancer, carved_out) = (bed.pod("a/pod", BRIDGED), bed.outside.clone(), bed.node(ROUTED));
    let trusted = probes(&[(&balancer, &pod, WEB)]);
    let others = probes(&[(&carved_out, &pod, WEB), (&pod, &balancer, WEB)]);
    bed.enforce(&[deny_all("a")], &[], &[&trusted[..], &others].concat());

    bed.extra_flags =
        vec!["--trusted-cidrs=192.168.50.0/24, fd00:50::/64 !192.168.50.12/32,!fd00:50::c/128".into()];
    let blocks = [("192.168.50.0/24", "192.168.50.12/32"), ("fd00:50::/64", "fd00:50::c/128")];
    let trusted_sources =
        AddressSet::union(&blocks.map(|(cidr, hole)| Block { cidr: parse(cidr), except: vec![parse(hole)] }));
    bed.restart_with(Settings { trusted_sources, ..Settings::default() });
    bed.sync();
    bed.expect(&trusted, &others);
}

#[test]
fn the_start_up_taint_goes_only_once_the_node_enforces_and_no_needless_patch_is_sent() {
    let mut bed = Bed::start();
    let other = json!({"key": "other", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"});
    let tainted = json!({"spec": {"taints": [{"key": "podfence/starting", "effect": "NoSchedule"}, other]}});
    patch_node(&bed, "", tainted.clone());
    let netns = bed.node(ROUTED).netns;
    let start = |bed: &Bed, user: &str| {
        let kubeconfig = format!("--kubeconfig={}", bed.kubeconfig(user).display());
        Agent::start(
            &netns,
            [
                &kubeconfig,
                "--node-name=routed",
                "--label-node",
                "--taints-when-ready=podfence/starting-,fenced=yes:PreferNoSchedule",
            ],
        )
    };
    let read = |bed: &Bed| bed.control.api.request("GET", &Api::path(&fixtures::node(ROUTED)), &Value::Null);
    let await_node = |bed: &Bed, ready: &str, taints: &Value| {
        eventually(|| match read(bed) {
            node if node["metadata"]["labels"]["podfence/ready"] == ready
                && node["spec"]["taints"] == *taints =>
            {
                Ok(node)
            }
            node => Err(node),
        })
    };

    // The bed's agent holds the lock, so this one cannot enforce yet.
    let agent = start(&bed, "admin");
    await_node(&bed, "false", &tainted["spec"]["taints"]);
    bed.machines[ROUTED].agent = None;
    let ready = json!([other, {"key": "fenced", "value": "yes", "effect": "PreferNoSchedule"}]);
    let node = await_node(&bed, "true", &ready);
    assert_eq!(node["metadata"]["labels"]["podfence/version"], env!("CARGO_PKG_VERSION"));

    // Its user may not patch, so any patch would fail.
    drop(agent);
    start(&bed, "podfence").process.await_log("the Node needs no patch");

    patch_node(&bed, "", tainted.clone());
    let denied = start(&bed, "podfence");
    denied.process.await_log("cannot patch the Node");
    denied.await_ready();
}

#[test]
fn a_node_that_registers_anew_loses_its_start_up_taint_again() {
    let mut bed = Bed::without_agents();
    let kubeconfig = format!("--kubeconfig={}", bed.kubeconfig("admin").display());
    let agent = Agent::start(
        &bed.node(ROUTED).netns,
        [&kubeconfig, "--node-name=routed", "--taints-when-ready=starting-"],
    );
    agent.process.await_log("the Node needs no patch");
    let mut node = fixtures::node(ROUTED);
    bed.control.api.delete(&node);
    node["spec"]["taints"] = json!([{"key": "starting", "effect": "NoSchedule"}]);
    bed.control.api.apply(&node);
    agent.process.await_log("patched the Node");
    let taints =
        bed.control.api.request("GET", &Api::path(&node), &Value::Null)["spec"]["taints"].to_string();
    assert!(!taints.contains("starting"), "{taints}");
}

#[test]
fn status_shows_each_local_pod_with_the_policies_that_isolate_it() {
    let mut bed = Bed::start();
    let _pods = [bed.pod("a/db", ROUTED), bed.pod("b/free", ROUTED)];
    bed.apply(&[Pod::new("a/remote", BRIDGED, 2).0, deny_all("a"), ingress("a/db", json!([{}]))]);
    let agent = bed.agent(ROUTED);
    let status = agent.status();
    let evaluated = |policies: &[&str]| json!({"isolated": !policies.is_empty(), "policies": policies, "adminPolicies": [], "baselinePolicies": []});
    let open = evaluated(&[]);
    let db = json!({
        "namespace": "a", "name": "db", "addresses": ["10.244.2.2", "fd00:244:2::2"],
        "ingress": evaluated(&["a/db-ingress", "a/deny-all"]),
        "egress": evaluated(&["a/deny-all"]),
    });
    let free = json!({"namespace": "b", "name": "free", "addresses": ["10.244.2.3", "fd00:244:2::3"], "ingress": open, "egress": open});
    let expected = json!({
        "version": env!("CARGO_PKG_VERSION"), "node": "routed", "ready": true, "awaiting": [], "faultyPolicies": [],
        "nodeAddresses": ["192.168.50.12", "fd00:50::c"], "pods": [db, free],
        "closedRanges": ["10.244.2.0/24", "fd00:244:2::/64"], "warnings": [status["warnings"][0]],
        "mode": "enforcing", "pausedUntil": null, "auditedPolicies": [],
    });
    assert_eq!(status, expected);
    assert!(status["warnings"][0].as_str().unwrap().starts_with("a/db and 1 more: no CNI result"));
    assert!(
        agent
            .run(&["status"])
            .unwrap()
            .contains("a/db    10.244.2.2,fd00:244:2::2  a/db-ingress,a/deny-all  a/deny-all\n")
    );

    let socket = std::fs::read_dir(&agent.run_dir).unwrap().next().unwrap().unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&socket.metadata().unwrap()) & 0o777, 0o600);
    agent.process.signal(nix::sys::signal::Signal::SIGTERM);
    eventually(|| (!socket.path().exists()).then_some(()).ok_or("the socket is still there"));
    assert!(agent.run(&["status"]).unwrap_err().contains("no agent answers"));
}
