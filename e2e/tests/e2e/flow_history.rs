//! Flows outlive the agent.

use std::{fs, path::Path};

use netns::Service::Udp;
use podfence_e2e::{Agent, Bed, ROUTED, eventually};
use serde_json::json;

use crate::support::*;

/// A line as the first release of the format writes it.
const RELEASED: &str = r#"{"time":"2026-01-05T10:02:11Z","lastTime":"2026-01-05T10:02:14Z","count":3,"node":"routed","verdict":"audit","direction":"ingress","source":{"address":"203.0.113.7"},"destination":{"address":"10.244.2.5","namespace":"shop","pod":"db-0","workload":"StatefulSet/db"},"protocol":"TCP","port":5432,"cause":"isolated","policies":["shop/default"]}"#;

fn restart(bed: &mut Bed, folder: &Path) {
    bed.machines[ROUTED].agent = None;
    let args = bed.agent_args(ROUTED).into_iter().chain([format!("--state-dir={}", folder.display())]);
    bed.machines[ROUTED].agent = Some(Agent::start(&bed.node(ROUTED).netns, args));
    bed.agent(ROUTED).await_ready();
}

#[test]
fn flows_survive_a_kill_and_a_torn_or_unwritable_file_harms_nothing() {
    let (mut bed, folder) = (Bed::start(), tempfile::tempdir().unwrap());
    let (pod, outside, file) =
        (bed.pod("a/pod", ROUTED), bed.outside.clone(), folder.path().join("flows.jsonl"));
    fs::write(&file, [b"\xff\0\n", RELEASED.as_bytes(), b"\n", &RELEASED.as_bytes()[..99]].concat()).unwrap();
    restart(&mut bed, folder.path());
    let released = serde_json::from_str(RELEASED).unwrap();
    assert_eq!(bed.agent(ROUTED).await_flow(&released), released);

    let denied = probes(&[(&outside, &pod, Udp(81))]);
    bed.expect(&denied, &[]);
    bed.enforce(&[deny_all("a")], &[], &denied);
    eventually(|| {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        (text.matches(r#""port":81"#).count() >= 2).then_some(()).ok_or(text)
    });
    restart(&mut bed, folder.path());
    bed.agent(ROUTED).await_flow(&json!({"port": 81, "policies": ["a/deny-all"]}));
    assert_eq!(bed.agent(ROUTED).flows(&[]).len(), 3);

    bed.machines[ROUTED].agent = None;
    fs::remove_file(&file).and_then(|()| fs::create_dir(&file)).unwrap();
    restart(&mut bed, folder.path());
    bed.agent(ROUTED).process.await_log("flows may end with the agent");
    bed.expect(&[], &probes(&[(&outside, &pod, Udp(82))]));
    bed.agent(ROUTED).await_flow(&json!({"port": 82}));
}
