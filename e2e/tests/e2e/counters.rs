//! The kernel's counts are exact, and outlast chains and pods.

use compiler::Settings;
use netns::Service::{Tcp, Udp};
use podfence_e2e::{BRIDGED, Bed, ROUTED, eventually, nft};
use serde_json::json;

use crate::support::*;

#[test]
fn a_flood_is_counted_exactly_in_bounded_memory_and_hides_no_other_pod() {
    let mut bed = Bed::start();
    let [noisy, quiet, victim] = ["a/noisy", "a/quiet", "b/victim"].map(|id| bed.pod(id, ROUTED));
    bed.enforce(&[deny_all("b")], &[], &probes(&[(&noisy, &victim, ECHO), (&quiet, &victim, ECHO)]));
    let (agent, denied) = (bed.agent(ROUTED), packets("denied", "b", "ingress"));
    let (counted, resident) = (agent.metric(&denied), agent.metric("process_resident_memory_bytes"));

    // Every port is a flow of its own. The other pod's packet comes in the thick of it.
    let socket = noisy.netns.enter(|| std::net::UdpSocket::bind((noisy.addresses[0], 0))).unwrap();
    for number in 0..100_000_u32 {
        socket.send_to(&[0], (victim.addresses[0], 1000 + (number % 50_000) as u16)).unwrap();
        if number == 70_000 {
            send(&quiet, &victim, 0, 7, 1);
        }
    }
    assert_eq!(agent.metric(&denied) - counted, 100_001.0);
    agent.await_flow(&json!({"source": {"pod": "quiet"}, "port": 7, "count": 1}));
    let logged = eventually(|| {
        let logged: f64 = agent.flows(&[]).iter().map(|flow| flow["count"].as_f64().unwrap()).sum();
        let all = logged + agent.metric("podfence_flow_packets_suppressed_total");
        (all == agent.metric(&denied)).then_some(logged).ok_or(format!("{all} are logged or suppressed"))
    });
    let grown = agent.metric("process_resident_memory_bytes") - resident;
    println!("{logged} packets were logged, and the agent grew by {grown} bytes");
    assert!(logged < 2_000.0 && grown < 8e6, "{logged} logged, {grown} bytes");
}

#[test]
fn counts_survive_a_rewrite_a_pods_end_and_a_repair_and_follow_an_address_to_its_new_namespace() {
    let mut bed = Bed::start();
    let ((pod, object), outside) = (bed.pod_with("a/pod", BRIDGED, |pod| pod), bed.outside.clone());
    bed.enforce(
        &[deny_all("a"), deny_all("b")],
        &[],
        &probes(&[(&outside, &pod, ECHO), (&pod, &outside, ECHO)]),
    );
    let count =
        |bed: &Bed, namespace, direction| bed.agent(BRIDGED).metric(&packets("denied", namespace, direction));
    assert_eq!([count(&bed, "a", "ingress"), count(&bed, "a", "egress")], [2.0, 2.0]);

    send(&outside, &pod, 0, 81, 10);
    bed.apply(&[ingress("a/pod", json!([udp(99)]))]);
    send(&outside, &pod, 1, 81, 20);
    bed.delete(&object.0);
    send(&outside, &pod, 0, 81, 3);
    bed.apply(&[fixtures::Pod::new("b/pod", BRIDGED, 2).0]);
    send(&outside, &pod, 0, 81, 40);
    assert_eq!(["a", "", "b"].map(|namespace| count(&bed, namespace, "ingress")), [32.0, 3.0, 40.0]);

    nft(&bed.node(BRIDGED).netns, &["flush ruleset"], "");
    bed.agent(BRIDGED).await_metric("podfence_repairs_total", 2.0);
    send(&outside, &pod, 0, 81, 50);
    assert_eq!(count(&bed, "b", "ingress"), 90.0);
}

#[test]
fn behind_its_flag_each_rule_counts_its_connections_through_rewrites_and_restarts() {
    let mut bed = Bed::start();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    let rules = [json!({"ports": [{"port": 80}]}), udp(81), udp(82)];
    let paths = probes(&[(&outside, &pod, Tcp(80)), (&outside, &pod, Udp(81))]);
    bed.enforce(&[ingress("a/pod", json!(rules))], &paths, &probes(&[(&outside, &pod, Udp(83))]));
    assert!(!bed.agent(ROUTED).metrics().contains("podfence_rule_connections_total"));

    let counts = |bed: &Bed| {
        let labels =
            |rule| format!(r#"direction="ingress",policy="pod-ingress",policy_namespace="a",rule="{rule}""#);
        [0, 1, 2].map(|rule| {
            bed.agent(ROUTED).metric(&format!("podfence_rule_connections_total{{{}}}", labels(rule)))
        })
    };
    bed.restart_with(Settings { count_rules: true, ..Settings::default() });
    bed.expect(&paths, &[]);
    assert_eq!(counts(&bed), [2.0, 2.0, 0.0]);
    bed.apply(&[ingress("a/pod", json!([rules[0], rules[1], udp(84)])), deny_all("a")]);
    bed.expect(&paths[..2], &[]);
    bed.restart_with(bed.settings.clone());
    assert_eq!(counts(&bed), [4.0, 2.0, 0.0]);
    bed.delete(&ingress("a/pod", json!([])));
    eventually(|| {
        (!bed.agent(ROUTED).metrics().contains("pod-ingress")).then_some(()).ok_or("its series stay")
    });
}
