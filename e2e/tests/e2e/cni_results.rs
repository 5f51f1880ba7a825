//! The CNI results of other runtimes and plugins, and those that outlive their pods.

use std::{fs, thread, time::Duration};

use netns::Host;
use podfence_e2e::{Agent, BRIDGED, Bed, ROUTED, ip, podfence, tool};
use serde_json::{Value, json};

use crate::support::*;

fn cni_result(bed: &Bed, node: usize, sandbox: &Host, pod: &Value) -> Value {
    serde_json::from_str(&Bed::cni_result(node, sandbox, pod, &bed.uid(pod))).unwrap()
}

#[test]
fn cri_dockerds_are_found_with_no_flag() {
    let mut bed = Bed::without_agents();
    let (sandbox, outside, pod) = (bed.sandbox(BRIDGED), bed.outside.clone(), pending("a/new", BRIDGED));
    web_client("a/new").iter().chain([&pod]).for_each(|object| bed.control.api.apply(object));
    let (web, echo) = (probes(&[(&sandbox, &outside, WEB)]), probes(&[(&sandbox, &outside, ECHO)]));
    // It is the agent's /var/lib.
    let lib = tempfile::tempdir().unwrap();
    let results = lib.path().join("cni/cache/results");
    fs::create_dir_all(&results).unwrap();
    let (netns, mut args) = (bed.node(BRIDGED).netns, bed.agent_args(BRIDGED));
    args.retain(|arg| !arg.starts_with("--cni-results-dir"));
    let mut command = netns.command(tool("unshare"));
    command.args(["--mount", "sh", "-ec", r#"mount --bind "$0" /var/lib; exec "$@""#]).arg(lib.path());
    let agent = Agent::spawn(&netns, command.arg(podfence()).arg("agent").args(args));
    agent.await_ready();
    bed.expect(&[], &web);

    let mut result = cni_result(&bed, BRIDGED, &sandbox, &pod);
    result["cniArgs"].as_array_mut().unwrap().retain(|pair| pair[0] != "K8S_POD_UID");
    fs::write(results.join("result"), result.to_string()).unwrap();
    bed.await_verdicts(&web, &echo);

    // The other folder may come later.
    let later = bed.sandbox(BRIDGED);
    fs::create_dir(lib.path().join("cni/results")).unwrap();
    let result = Bed::cni_result(BRIDGED, &later, &pending("a/later", BRIDGED), "1");
    fs::write(lib.path().join("cni/results/result"), result).unwrap();
    agent.await_metric("podfence_unknown_sandboxes", 1.0);
    bed.expect(&web, &echo);
    assert!(!agent.process.log().contains("cannot read the CNI results"));

    // The sandbox outlives a force delete, and is not that of the next pod of the same name.
    bed.control.api.delete(&pod);
    agent.await_metric("podfence_unknown_sandboxes", 2.0);
    bed.control.api.apply(&pod);
    let successor = bed.sandbox(BRIDGED);
    let mut result = cni_result(&bed, BRIDGED, &successor, &pod);
    result["cniArgs"].as_array_mut().unwrap().retain(|pair| pair[0] != "K8S_POD_UID");
    fs::write(results.join("successor"), result.to_string()).unwrap();
    bed.await_verdicts(&probes(&[(&successor, &outside, WEB)]), &web);
    assert_eq!(agent.metric("podfence_unknown_sandboxes"), 2.0);
}

#[test]
fn kindnets_are_read_and_a_stale_one_gives_its_address_to_no_other_pod() {
    let mut bed = Bed::start();
    let (sandboxes, outside) = ([bed.sandbox(ROUTED), bed.sandbox(ROUTED)], bed.outside.clone());
    let pods = ["a/new", "b/free"].map(|id| pending(id, ROUTED));
    let (web, echo) = (probes(&[(&sandboxes[0], &outside, WEB)]), probes(&[(&sandboxes[0], &outside, ECHO)]));
    let free = probes(&[(&sandboxes[1], &outside, ECHO)]);
    bed.enforce(&[&web_client("a/new")[..], &pods].concat(), &[], &[&web[..], &echo, &free].concat());
    for (veth, pod) in [("veth2", "a/new"), ("veth3", "b/free")] {
        let mut command = bed.node(ROUTED).netns.command(tool("ip"));
        assert!(
            command
                .args(["link", "set", veth, "alias", &format!("link-pod {pod}")])
                .status()
                .unwrap()
                .success()
        );
    }
    let write = |name: &str, sandbox: &Host, pod: &Value| {
        let mut result = cni_result(&bed, ROUTED, sandbox, pod);
        result["result"]["interfaces"] = json!([{"name": "eth0"}]);
        fs::write(bed.cni_results_dir(ROUTED).join(name), result.to_string()).unwrap();
    };
    write("new", &sandboxes[0], &pods[0]);
    // It is newer, and would give the first address to a pod that nothing isolates.
    write("stale", &sandboxes[0], &pods[1]);
    write("free", &sandboxes[1], &pods[1]);
    bed.await_verdicts(&[&web[..], &free].concat(), &echo);
    bed.agent(ROUTED).await_metric("podfence_local_pods", 2.0);

    // The file stays, as after a crash.
    ip(&bed.node(ROUTED).netns, "link delete veth3");
    bed.agent(ROUTED).await_metric("podfence_local_pods", 1.0);
    bed.expect(&web, &echo);
}

#[test]
fn deleting_a_namespace_with_no_grace_period_logs_no_warning() {
    let mut bed = Bed::start();
    let (sandbox, pod, policy) = (bed.sandbox(ROUTED), pending("a/pod", ROUTED), deny_all("a"));
    bed.apply(&[pod.clone(), policy.clone()]);
    bed.write_cni_result(ROUTED, &sandbox, &pod, &bed.uid(&pod));
    bed.agent(ROUTED).await_metric("podfence_local_pods", 1.0);
    [pod, policy, fixtures::namespace("a", json!({}))]
        .iter()
        .for_each(|object| bed.control.api.delete(object));
    bed.agent(ROUTED).await_metric("podfence_unknown_sandboxes", 1.0);

    // The warning about this pod shows that four seconds have passed for the agent.
    thread::sleep(Duration::from_secs(1));
    let _without_result = bed.pod("b/pod", ROUTED);
    bed.agent(ROUTED).process.await_log("b/pod: no CNI result");
    bed.tear_down(ROUTED, &sandbox);
    bed.agent(ROUTED).await_metric("podfence_unknown_sandboxes", 0.0);
    let log = bed.agent(ROUTED).process.log();
    assert_eq!(
        log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR")).count(),
        1,
        "{log}"
    );
}
