//! `wait` on one node, and Events. The cluster tests reach all nodes through real kubelets.

use netns::Service::Udp;
use nix::sys::signal::Signal;
use podfence_e2e::{BRIDGED, Bed, ROUTED, eventually};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn after_wait_no_probe_sees_the_old_policy_even_from_an_agent_that_was_behind() {
    let mut bed = Bed::start();
    let (pod, outside) = (bed.pod("a/pod", ROUTED), bed.outside.clone());
    let at = |port| probes(&[(&outside, &pod, Udp(port))]);
    bed.enforce(&[ingress("a/pod", json!([udp(80)]))], &at(80), &at(81));
    // The ballast makes each change take longer than the start of a command.
    let ballast =
        Vec::from_iter((0..3_000).map(|index| json!({"protocol": "UDP", "port": 1000 + 2 * index})));
    for port in 81..87 {
        bed.agent(ROUTED).process.signal(Signal::SIGSTOP);
        let rules = if port % 2 == 0 { json!([udp(port)]) } else { json!([udp(port), {"ports": ballast}]) };
        bed.control.api.apply(&ingress("a/pod", rules));
        bed.agent(ROUTED).process.signal(Signal::SIGCONT);
        bed.agent(ROUTED).run(&["wait", "--this-node"]).unwrap();
        bed.expect(&at(port), &at(port - 1));
    }
    bed.control.api.set_crd(None);
    bed.agent(ROUTED).process.await_log("the cluster has no ClusterNetworkPolicy CRD");
    bed.agent(ROUTED).run(&["wait", "--this-node"]).unwrap();
}

#[test]
fn wait_fails_and_says_why_while_the_policies_cannot_be_read() {
    let mut bed = Bed::without_agents();
    bed.user = "changing";
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).run(&["wait", "--this-node"]).unwrap();
    bed.control.permit("networkpolicies", false);
    let refusal = bed.agent(ROUTED).run(&["wait", "--this-node", "--timeout=1s"]);
    bed.control.permit("networkpolicies", true);
    assert!(refusal.as_ref().unwrap_err().contains("cannot read NetworkPolicy"), "{refusal:?}");
    bed.agent(ROUTED).run(&["wait", "--this-node"]).unwrap();
}

#[test]
fn a_policy_that_fails_closed_gets_one_event_from_two_nodes_and_their_restarts() {
    let mut bed = Bed::without_agents();
    (bed.user, bed.extra_flags) = ("admin", vec!["--events".into()]);
    let by_domain = |name| {
        let rule = json!({"action": "Deny", "to": [{"domainNames": ["example.org"]}]});
        tiered("Admin", name, "pod", &[rule])
    };
    let events = |bed: &Bed, name: &str| {
        let path = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name}");
        bed.control.api.request("GET", &path, &Value::Null)["items"].as_array().unwrap().clone()
    };
    // An agent reports in order of name, so the later event shows that it has passed the first.
    let failure = "cannot create an Event";
    for (node, later) in
        [BRIDGED, ROUTED, BRIDGED, ROUTED].into_iter().zip(["events-b", "events-c", "events-d", "events-e"])
    {
        bed.apply(&[by_domain("events-a"), by_domain(later), tiered("Admin", "events-0", "pod", &[])]);
        bed.start_agent(node);
        eventually(|| events(&bed, later).pop().ok_or("no event"));
        assert!(!bed.machines[node].agent.take().unwrap().process.log().contains(failure));
    }
    let [event] = &events(&bed, "events-a")[..] else { panic!("not one event") };
    let policy =
        bed.control.api.request("GET", &podfence_e2e::Api::path(&by_domain("events-a")), &Value::Null);
    assert_eq!(
        (&event["involvedObject"]["uid"], &event["reason"]),
        (&policy["metadata"]["uid"], &json!("NotEnforcedAsWritten"))
    );
    assert!(
        event["message"].as_str().unwrap().contains("spec.egress[0].to[0].domainNames")
            && events(&bed, "events-0").is_empty()
    );

    // The control: an agent that may create none logs that.
    bed.user = "podfence";
    bed.start_agent(ROUTED);
    bed.agent(ROUTED).process.await_log(failure);
}
