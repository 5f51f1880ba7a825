//! A log that nobody reads.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use compiler::Settings;
use netns::Host;
use nix::{sys::stat::Mode, unistd::mkfifo};
use podfence_e2e::{Agent, Bed, ROUTED, eventually, podfence, tool};
use serde_json::json;

use crate::support::*;

const DROPPED: &str = "podfence_log_lines_dropped_total";

/// Starts an agent whose output goes to a pipe, and has flows fill that and the queue before it.
fn start_and_fill() -> (Bed, Host, File) {
    let mut bed = Bed::without_agents();
    let (pod, netns, path) =
        (bed.pod("a/pod", ROUTED), bed.node(ROUTED).netns, bed.folder.path().join("log"));
    mkfifo(&path, Mode::S_IRWXU).unwrap();
    bed.settings = Settings { flow_rate: 1000, ..Settings::default() };
    let mut command = netns.command(tool("sh"));
    command.env_clear().args(["-c", r#"exec "$@" >"$0" 2>&1"#]).arg(&path).arg(podfence()).arg("agent");
    bed.machines[ROUTED].agent = Some(Agent::spawn(&netns, command.args(bed.agent_args(ROUTED))));
    let pipe = File::open(&path).unwrap();
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&bed.outside.clone(), &pod, ECHO)]));

    let mut ports = (1000..u16::MAX).cycle();
    eventually(|| {
        ports.by_ref().take(200).for_each(|port| send(&bed.outside, &pod, 0, port, 1));
        (bed.agent(ROUTED).metric(DROPPED) > 0.0).then_some(()).ok_or("no line has been dropped")
    });
    (bed, pod, pipe)
}

#[test]
fn the_agent_goes_on_enforcing_counts_the_lost_lines_and_keeps_its_warnings() {
    let (mut bed, pod, pipe) = start_and_fill();
    let outside = bed.outside.clone();
    // The main loop logs a repair.
    load(&bed.node(ROUTED), "flush ruleset");
    bed.apply(&[ingress("a/pod", json!([udp(80)]))]);
    bed.expect(&probes(&[(&outside, &pod, ECHO)]), &probes(&[(&outside, &pod, WEB)]));
    bed.agent(ROUTED).await_ready();

    let reader = std::thread::spawn(|| Vec::from_iter(BufReader::new(pipe).lines().map(Result::unwrap)));
    assert!(bed.machines[ROUTED].agent.take().unwrap().process.terminate().success());
    let lines = reader.join().unwrap();
    for text in ["repaired the table", "log lines were dropped"] {
        assert!(lines.iter().any(|line| line.contains(text)), "{text}");
    }
    let bytes: usize = lines.iter().map(String::len).sum();
    assert!(bytes < 2 << 20, "{bytes} bytes");
}

#[test]
fn the_agent_stops_all_the_same() {
    let (mut bed, _pod, _pipe) = start_and_fill();
    assert!(bed.machines[ROUTED].agent.take().unwrap().process.terminate().success());
}
