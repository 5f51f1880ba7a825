//! Files that do not know the node, and a node that has run out of inotify watches.

use std::{ffi::OsStr, fs, path::Path};

use compiler::TABLE;
use fixtures::{NODES, Pod};
use netns::Netns;
use podfence_e2e::{Agent, Process, ROUTED, eventually, nft, podfence, tool};
use serde_json::json;

use crate::support::*;

fn write_cluster(folder: &Path) {
    fs::write(folder.join("pod.json"), Pod::new("a/pod", ROUTED, 2).0.to_string()).unwrap();
    fs::write(folder.join("policy.json"), deny_all("a").to_string()).unwrap();
}

#[test]
fn under_a_name_that_the_files_lack_the_agent_is_not_ready_and_leaves_the_table() {
    let (netns, folder) = (Netns::new().unwrap(), tempfile::tempdir().unwrap());
    write_cluster(folder.path());
    let start =
        |name: &str| Agent::start(&netns, ["--node-name", name, "-f", folder.path().to_str().unwrap()]);
    let table = || nft(&netns, &["list", "table", "inet", TABLE.name], "");
    start(NODES[ROUTED]).await_ready();
    let before = table();
    assert!(before.contains("a/deny-all"));

    let agent = start("misspelt");
    agent.await_unready(r#"the files have no Node "misspelt" and no pod on one"#);
    assert_eq!((agent.metric("podfence_commits_total"), table()), (0.0, before));

    // A pod that has no address yet is enough.
    let pending =
        Pod::new("a/pending", ROUTED, 3).with("status", json!(null)).with("spec.nodeName", "misspelt");
    fs::write(folder.path().join("pending.json"), pending.0.to_string()).unwrap();
    agent.await_ready();
}

/// An agent in a user namespace, which has limits of its own, and in a network namespace that belongs to that.
struct Limited(Agent);

impl Limited {
    fn start(limit: &str, value: u32, args: &[&OsStr]) -> Self {
        let script = format!(r#"echo {value} >/proc/sys/user/{limit} && "$0" link set lo up && exec "$@""#);
        let outer = Netns::new().unwrap();
        let mut command = outer.command(tool("unshare"));
        command.env_clear().args(["--map-root-user", "--net"]).arg(tool("sh")).args(["-c", &script]);
        command.arg(tool("ip")).arg(podfence()).args(["agent", "--node-name", NODES[ROUTED]]).args(args);
        let agent = Agent::spawn(&outer, &mut command);
        agent.process.await_log("starting");
        Self(agent)
    }

    fn run(&self, program: impl AsRef<OsStr>, args: &[&str]) -> String {
        let mut command = std::process::Command::new(tool("nsenter"));
        command.args([
            "--user",
            "--net",
            "--preserve-credentials",
            "--target",
            &self.0.process.id().to_string(),
        ]);
        let mut process =
            Process::spawn(command.arg(program).args(args).env("PODFENCE_RUN_DIR", self.0.run_dir.path()));
        eventually(|| process.exit_status().ok_or("it is still running"));
        process.log()
    }

    fn raise(&self, limit: &str) {
        assert_eq!(self.run(tool("sh"), &["-c", &format!("echo 100 >/proc/sys/user/{limit}")]), "");
    }

    #[track_caller]
    fn await_status(&self, present: &[&str], absent: &[&str]) {
        eventually(|| {
            let status = self.run(podfence(), &["status"]);
            let has = |text: &&str| status.contains(text);
            (present.iter().all(has) && !absent.iter().any(has)).then_some(()).ok_or(status.clone())
        });
    }
}

#[test]
fn without_inotify_the_agent_names_the_sysctl_and_recovers_when_it_is_raised() {
    for (limit, sysctl) in [
        ("max_inotify_watches", "fs.inotify.max_user_watches"),
        ("max_inotify_instances", "fs.inotify.max_user_instances"),
    ] {
        let [files, results] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        write_cluster(files.path());
        let args = [
            "-f".as_ref(),
            files.path().as_os_str(),
            "--cni-results-dir".as_ref(),
            results.path().as_os_str(),
        ];
        let agent = Limited::start(limit, 0, &args);
        let lines = [
            "NOT READY",
            "waiting for the manifest files: cannot watch the files: the node has run out of inotify",
            "cannot read CNI results, so new pods wait for their status: the node has run out of inotify",
            sysctl,
        ];
        agent.await_status(&lines, &[]);
        agent.0.process.await_log(sysctl);
        agent.raise(limit);
        agent.await_status(&["enforcing", "a/deny-all"], &["inotify"]);
    }
}

#[test]
fn a_new_folder_that_cannot_be_watched_keeps_the_last_good_state() {
    let files = tempfile::tempdir().unwrap();
    write_cluster(files.path());
    // The folder and its parent.
    let agent = Limited::start("max_inotify_watches", 2, &["-f".as_ref(), files.path().as_os_str()]);
    agent.await_status(&["enforcing", "a/deny-all"], &["inotify"]);
    fs::create_dir(files.path().join("team")).unwrap();
    fs::write(files.path().join("team/policy.json"), ingress("a/pod", json!([udp(80)])).to_string()).unwrap();
    agent.await_status(&["enforcing", "a/deny-all", "fs.inotify.max_user_watches"], &["pod-ingress"]);
    agent.raise("max_inotify_watches");
    agent.await_status(&["enforcing", "pod-ingress"], &["inotify"]);
}
