//! podfence in kube-router's place.

use netns::{
    Outcome, POD_LINK, Probe,
    Service::{Ping, Tcp},
};
use podfence_e2e::{Agent, BRIDGED, Bed, podfence};
use serde_json::json;

use crate::support::*;

#[test]
fn kube_routers_arguments_work_with_no_subcommand_and_its_users_see_what_they_saw() {
    let mut bed = Bed::without_agents();
    let (node, outside) = (bed.node(BRIDGED), bed.outside.clone());
    let [server, client, free] = ["a/server", "a/client", "b/free"].map(|id| bed.pod(id, BRIDGED));
    let multicast = Probe {
        destination: fixtures::parse("224.0.0.1"),
        link: Some(POD_LINK),
        ..Probe::both(&free, &server, ECHO)[0].clone()
    };
    let mut allowed =
        probes(&[(&outside, &server, Ping), (&client, &node, Tcp(30_080)), (&free, &server, Tcp(81))]);
    allowed.push(multicast);
    let denied = probes(&[(&outside, &server, WEB), (&client, &outside, WEB)]);
    bed.enforce(
        &[deny_all("a"), ingress("a/server", json!([{"ports": [{"port": 81}]}]))],
        &[&allowed[..], &denied].concat(),
        &[],
    );

    // Its own address is wrong, so that --master is seen to count.
    let kubeconfig = bed.folder.path().join("kube-router");
    std::fs::write(&kubeconfig, bed.control.kubeconfig("podfence").replace(":6443", ":1")).unwrap();
    let args = "--run-router=false --run-firewall=true --run-service-proxy=false --enable-cni=false --enable-ipv6=false --enable-ipv4
        --hostname-override=bridged --master https://192.168.99.1:6443 --iptables-sync-period=5m0s --cache-sync-timeout 1m
        --service-cluster-ip-range=10.96.0.0/12,fd00:96::/112 --service-cluster-ip-range=10.43.0.0/16 --service-external-ip-range=
        --service-node-port-range 30000-32767 --health-addr= --metrics-addr=127.0.0.1 --metrics-port=8080 --metrics-path=/stats
        -v=1 --v 0 --kube-router-metrics --kubeconfig";
    let agent = Agent::spawn(
        &node.netns,
        node.netns.command(podfence()).env_clear().args(args.split_whitespace()).arg(kubeconfig),
    );
    agent.await_ready();
    bed.expect(&allowed, &[]);
    bed.expect_each(&denied, |_| Outcome::Refused, "");

    agent.process.await_log("starting");
    let log = agent.process.log();
    assert_eq!(
        ["--enable-cni has no effect", "--enable-ipv6 has", "--netpol"].map(|text| log.matches(text).count()),
        [1, 1, 0],
        "{log}"
    );
    let metrics = agent.get(8080, "/stats").unwrap().1;
    for series in [
        "iptables_sync_time_count 1",
        "policy_chains_sync_time_count 1",
        "policy_chains 3",
        "policy_ipsets 0",
    ] {
        assert!(metrics.contains(&format!("\nkube_router_controller_{series}\n")), "{series} in {metrics}");
    }
    assert!(node.netns.enter(|| std::net::TcpStream::connect((node.addresses[0], 8080))).is_err());

    assert!(agent.run(&["--cleanup-config"]).unwrap_err().contains("an agent is running"));
    agent.process.signal(nix::sys::signal::Signal::SIGTERM);
    agent.run(&["cleanup", "--wait"]).unwrap();
    assert_eq!(bed.machines[BRIDGED].table(), None);
}
