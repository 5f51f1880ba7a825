//! Associations between real SCTP sockets.

use netns::Host;
use podfence_e2e::{BRIDGED, Bed, ROUTED};
use serde_json::{Value, json};
use socket2::Protocol;

use crate::{
    connection::{Connection, Path},
    support::*,
};

/// A pod on each node, labelled `pod: NAME`, whose SCTP port 81 is named `signal`.
fn pods(bed: &mut Bed, name: &str) -> [Host; 2] {
    [BRIDGED, ROUTED].map(|node| {
        let edit = |pod: fixtures::Pod| pod.labels(json!({"pod": name})).port("signal", "SCTP", 81);
        bed.pod_with(&format!("a/{name}{node}"), node, edit).0
    })
}

/// From each client to each server, so on one node and across nodes, in both families.
fn paths<'a>(clients: &'a [Host], servers: &'a [Host], port: u16) -> Vec<Path<'a>> {
    let pairs = clients.iter().flat_map(|client| servers.iter().map(move |server| (client, server)));
    pairs.flat_map(|(client, server)| Path::both(Protocol::SCTP, client, server, port)).collect()
}

fn sctp(port: impl Into<Value>) -> Value {
    json!({"protocol": "SCTP", "port": port.into()})
}

#[test]
fn an_association_carries_data_only_to_the_numbered_and_named_ports_that_a_policy_allows() {
    let mut bed = Bed::start();
    let [servers, clients] = ["server", "client"].map(|name| pods(&mut bed, name));
    let allowed = [80, 81].map(|port| paths(&clients, &servers, port)).concat();
    let denied = paths(&clients, &servers, 82);
    let ports = json!([sctp(80), sctp("signal"), {"protocol": "TCP", "port": 82}]);
    for policy in [
        ingress("a/server", json!([{"from": [named("client")], "ports": ports}])),
        egress("a/client", json!([{"to": [named("server")], "ports": ports}])),
    ] {
        bed.sync();
        denied.iter().for_each(|path| path.open().expect_data());
        bed.apply(std::slice::from_ref(&policy));
        allowed.iter().for_each(|path| path.open().expect_data());
        denied.iter().for_each(|path| path.expect_dropped());
        bed.delete(&policy);
    }
}

#[test]
fn a_policy_change_cuts_the_open_associations_that_it_denies_and_no_others() {
    let mut bed = Bed::start();
    let [servers, clients] = ["server", "client"].map(|name| pods(&mut bed, name));
    for (isolate, pod) in [(ingress as fn(&str, Value) -> Value, "a/server"), (egress, "a/client")] {
        let allowing = |ports: Value| isolate(pod, json!([{"ports": ports}]));
        bed.apply(&[allowing(json!([sctp(80), sctp("signal")]))]);
        let [kept, cut] =
            [80, 81].map(|port| Vec::from_iter(paths(&clients, &servers, port).into_iter().map(Path::open)));
        kept.iter().chain(&cut).for_each(Connection::expect_data);

        bed.apply(&[allowing(json!([sctp(80)]))]);
        cut.iter().for_each(Connection::await_cut);
        kept.iter().for_each(Connection::expect_data);
        bed.delete(&allowing(json!([])));
    }
}
