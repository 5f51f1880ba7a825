//! A domain rule with CoreDNS, kube-proxy and the resolvers of glibc and musl.

use std::net::TcpListener;

use podfence_e2e::{dns::allow_only, within};
use serde_json::json;

use crate::support::{
    Defer, await_eq,
    cluster::{Cluster, Install},
    command::in_parallel,
    dns::start_dns_and_crd,
    nodes::NODES,
    objects::{API, await_ready, pod},
};

/// Each has a pod of its own on each node, so that none finds an address that another has opened.
const LIBRARIES: [&str; 2] = ["glibc", "musl"];

fn clients() -> impl Iterator<Item = (&'static str, u8)> {
    LIBRARIES.into_iter().flat_map(|library| NODES.map(|node| (library, node)))
}

/// Each outcome that is seen, from all the clients and in both families.
fn outcomes(name: &str) -> Vec<String> {
    let mut outcomes =
        in_parallel(clients().flat_map(|client| [(client, 4), (client, 6)]), |((library, node), family)| {
            let said =
                try_run!("kubectl -n open exec {library}-{node} -- connect-{library} {family} {name} 80");
            said.unwrap_or_else(|failure| failure.to_string()).trim().to_owned()
        });
    outcomes.sort();
    outcomes.dedup();
    outcomes
}

#[test]
fn an_allowed_name_works_and_another_on_the_same_server_does_not() {
    let _cluster = Cluster::with(Install::Manifests);
    let _sites = TcpListener::bind("[::]:80").unwrap();
    let (_dns, policy) = (start_dns_and_crd(), allow_only("resolver", &["api.example.com"]));
    let _undo = Defer(|| _ = try_run!("kubectl -n open delete pods -l pod=resolver --wait=false"));
    for (library, node) in clients() {
        let mut client = pod("open", &format!("{library}-{node}"), node, "resolver", "sleep 600");
        client["metadata"]["labels"] = json!({"pod": "resolver"});
        client["spec"]["terminationGracePeriodSeconds"] = 0.into();
        client["spec"]["dnsPolicy"] = "None".into();
        client["spec"]["dnsConfig"] = json!({
            "nameservers": [if (node == 1) == (library == "musl") { "10.96.0.10" } else { "fd00:96::10" }],
            "searches": ["open.svc.cluster.local", "svc.cluster.local", "cluster.local"],
            "options": [{"name": "ndots", "value": "5"}],
        });
        API.create(&client);
    }
    await_ready("kube-system", "k8s-app=kube-dns", 1);
    await_ready("open", "pod=resolver", 4);
    await_eq(60, || outcomes("other.example.com"), ["open"]);

    within(30, || API.try_request("POST", &podfence_e2e::collection(&policy), &policy));
    await_eq(60, || outcomes("other.example.com"), ["dropped"]);
    assert_eq!(outcomes("api.example.com"), ["open"]);
    assert_eq!(outcomes("other.example.com"), ["dropped"]);

    assert!(run!("podfence flows --all-nodes").contains("-> other.example.com (172.30.0.202) TCP/80"));
    run!("podfence explain open/musl-1 api.example.com -p 80");
    assert_eq!(try_run!("podfence explain open/musl-1 other.example.com -p 80").unwrap_err().code, Some(1));
}
