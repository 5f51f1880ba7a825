//! `explain` against real packets, where kube-proxy and the pod network change their addresses.

use std::net::SocketAddr;

use serde_json::Value;

use crate::support::{
    await_eq,
    cluster::{Cluster, Install},
    command::{in_parallel, json},
    nodes::{CLIENT, host_addresses, in_netns, with_port},
    objects::{API, items, set_policies},
    probes::*,
};

const OUTSIDE: &str = "outside";

fn send(source: &str, target: SocketAddr) -> String {
    match source {
        OUTSIDE => fetch(
            &format!("curl --interface {}", host_addresses(CLIENT)[usize::from(target.is_ipv6())]),
            target,
        ),
        "node-1" => fetch(&format!("{} curl", in_netns(1)), target),
        pod => probe(pod, &[target]).remove(0),
    }
}

fn explain(source: &str, target: SocketAddr) -> Value {
    let client = host_addresses(CLIENT)[usize::from(target.is_ipv6())].to_string();
    let source = if source == OUTSIDE { &client } else { source };
    let answer =
        try_run!("podfence explain {source} {} -p {} -n default -o json", target.ip(), target.port());
    json(&answer.unwrap_or_else(|failure| failure.output))
}

#[test]
fn a_verdict_and_its_fix_hold_for_the_packet() {
    let _cluster = Cluster::with(Install::Manifests);
    run!("kubectl annotate nodes --all --overwrite flannel.alpha.coreos.com/backend-type=vxlan");
    let [to_first, to_second] = MASQUERADED_NODE_PORT;
    let on_nodes = [
        (1, to_first),
        (1, to_second),
        (2, to_first),
        (2, to_second),
        (2, LOCAL_NODE_PORT[1]),
        (2, HOST_PORT[1]),
    ];
    let on_nodes = on_nodes.map(|(node, port)| with_port(host_addresses(node), port));
    let mut cases = Vec::from_iter(
        ["friend-1", "node-1", OUTSIDE]
            .into_iter()
            .flat_map(|source| on_nodes.iter().map(move |targets| (source, targets.clone()))),
    );
    cases.push(("node-1", with_port(server_addresses(2), 8080)));

    set_policies("default", &["deny-all"]);
    run!("podfence wait");
    let answers = in_parallel(&cases, |(source, targets)| {
        in_parallel(targets, |target| (explain(source, *target), send(source, *target)))
    });
    let mut fixed = 0;
    for ((source, targets), answers) in cases.iter().zip(answers) {
        set_policies("default", &["deny-all"]);
        for (family, (answer, outcome)) in answers.iter().enumerate() {
            let expected = if answer["verdict"] == "allowed" { "open" } else { "dropped" };
            assert_eq!(outcome, expected, "{source} -> {}: {answer}", targets[family]);
            for (index, mut policy) in items(&answer["fix"]).iter().cloned().enumerate() {
                policy["metadata"]["name"] = format!("fix-{family}-{index}").into();
                API.create(&policy);
            }
            fixed += usize::from(outcome == "dropped");
        }
        run!("podfence wait");
        let outcomes = || {
            Vec::from_iter(
                targets.iter().map(|target| format!("{source} -> {target}: {}", send(source, *target))),
            )
        };
        await_eq(
            5,
            outcomes,
            Vec::from_iter(targets.iter().map(|target| format!("{source} -> {target}: open"))),
        );
    }
    // Only a node's own pod is open to it without a fix.
    assert_eq!(fixed, 2 * (cases.len() - 1));
}
