//! Pods that the API does not show yet, or no longer: default deny and CNI results.

use std::fs;

use compiler::Settings;
use fixtures::{NODES, Pod};
use netns::{Host, Netns};
use podfence_e2e::{Api, BRIDGED, Bed, Machine, ROUTED, Traffic, nft, podfence};
use serde_json::json;

use crate::support::*;

fn close(node: &Host, ranges: &str) -> String {
    let output = node.netns.command(podfence()).args(["close", "--pod-cidrs", ranges]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_unclaimed_address_is_closed_while_the_cluster_has_a_policy_and_the_nodes_own_is_not() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::start();
        let (new, known, outside, own) =
            (bed.sandbox(node), bed.pod("b/known", node), bed.outside.clone(), bed.node(node));
        // As flannel's two, in the range and on no pod.
        let gateway = Host { addresses: bed.machines[node].node.addresses(1), ..own.clone() };
        let tunnel = Host { addresses: bed.machines[node].node.addresses(200), ..own.clone() };
        tunnel.addresses.iter().for_each(|address| own.netns.add_address("lo", (*address).into()).unwrap());
        let open = probes(&[
            (&own, &new, WEB),
            (&known, &gateway, WEB),
            (&gateway, &outside, WEB),
            (&tunnel, &outside, WEB),
            (&outside, &tunnel, WEB),
        ]);
        let closed =
            [&outside, &known].map(|other| probes(&[(&new, other, ECHO), (other, &new, ECHO)])).concat();
        let closed = [closed, probes(&[(&new, &own, ECHO)])].concat();
        bed.enforce(&[deny_all("unrelated")], &open, &closed);
        bed.agent(node).await_metric("podfence_closure_active", 1.0);

        bed.restart_with(Settings { close_unclaimed: false, ..Settings::default() });
        bed.expect(&closed, &[]);
    }
}

#[test]
fn a_cni_result_gives_a_pod_its_policies_before_its_status_and_nothing_leaks_meanwhile() {
    for node in [BRIDGED, ROUTED] {
        let mut bed = Bed::start();
        let (sandbox, outside, pod) = (bed.sandbox(node), bed.outside.clone(), pending("a/new", node));
        let (web, echo) = (probes(&[(&sandbox, &outside, WEB)]), probes(&[(&sandbox, &outside, ECHO)]));
        bed.enforce(
            &[&web_client("a/new")[..], std::slice::from_ref(&pod)].concat(),
            &[],
            &[&web[..], &echo].concat(),
        );

        let traffic = Traffic::start(&[], &[(&sandbox, &outside, 81), (&outside, &sandbox, 81)], STEADY);
        bed.start_agent(node);
        bed.write_cni_result(node, &sandbox, &pod, &bed.uid(&pod));
        bed.await_verdicts(&web, &echo);
        bed.start_agent(node);
        bed.agent(node).await_ready();
        assert_eq!(bed.agent(node).metric("podfence_commits_total"), 0.0);

        let status = &Pod::new("a/new", node, 2).0["status"];
        bed.control.api.request("PATCH", &format!("{}/status", Api::path(&pod)), &json!({"status": status}));
        bed.sync();
        traffic.expect_clean(NODES[node]);
        assert!(!bed.agent(node).process.log().contains("not-for-the-log"));
    }
}

#[test]
fn without_cni_results_a_new_pod_waits_for_its_status_and_the_agent_says_so() {
    let mut bed = Bed::without_agents();
    fs::remove_dir(bed.cni_results_dir(ROUTED)).unwrap();
    bed.restart_with(Settings::default());
    let (sandbox, outside) = (bed.sandbox(ROUTED), bed.outside.clone());
    let web = probes(&[(&sandbox, &outside, WEB)]);
    bed.enforce(&web_client("a/new"), &[], &web);
    let pod = Pod::new("a/new", ROUTED, 2).0;
    bed.apply(std::slice::from_ref(&pod));
    bed.expect(&web, &[]);
    bed.agent(ROUTED).process.await_log("a/new: no CNI result from the runtime");

    // The folder may come later, and may be made anew.
    for _ in 0..2 {
        bed.agent(ROUTED).await_metric("podfence_pods_without_record", 1.0);
        fs::create_dir(bed.cni_results_dir(ROUTED)).unwrap();
        bed.write_cni_result(ROUTED, &sandbox, &pod, &bed.uid(&pod));
        bed.agent(ROUTED).await_metric("podfence_pods_without_record", 0.0);
        fs::remove_dir_all(bed.cni_results_dir(ROUTED)).unwrap();
    }
}

#[test]
fn stale_empty_half_written_and_very_many_cni_results_do_no_harm() {
    let mut bed = Bed::without_agents();
    let (gone, outside) = (bed.sandbox(ROUTED), bed.outside.clone());
    let (sandbox, pod, free) = (bed.sandbox(ROUTED), pending("a/new", ROUTED), pending("b/free", ROUTED));
    [&web_client("a/new")[..], &[pod.clone(), free.clone()]]
        .concat()
        .iter()
        .for_each(|object| bed.control.api.apply(object));
    bed.write_cni_result(ROUTED, &sandbox, &pod, &bed.uid(&pod));
    // These are newer, and would give the address to a pod that nothing isolates.
    let whole = Bed::cni_result(ROUTED, &sandbox, &free, &bed.uid(&free));
    let stale = whole.replace("veth3", "veth2");
    bed.tear_down(ROUTED, &gone);
    let folder = bed.cni_results_dir(ROUTED);
    (0..30_000).for_each(|number| fs::write(folder.join(format!("stale-{number}")), &stale).unwrap());
    (0..whole.len())
        .for_each(|length| fs::write(folder.join(format!("cut-{length}")), &whole[..length]).unwrap());
    fs::create_dir(folder.join("folder")).unwrap();
    nix::unistd::mkfifo(&folder.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::File::create(folder.join("huge")).unwrap().set_len(1 << 40).unwrap();

    bed.restart_with(Settings::default());
    let (web, echo) = (probes(&[(&sandbox, &outside, WEB)]), probes(&[(&sandbox, &outside, ECHO)]));
    bed.expect(&web, &echo);
    // A live result that is being rewritten keeps its claim, also while events overflow.
    fs::write(bed.cni_result_path(ROUTED, &sandbox), "").unwrap();
    (0..30_000).for_each(|number| fs::remove_file(folder.join(format!("stale-{number}"))).unwrap());
    // Events come in order, so those have been read once a later result has.
    let later = bed.sandbox(ROUTED);
    bed.write_cni_result(ROUTED, &later, &pending("b/later", ROUTED), "1");
    bed.agent(ROUTED).await_metric("podfence_unknown_sandboxes", 1.0);
    bed.expect(&web, &echo);
    assert_eq!(bed.agent(ROUTED).metric("podfence_commit_failures_total"), 0.0);

    // The control: whole and live, the same result does take the address.
    fs::write(folder.join("whole"), whole).unwrap();
    bed.await_verdicts(&echo, &[]);
}

#[test]
fn a_force_deleted_pod_is_closed_wherever_a_policy_could_select_it() {
    let mut bed = Bed::start();
    let (sandbox, pod) = bed.pod_with("a/pod", ROUTED, |pod| pod);
    let (peer, outside) = (bed.pod("a/peer", ROUTED), bed.outside.clone());
    bed.write_cni_result(ROUTED, &sandbox, &pod.0, &bed.uid(&pod.0));
    let policies = [
        ingress("a/pod", json!([{"ports": [{"port": 80}]}])),
        ingress("a/peer", json!([{"from": [{"podSelector": {}}]}])),
    ];
    let (outward, own_rules) =
        (probes(&[(&sandbox, &outside, WEB)]), probes(&[(&outside, &sandbox, WEB), (&sandbox, &peer, WEB)]));
    bed.enforce(&policies, &[&outward[..], &own_rules].concat(), &probes(&[(&outside, &sandbox, ECHO)]));

    let traffic = Traffic::start(&[], &[(&outside, &sandbox, 81)], STEADY);
    bed.control.api.delete(&pod.0);
    bed.await_verdicts(&outward, &own_rules);
    // Its successor has the name, and must not lend the old sandbox its labels.
    bed.control.api.apply(&Pod::new("a/pod", ROUTED, 9).0);
    bed.agent(ROUTED).await_metric("podfence_local_pods", 3.0);
    bed.agent(ROUTED).await_metric("podfence_unknown_sandboxes", 1.0);
    bed.expect(&outward, &own_rules);
    let status = bed.agent(ROUTED).run(&["status"]).unwrap();
    assert!(
        status.lines().any(|line| line.starts_with("a/pod (not in the API) ") && line.contains(" closed ")),
        "{status}"
    );
    traffic.expect_clean("force delete");

    bed.tear_down(ROUTED, &sandbox);
    bed.sync();
}

#[test]
fn a_re_created_sandbox_is_followed_and_a_cni_result_outranks_a_stale_status() {
    let mut bed = Bed::start();
    let (old, pod) = bed.pod_with("a/pod", ROUTED, |pod| pod);
    let (uid, outside) = (bed.uid(&pod.0), bed.outside.clone());
    bed.write_cni_result(ROUTED, &old, &pod.0, &uid);
    // The status of a pod that nothing isolates still shows the address that the new sandbox gets.
    let (new, _) = bed.pod_with("b/stale", ROUTED, |pod| pod);
    let (web, echo) = (probes(&[(&new, &outside, WEB)]), probes(&[(&new, &outside, ECHO)]));
    bed.enforce(&web_client("a/pod"), &echo, &probes(&[(&old, &outside, ECHO)]));

    bed.tear_down(ROUTED, &old);
    bed.write_cni_result(ROUTED, &new, &pod.0, &uid);
    let moved = Pod::new("a/pod", ROUTED, 3).0;
    let objects = bed.control.api.applied().filter(|object| object["kind"] != "Pod");
    bed.sync_with(fixtures::model(objects.chain([&moved])));
    bed.expect(&web, &echo);
}

#[test]
fn a_static_pod_is_matched_through_its_mirror() {
    let mut bed = Bed::start();
    let (sandbox, outside) = (bed.sandbox(ROUTED), bed.outside.clone());
    let (web, echo) = (probes(&[(&sandbox, &outside, WEB)]), probes(&[(&sandbox, &outside, ECHO)]));
    bed.enforce(&web_client("a/static"), &[], &[&web[..], &echo].concat());
    let mirror = Pod(pending("a/static", ROUTED))
        .with("metadata.annotations", json!({"kubernetes.io/config.mirror": "0123abcd"}))
        .0;
    bed.write_cni_result(ROUTED, &sandbox, &mirror, "0123abcd");
    bed.agent(ROUTED).await_metric("podfence_unknown_sandboxes", 1.0);
    bed.expect(&[], &web);
    bed.control.api.apply(&mirror);
    bed.await_verdicts(&web, &echo);
}

#[test]
fn a_pod_on_the_wrong_side_of_the_ranges_is_reported_and_a_remote_one_leaves_new_pods_closed() {
    for (node, other) in [(BRIDGED, ROUTED), (ROUTED, BRIDGED)] {
        let mut bed = Bed::start();
        let (sandbox, known, outside) = (bed.sandbox(node), bed.pod("b/known", node), bed.outside.clone());
        let closed =
            probes(&[(&sandbox, &outside, ECHO), (&outside, &sandbox, ECHO), (&sandbox, &known, ECHO)]);
        // It stands for a pod of the other node.
        let remote = Host { addresses: bed.machines[node].node.addresses(9), ..outside.clone() };
        for (address, gateway) in remote.addresses.into_iter().zip(outside.addresses) {
            outside.netns.add_address("lo", address.into()).unwrap();
            bed.node(node).netns.add_route(address.into(), Machine::UPLINK, Some(gateway)).unwrap();
        }
        let own = bed.node(node);
        let shared = probes(&[(&remote, &own, ECHO)]);
        bed.enforce(&[deny_all("a")], &[], &[&closed[..], &shared].concat());
        let stray = Pod::new("b/stray", node, 9).with("spec.nodeName", NODES[other]).0;
        bed.apply(std::slice::from_ref(&stray));
        bed.expect(&shared, &closed);
        bed.agent(node).await_metric("podfence_remote_pods_in_ranges", 1.0);
        bed.agent(node).await_metric("podfence_closure_active", 1.0);
        bed.agent(other).await_metric("podfence_pods_outside_ranges", 1.0);
        bed.agent(node).process.await_log("b/stray: on another node but inside");
        bed.delete(&stray);
        bed.expect(&[], &[&closed[..], &shared].concat());
    }
}

#[test]
fn close_shuts_the_ranges_at_boot_hands_over_without_a_gap_and_leaves_a_table_that_is_there() {
    let mut bed = Bed::without_agents();
    let (node, pod, outside) = (bed.node(ROUTED), bed.pod("a/pod", ROUTED), bed.outside.clone());
    let (web, echo) =
        (probes(&[(&pod, &outside, WEB)]), probes(&[(&pod, &outside, ECHO), (&outside, &pod, ECHO)]));
    let of_the_node = probes(&[(&node, &outside, WEB), (&outside, &node, WEB), (&node, &pod, WEB)]);
    bed.enforce(&web_client("a/pod"), &[&web[..], &echo].concat(), &[]);
    assert!(
        close(&node, "10.244.2.0/24,fd00:244:2::/64").starts_with("closed 10.244.2.0/24, fd00:244:2::/64")
    );
    bed.expect(&of_the_node, &[&web[..], &echo].concat());

    let traffic = Traffic::start(&[], &[(&pod, &outside, 81), (&outside, &pod, 81)], STEADY);
    bed.restart_with(Settings::default());
    traffic.expect_clean("the hand-over");
    bed.expect(&web, &echo);
    for _running in [true, false] {
        assert!(close(&node, "0.0.0.0/0").contains("is there already"));
        bed.expect(&web, &echo);
        bed.machines[ROUTED].agent = None;
    }

    let empty = Netns::new().unwrap();
    let refused = empty.command(podfence()).args(["close", "--pod-cidrs", ""]).output().unwrap();
    assert_eq!((refused.status.code(), nft(&empty, &["list", "ruleset"], "")), (Some(2), String::new()));
}

#[test]
fn neither_a_cni_result_from_an_unseen_namespace_nor_the_nodes_deletion_opens_an_address() {
    let mut bed = Bed::start();
    let (cached, unclaimed, outside) = (bed.sandbox(ROUTED), bed.sandbox(ROUTED), bed.outside.clone());
    let [first, second] = [&cached, &unclaimed].map(|sandbox| probes(&[(sandbox, &outside, ECHO)]));
    let both = [&first[..], &second].concat();
    bed.enforce(&[deny_all("a")], &[], &both);
    bed.control.api.delete(&fixtures::node(ROUTED));
    bed.write_cni_result(ROUTED, &cached, &pending("later/pod", ROUTED), "1");
    bed.agent(ROUTED).await_unready("no Node");
    bed.agent(ROUTED).await_metric("podfence_unknown_sandboxes", 1.0);
    bed.expect(&[], &both);
    bed.control.api.apply(&fixtures::namespace("later", json!({})));
    bed.control.api.apply(
        &Pod(pending("later/pod", ROUTED))
            .with("metadata.annotations", json!({"kubernetes.io/config.mirror": "1"}))
            .0,
    );
    bed.await_verdicts(&first, &second);
}
