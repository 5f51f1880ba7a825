//! `podfence agent -f`

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::symlink,
    path::Path,
    thread,
    time::Duration,
};

use fixtures::{NODES, Pod, pod_ranges};
use netns::{Host, Node, Outcome, Prober, Service::Tcp, Wiring};
use podfence_e2e::{Agent, BRIDGED, eventually};
use serde_json::json;

use crate::support::*;

const FAILING: &str = r#"podfence_source_failing{source="files"}"#;

struct Rig {
    node: Node,
    pods: [Host; 2],
    prober: Prober,
}

impl Rig {
    fn new() -> Self {
        let node = Node::new(Wiring::Bridged, pod_ranges(BRIDGED)).unwrap();
        let pods = [2, 3].map(|number| node.add_pod(number).unwrap());
        Self { node, pods, prober: Prober::default() }
    }

    fn start(&self, path: &Path) -> Agent {
        Agent::start(&self.node.netns, ["--node-name", NODES[BRIDGED], "-f", path.to_str().unwrap()])
    }

    fn open_ports(&mut self) -> Vec<u16> {
        let is_open = |port: &u16| {
            let probes = probes(&[(&self.pods[1], &self.pods[0], Tcp(*port))]);
            self.prober
                .run(&probes, |_| false, Duration::from_millis(30))
                .unwrap()
                .contains(&Outcome::Connected)
        };
        [80, 81].into_iter().filter(is_open).collect()
    }

    #[track_caller]
    fn await_open(&mut self, ports: &[u16]) {
        eventually(|| {
            Some(self.open_ports())
                .filter(|open| open == ports)
                .ok_or(format!("the open ports are not {ports:?}"))
        });
    }
}

fn server() -> String {
    Pod::new("a/server", BRIDGED, 2).0.to_string()
}

fn opens(port: u16) -> String {
    ingress("a/server", json!([{"ports": [{"port": port}]}])).to_string()
}

#[test]
fn a_folder_is_followed_and_a_broken_file_keeps_the_last_good_state() {
    let (mut rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name);
    fs::write(path("pods.json"), server()).unwrap();
    let agent = rig.start(folder.path());
    agent.await_ready();
    rig.await_open(&[80, 81]);

    fs::create_dir(path("team")).unwrap();
    fs::write(path("team/policy.yaml"), opens(80)).unwrap();
    rig.await_open(&[80]);

    fs::write(path("team/policy.yaml"), format!("# edited\n\n{}", opens(81).replace("ports", "prots")))
        .unwrap();
    agent.await_metric(FAILING, 1.0);
    agent.process.await_log("team/policy.yaml:3: spec.ingress[0].prots");
    assert_eq!(rig.open_ports(), [80]);

    fs::write(path("team/.saving"), opens(81)).unwrap();
    fs::rename(path("team/.saving"), path("team/policy.yaml")).unwrap();
    rig.await_open(&[81]);
    agent.await_metric(FAILING, 0.0);

    fs::remove_file(path("team/policy.yaml")).unwrap();
    rig.await_open(&[80, 81]);
}

#[test]
fn a_policy_with_a_misspelt_kind_or_version_is_an_error_and_opens_nothing() {
    let (mut rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("cluster.yaml");
    let write = |policy: &str| fs::write(&path, format!("{}\n---\n{policy}", server())).unwrap();
    write(&opens(80));
    let agent = rig.start(&path);
    rig.await_open(&[80]);

    for (version, message) in [
        ("networking.k8s.io/v1beta1", "is NetworkPolicy meant?"),
        ("network.k8s.io/v1", "is not NetworkPolicy of"),
    ] {
        write(&opens(81).replace("NetworkPolicy", "NetworkPolcy").replace("networking.k8s.io/v1", version));
        agent.await_metric(FAILING, 1.0);
        agent.process.await_log(message);
        assert_eq!(rig.open_ports(), [80]);
        write(&opens(80));
        agent.await_metric(FAILING, 0.0);
    }
}

#[test]
fn a_file_is_not_read_while_it_is_half_written_or_gone() {
    let (mut rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("cluster");
    fs::write(&path, "{ broken").unwrap();
    let agent = rig.start(&path);
    agent.await_unready("cluster:");
    rig.await_open(&[80, 81]);
    fs::write(&path, format!("{}\n---\n{}", server(), opens(80))).unwrap();
    rig.await_open(&[80]);

    let mut slow_writer = File::create(&path).unwrap();
    writeln!(slow_writer, "{}\n---", server()).unwrap();
    thread::sleep(Duration::from_millis(400));
    assert_eq!(rig.open_ports(), [80]);
    write!(slow_writer, "{}", opens(81)).unwrap();
    drop(slow_writer);
    rig.await_open(&[81]);

    fs::remove_file(&path).unwrap();
    agent.await_metric(FAILING, 1.0);
    assert_eq!(rig.open_ports(), [81]);
}

#[test]
fn a_mounted_config_map_is_followed() {
    let (mut rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name);
    let publish = |port: u16| {
        fs::create_dir(path(&format!("..{port}"))).unwrap();
        fs::write(path(&format!("..{port}/all.yaml")), format!("{}\n---\n{}", server(), opens(port)))
            .unwrap();
        symlink(format!("..{port}"), path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
    };
    rig.await_open(&[80, 81]);
    publish(80);
    symlink("..data/all.yaml", path("all.yaml")).unwrap();
    let _agent = rig.start(folder.path());
    rig.await_open(&[80]);
    publish(81);
    rig.await_open(&[81]);
}

#[test]
fn a_link_above_the_folder_is_followed_when_it_is_swapped() {
    let (mut rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name);
    let publish = |port: u16| {
        fs::create_dir_all(path(&format!("{port}/manifests"))).unwrap();
        fs::write(path(&format!("{port}/manifests/all.yaml")), format!("{}\n---\n{}", server(), opens(port)))
            .unwrap();
        symlink(port.to_string(), path("next"))
            .and_then(|()| fs::rename(path("next"), path("current")))
            .unwrap();
    };
    rig.await_open(&[80, 81]);
    publish(80);
    let _agent = rig.start(&path("current/manifests"));
    rig.await_open(&[80]);
    publish(81);
    rig.await_open(&[81]);
}

#[test]
fn files_that_are_too_large_are_refused_in_little_memory() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    for name in ["a.yaml", "b.yaml"] {
        File::create(folder.path().join(name)).unwrap().set_len(600 << 20).unwrap();
    }
    let agent = rig.start(folder.path());
    agent.await_unready("b.yaml: with the files before it, it is larger than the limit of 1 GiB");
    File::create(folder.path().join("a.yaml")).unwrap().set_len(1126 << 20).unwrap();
    agent.await_unready("a.yaml: it is larger than the limit of 1 GiB");
    assert!(podfence_e2e::usage::mebibytes(agent.process.id(), "VmHWM:").unwrap() < 100.0);
}
