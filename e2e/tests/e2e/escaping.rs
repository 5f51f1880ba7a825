//! Text from the cluster and from the node, in what the agent prints.

use podfence_e2e::{BRIDGED, Bed};
use serde_json::json;

use crate::support::*;

const HIDDEN: [char; 4] = ['\u{202e}', '\u{200b}', '\u{9b}', '\u{1b}'];

#[track_caller]
fn expect_escaped(text: &str) {
    assert!(text.contains("202e") && !text.contains(HIDDEN), "{text:?}");
}

#[test]
fn an_owners_name_is_escaped_in_flows_and_in_logs() {
    let name = format!("job{}", String::from_iter(HIDDEN));
    let owner =
        json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "1", "controller": true}]);
    for format in ["text", "json"] {
        let mut bed = Bed::without_agents();
        bed.extra_flags = vec![format!("--log-format={format}")];
        let (pod, _) =
            bed.pod_with("a/pod", BRIDGED, |pod| pod.with("metadata.ownerReferences", owner.clone()));
        bed.start_agent(BRIDGED);
        bed.enforce(&[deny_all("a")], &[], &probes(&[(&bed.outside.clone(), &pod, WEB)]));
        let agent = bed.agent(BRIDGED);
        let flow = agent.await_flow(&json!({"destination": {"pod": "pod"}}));
        assert!(flow["destination"]["workload"].as_str().unwrap().ends_with(&name));
        expect_escaped(&agent.run(&["flows", "-o", format]).unwrap());
        agent.process.await_log("202e");
        expect_escaped(&agent.process.log());
    }
}

#[test]
fn a_programs_name_is_escaped_in_logs() {
    for format in ["text", "json"] {
        let mut bed = Bed::without_agents();
        bed.extra_flags = vec![format!("--log-format={format}")];
        bed.start_agent(BRIDGED);
        bed.agent(BRIDGED).await_ready();
        let (netns, program) = (bed.node(BRIDGED).netns, bed.folder.path().join("nft\u{202e}"));
        std::os::unix::fs::symlink(podfence_e2e::tool("nft"), &program).unwrap();
        assert!(netns.command(program).arg("delete table inet podfence").status().unwrap().success());
        bed.agent(BRIDGED).process.await_log("another program has changed the table");
        expect_escaped(&bed.agent(BRIDGED).process.log());
    }
}
