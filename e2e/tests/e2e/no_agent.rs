//! While the agent is away, or cannot reach the API server, what it has not seen stays closed.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use compiler::Settings;
use fixtures::Pod;
use netns::{BRIDGE, Host, Node, Outcome, POD_LINK, Probe, Service::Udp};
use podfence_e2e::{BRIDGED, Bed, ControlPlane, GRACE, ROUTED, Relay, Traffic, frames::mac, ip, nft};
use serde_json::json;

use crate::support::*;

/// Does what time would do, by emptying each set in which something is due to expire.
fn let_time_pass(node: &Host) {
    for table in nft(&node.netns, &["list tables"], "").lines() {
        let listing = nft(&node.netns, &["list", table], "");
        let timed = listing
            .split("\tset ")
            .skip(1)
            .filter(|set| set.split("\n\t}").next().unwrap().contains("expires"));
        for set in timed.map(|set| set.split(' ').next().unwrap()) {
            load(node, &format!("flush set {} {set}", table.strip_prefix("table ").unwrap()));
        }
    }
}

/// Replaces a pod with one that has the same addresses, MAC address and name of its veth.
fn re_create(bed: &mut Bed, node: usize, old: &Host, number: u8) -> Host {
    let old_mac = mac(old, POD_LINK).map(|byte| format!("{byte:02x}")).join(":");
    bed.tear_down(node, old);
    let new = bed.wire(node, number);
    ip(&new.netns, &format!("link set {POD_LINK} address {old_mac}"));
    new
}

fn both_ways<'a>(pod: &'a Host, others: &[&'a Host]) -> Vec<Probe<'a>> {
    others.iter().flat_map(|other| probes(&[(pod, other, ECHO), (other, pod, ECHO)])).collect()
}

fn start_without_api(bed: &mut Bed, node: usize) {
    bed.extra_flags = vec![format!("--api-server=https://{}:1", ControlPlane::SERVER.ip())];
    bed.start_agent(node);
    bed.extra_flags.clear();
    bed.agent(node).process.await_log("cannot read");
    // The loop has turned once it has answered.
    podfence_e2e::eventually(|| bed.agent(node).run(&["resume"]));
}

#[test]
fn a_pod_that_starts_while_the_agent_is_away_stays_closed_from_any_source_until_an_agent_knows_it() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::without_agents();
        let (known, outside, own) = (bed.pod("b/known", node), bed.outside.clone(), bed.node(node));
        start_enforcing(&mut bed, &[deny_all("a"), egress("a/new", json!([{"ports": [{"port": 80}]}]))]);
        bed.machines[node].agent = None;
        let new = bed.pod("a/new", node);
        let forger = forging(&new, bed.machines[1 - node].node.addresses(9));
        let mut closed = [both_ways(&new, &[&known, &outside]), probes(&[(&forger, &known, ECHO)])].concat();
        closed.push(from_link_local(
            &new,
            &own,
            link_local(&own, &if node == BRIDGED { BRIDGE.into() } else { Node::veth(3) }),
        ));
        let web = probes(&[(&new, &outside, WEB)]);
        let_time_pass(&own);
        bed.expect(&both_ways(&known, &[&outside]), &[&closed[..], &web].concat());

        bed.restart_with(Settings::default());
        bed.expect(&web, &closed);
        bed.machines[node].agent = None;
        load(&own, "flush ruleset");
        let outcomes = bed.prober.run(&closed, |_| false, GRACE).unwrap();
        assert!(!outcomes.contains(&Outcome::Silent), "the control: {outcomes:?}");
    }
}

#[test]
fn a_pod_that_gets_a_deleted_pods_address_inherits_nothing_with_no_agent_or_no_api_server() {
    for (node, restarts) in [(BRIDGED, false), (ROUTED, false), (BRIDGED, true), (ROUTED, true)] {
        let mut bed = Bed::without_agents();
        let (old, pod) = bed.pod_with("b/old", node, |pod| pod);
        let (neighbour, outside) = (bed.pod("b/neighbour", node), bed.outside.clone());
        start_enforcing(&mut bed, &[deny_all("a"), egress("a/new", json!([{"ports": [{"port": 80}]}]))]);
        bed.expect(&both_ways(&old, &[&neighbour, &outside]), &[]);
        // An answered flow, whose conntrack entry outlasts the pod.
        let sockets = [&old, &outside]
            .map(|end| end.netns.enter(|| std::net::UdpSocket::bind((end.addresses[0], 70))).unwrap());
        for (socket, to) in sockets.iter().zip([&outside, &old]) {
            socket.send_to(&[0], (to.addresses[0], 70)).unwrap();
        }
        drop(sockets);
        bed.machines[node].agent = None;
        if restarts {
            start_without_api(&mut bed, node);
        }

        let new = re_create(&mut bed, node, &old, 2);
        bed.control.api.delete(&pod.0);
        bed.control.api.apply(&Pod::new("a/new", node, 2).0);
        let (closed, web) = (both_ways(&new, &[&neighbour, &outside]), probes(&[(&new, &outside, WEB)]));
        bed.expect(&both_ways(&neighbour, &[&outside]), &[&closed[..], &web].concat());

        // On a bridge, the last of these wait in the node for the new pod's answer to ARP.
        bed.node(node).netns.forget_neighbours().unwrap();
        let paths = [(&new, &outside, 70), (&neighbour, &new, 81)];
        let (old_flow, waiting) = (
            Traffic::start_from(70, &[], &paths, STEADY),
            Traffic::start(&[], &[(&outside, &new, 82)], STEADY),
        );
        bed.restart_with(Settings::default());
        bed.await_verdicts(&web, &closed);
        old_flow.expect_clean("the old pod's flow");
        waiting.expect_clean("what was sent to the old pod");
    }
}

#[test]
fn without_cni_results_a_stale_status_gives_its_address_to_no_later_pod() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::without_agents();
        let (old, pod) = bed.pod_with("b/old", node, |pod| pod);
        let outside = bed.outside.clone();
        start_enforcing(&mut bed, &[deny_all("a")]);
        bed.expect(&both_ways(&old, &[&outside]), &[]);
        let new = re_create(&mut bed, node, &old, 2);
        // The agent has seen the new link once it has seen a later pod.
        let later = bed.pod("b/later", node);
        bed.await_verdicts(&both_ways(&later, &[&outside]), &[]);
        bed.expect(&[], &both_ways(&new, &[&outside]));

        bed.control.api.delete(&pod.0);
        bed.control.api.apply(&Pod::new("b/new", node, 2).0);
        bed.await_verdicts(&both_ways(&new, &[&outside]), &[]);
    }
}

#[test]
fn an_agent_that_has_no_api_server_repairs_the_tables_that_it_found() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::without_agents();
        let [server, friend, thief] = ["a/server", "a/friend", "a/thief"].map(|id| bed.pod(id, node));
        let (own, as_friend) = (bed.node(node), forging(&thief, friend.addresses));
        let allowed = probes(&[(&friend, &server, ECHO), (&own, &server, WEB)]);
        let denied = probes(&[(&thief, &server, ECHO), (&as_friend, &server, Udp(81))]);
        bed.expect(&[&allowed[..], &denied[..2]].concat(), &[]);
        start_enforcing(&mut bed, &[ingress("a/server", json!([{"from": [named("friend")]}]))]);
        start_without_api(&mut bed, node);
        for edit in ["flush ruleset", "insert rule inet podfence deny_ingress accept", "flush ruleset"] {
            load(&own, edit);
            bed.await_verdicts(&allowed, &denied);
        }
        bed.agent(node).await_at_least("podfence_repairs_total", 3.0);
        bed.agent(node).await_unready("list");
        bed.restart_with(Settings::default());
        assert_eq!(bed.agent(node).metric("podfence_commits_total"), 0.0);
    }
}

#[test]
fn a_pod_that_starts_during_an_outage_is_closed_though_its_namespace_had_no_policy() {
    let mut bed = Bed::without_agents();
    let relay = Relay::start(&bed.control);
    bed.extra_flags = vec![relay.flag()];
    let (old, outside) = (bed.sandbox(ROUTED), bed.outside.clone());
    // The control: a sandbox with no Pod that is older than the outage is open in such a namespace.
    bed.write_cni_result(ROUTED, &old, &Pod::new("b/old", ROUTED, 2).0, "1");
    let file = fs::File::open(bed.cni_result_path(ROUTED, &old)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(600)).unwrap();
    start_enforcing(&mut bed, &[deny_all("a"), fixtures::namespace("b", json!({}))]);

    relay.allow(0);
    let (new, pod) = bed.pod_with("b/new", ROUTED, |pod| pod);
    bed.control.api.apply(&egress("b/new", json!([{"ports": [{"port": 80}]}])));
    bed.write_cni_result(ROUTED, &new, &pod.0, &bed.uid(&pod.0));
    bed.agent(ROUTED).await_metric("podfence_unknown_sandboxes", 2.0);
    let (web, echo) = (probes(&[(&new, &outside, WEB)]), probes(&[(&new, &outside, ECHO)]));
    bed.expect(&both_ways(&old, &[&outside]), &[&web[..], &echo].concat());
    relay.restore();
    bed.await_verdicts(&web, &echo);
}

#[test]
fn a_bridge_that_is_made_anew_while_the_agent_is_away_has_its_pods_closed() {
    let mut bed = Bed::without_agents();
    let (first, second) = (bed.sandbox(BRIDGED), bed.sandbox(BRIDGED));
    let (node, outside, gateways) =
        (bed.node(BRIDGED), bed.outside.clone(), bed.machines[BRIDGED].node.addresses(1));
    start_enforcing(&mut bed, &[deny_all("a")]);
    // As after a boot, an agent writes its tables before there is a bridge.
    node.netns.delete_link(BRIDGE).unwrap();
    bed.restart_with(Settings::default());
    bed.machines[BRIDGED].agent = None;
    node.netns.add_bridge(BRIDGE).unwrap();
    for (gateway, length) in gateways.into_iter().zip([24, 64]) {
        ip(&node.netns, &format!("address add {gateway}/{length} dev {BRIDGE}"));
    }
    [2, 3].into_iter().for_each(|number| node.netns.attach(&Node::veth(number), BRIDGE, true).unwrap());
    bed.await_verdicts(&probes(&[(&node, &first, ECHO), (&node, &second, ECHO)]), &[]);

    let forger = forging(&first, bed.machines[ROUTED].node.addresses(9));
    let closed = probes(&[(&first, &second, ECHO), (&forger, &outside, ECHO)]);
    bed.expect(&[], &closed);
    load(&node, "flush ruleset");
    bed.expect_each(
        &closed,
        |index| if index < 2 { Outcome::Connected } else { Outcome::Arrived },
        "the control: ",
    );
}
