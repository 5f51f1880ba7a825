//! The state folder and the boot unit's commands. `e2e/vm/reboot.sh` runs the unit under systemd.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use compiler::{Mode, Settings};
use netns::{Host, Netns};
use podfence_e2e::{Agent, BRIDGED, Bed, ROUTED, Traffic, eventually, nft, podfence, tool};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// Every later release must obey this file.
const VERSION_1: &str = include_str!("states/version-1.json");
const UNIT: &str = "etc/systemd/system/podfence-boot.service";
const STATE: &str = "state/state.json";

/// A node's files.
struct Disk(TempDir);

impl Disk {
    fn without_systemd() -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        ["etc", "state", "run"].into_iter().for_each(|folder| fs::create_dir(disk.path(folder)).unwrap());
        disk
    }

    /// With a packaged kubelet that is enabled.
    fn new() -> Self {
        let disk = Self::without_systemd();
        let wants = disk.path("etc/systemd/system/multi-user.target.wants");
        fs::create_dir_all(&wants).unwrap();
        symlink("/usr/lib/systemd/system/kubelet.service", wants.join("kubelet.service")).unwrap();
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// podfence with these folders, and with `mounts` of the shell in a mount namespace of its own.
    fn command(&self, netns: &Netns, mounts: &str) -> Command {
        let mut command = netns.command(tool("unshare"));
        command.args(["--mount", "sh", "-ec", &format!("{mounts}\nexec \"$@\""), "sh"]).arg(podfence());
        for (variable, folder) in [("STATE", "state"), ("ETC", "etc"), ("RUN", "run")] {
            command.env(format!("PODFENCE_{variable}_DIR"), self.path(folder));
        }
        command.current_dir(&self.0);
        command
    }

    fn try_run(&self, netns: &Netns, command: &str) -> Output {
        self.command(netns, "").arg(command).output().unwrap()
    }

    #[track_caller]
    fn run(&self, netns: &Netns, command: &str) -> String {
        let output = self.try_run(netns, command);
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn flags(&self) -> Vec<String> {
        ["state", "run"].map(|folder| format!("--{folder}-dir={}", self.path(folder).display())).into()
    }

    fn start_agent(&self, bed: &mut Bed, node: usize) {
        bed.extra_flags = self.flags();
        bed.start_agent(node);
        bed.agent(node).await_ready();
    }

    #[track_caller]
    fn await_state(&self, field: &str, wanted: Value) {
        eventually(|| {
            let text = fs::read_to_string(self.path(STATE)).map_err(|error| error.to_string())?;
            (serde_json::from_str::<Value>(&text).unwrap()[field] == wanted).then_some(()).ok_or(text)
        });
    }

    fn listing(&self, folder: &str) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            let entries = fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
            entries.flat_map(|path| [walk(&path), vec![path]].concat()).collect()
        }
        let mut paths = walk(&self.path(folder));
        paths.sort();
        paths
    }

    /// The status and the message of the doctor's check.
    fn diagnosis(&self, bed: &Bed) -> String {
        let mut doctor = self.command(&bed.node(ROUTED).netns, "");
        doctor.args(["doctor", "-o", "json", "--daemon-set=podfence/podfence"]).args(bed.agent_args(ROUTED));
        let report: Value = serde_json::from_slice(&doctor.output().unwrap().stdout).unwrap();
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["id"] == "boot").unwrap();
        format!("{}: {}", check["status"].as_str().unwrap(), check["message"].as_str().unwrap())
    }
}

/// Leaves the node with no agent and no table.
fn reboot(bed: &mut Bed, node: usize) {
    bed.machines[node].agent = None;
    load(&bed.node(node), "flush ruleset");
}

fn ruleset(node: &Host) -> String {
    nft(&node.netns, &["--stateless", "list", "ruleset"], "")
}

fn read_only(folder: &str) -> String {
    format!("mount --bind -o ro {folder} {folder}")
}

#[test]
fn what_the_agent_records_closes_the_pods_at_boot_until_the_next_agent_takes_over() {
    for node in [BRIDGED, ROUTED] {
        let (mut bed, disk) = (Bed::without_agents(), Disk::new());
        let (pod, neighbour) = (bed.pod("a/pod", node), bed.pod("b/neighbour", node));
        let (own, outside) = (bed.node(node), bed.outside.clone());
        let web = probes(&[(&pod, &outside, WEB)]);
        let echo = probes(&[(&pod, &outside, ECHO), (&outside, &pod, ECHO), (&pod, &neighbour, ECHO)]);
        let both = [&web[..], &echo].concat();
        disk.start_agent(&mut bed, node);
        bed.enforce(&[deny_all("a"), egress("a/pod", json!([{"ports": [{"port": 80}]}]))], &web, &echo);
        disk.await_state("defaultDeny", true.into());

        reboot(&mut bed, node);
        bed.expect(&both, &[]);
        assert!(disk.run(&own.netns, "boot").starts_with("closed "));
        bed.expect(&probes(&[(&own, &outside, WEB), (&outside, &own, WEB), (&own, &pod, WEB)]), &both);
        assert!(!ruleset(&own).contains("set lease"), "it would lapse");

        let paths = [(&pod, &outside, 81), (&outside, &pod, 81), (&pod, &neighbour, 81)];
        let traffic = Traffic::start(&[], &paths, STEADY);
        disk.start_agent(&mut bed, node);
        traffic.expect_clean("the hand-over");
        // kubelet restarts, beside an agent and with none.
        for said in ["an agent is running", "is there already"] {
            assert!(disk.run(&own.netns, "boot").contains(said));
            bed.expect(&web, &echo);
            bed.machines[node].agent = None;
        }
    }
}

#[test]
fn the_state_follows_the_default_deny_and_is_written_only_when_it_changes() {
    let (mut bed, disk) = (Bed::without_agents(), Disk::new());
    let (pod, outside, own) = (bed.pod("a/pod", BRIDGED), bed.outside.clone(), bed.node(BRIDGED));
    let echo = probes(&[(&pod, &outside, ECHO)]);
    let stays_open_at_boot = |bed: &mut Bed| {
        disk.await_state("defaultDeny", false.into());
        reboot(bed, BRIDGED);
        assert!(disk.run(&own.netns, "boot").contains("not in force"));
        bed.expect(&echo, &[]);
    };
    disk.start_agent(&mut bed, BRIDGED);
    stays_open_at_boot(&mut bed);

    bed.control.api.apply(&deny_all("a"));
    let audit = Settings { mode: Mode::Audit, ..Settings::default() };
    for settings in [audit, Settings { close_unclaimed: false, ..Settings::default() }] {
        bed.settings = Settings::default();
        disk.start_agent(&mut bed, BRIDGED);
        disk.await_state("defaultDeny", true.into());
        bed.settings = settings;
        disk.start_agent(&mut bed, BRIDGED);
        stays_open_at_boot(&mut bed);
    }

    bed.settings = Settings::default();
    disk.start_agent(&mut bed, BRIDGED);
    disk.await_state("defaultDeny", true.into());
    assert_eq!(fs::read_to_string(disk.path(STATE)).unwrap(), VERSION_1);
    // The open file keeps its number from being used again.
    let written = fs::File::open(disk.path(STATE)).unwrap();
    // An agent that cannot list knows no policy, and one that can finds nothing new.
    bed.user = "nobody";
    bed.start_agent(BRIDGED);
    bed.agent(BRIDGED).await_unready("forbidden");
    bed.user = "podfence";
    disk.start_agent(&mut bed, BRIDGED);
    bed.apply(&[deny_all("b")]);
    assert!(bed.machines[BRIDGED].agent.take().unwrap().process.terminate().success());
    assert_eq!(fs::metadata(disk.path(STATE)).unwrap().ino(), written.metadata().unwrap().ino());
}

#[test]
fn the_bridges_names_are_kept_while_there_is_none() {
    let (mut bed, disk) = (Bed::without_agents(), Disk::new());
    fs::write(disk.path(STATE), VERSION_1).unwrap();
    bed.control.api.apply(&deny_all("a"));
    disk.start_agent(&mut bed, ROUTED);
    disk.await_state("podRanges", json!(["10.244.2.0/24", "fd00:244:2::/64"]));
    disk.await_state("podBridges", json!(["cni0"]));
}

#[test]
fn the_first_version_of_the_state_and_a_later_one_close_a_bridge_that_has_no_netfilter() {
    let mut bed = Bed::without_agents();
    let (pod, neighbour) = (bed.sandbox(BRIDGED), bed.sandbox(BRIDGED));
    let (own, outside, disk) = (bed.node(BRIDGED), bed.outside.clone(), Disk::new());
    let paths = probes(&[(&pod, &outside, ECHO), (&outside, &pod, ECHO), (&pod, &neighbour, ECHO)]);
    for state in [VERSION_1, &VERSION_1.replace(r#""version": 1"#, r#""version": 7, "later": {"a": [1]}"#)] {
        reboot(&mut bed, BRIDGED);
        bed.expect(&paths, &[]);
        fs::write(disk.path(STATE), state).unwrap();
        disk.run(&own.netns, "boot");
        bed.expect(&[], &paths);
    }
}

#[test]
fn a_state_that_cannot_be_used_is_an_error_that_removes_nothing_and_an_agent_replaces_it() {
    let (mut bed, disk) = (Bed::without_agents(), Disk::new());
    let (own, file) = (bed.node(BRIDGED), disk.path(STATE));
    fs::write(disk.path(UNIT), "").unwrap();
    load(&own, "table inet podfence {}");
    let refuses = |cause: &str| {
        let output = disk.try_run(&own.netns, "boot");
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains(cause), "{cause}: {output:?}");
        assert!(disk.path(UNIT).exists() && ruleset(&own).contains("podfence"), "{cause}");
    };
    for (text, cause) in [
        ("", "EOF"),
        (&VERSION_1[..60], "EOF"),
        (r#"{"version": 2}"#, "missing field"),
        (&VERSION_1.replace("10.244.1.0/24", "0.0.0.0/0"), "wider than"),
        (&VERSION_1.replace("10.244.1.0/24", "10.244.1.0/33"), "line 5"),
        (&VERSION_1.replace("cni0", "a-name-that-is-too-long"), "no name of an interface"),
        (r#"{"version": 1, "defaultDeny": true, "podRanges": [], "podBridges": []}"#, "no pod range"),
    ] {
        fs::write(&file, text).unwrap();
        refuses(cause);
    }
    fs::File::create(&file).unwrap().set_len(1 << 40).unwrap();
    refuses("more than");
    fs::remove_dir_all(disk.path("state")).unwrap();
    symlink("not-mounted", disk.path("state")).unwrap();
    refuses("No such file");
    fs::create_dir(disk.path("not-mounted")).unwrap();
    nix::unistd::mkfifo(&file, nix::sys::stat::Mode::S_IRWXU).unwrap();
    refuses("not a regular file");
    fs::write(disk.path("elsewhere"), VERSION_1).unwrap();
    fs::remove_file(&file).and_then(|()| symlink(disk.path("elsewhere"), &file)).unwrap();
    refuses("symbolic links");

    reboot(&mut bed, BRIDGED);
    disk.start_agent(&mut bed, BRIDGED);
    disk.await_state("defaultDeny", false.into());
    assert_eq!(fs::read_to_string(disk.path("elsewhere")).unwrap(), VERSION_1);
}

#[test]
fn the_unit_stays_while_podfence_is_installed_and_goes_without_the_state_or_by_cleanup() {
    let (mut bed, disk) = (Bed::without_agents(), Disk::new());
    let (pod, outside, own) = (bed.pod("a/pod", ROUTED), bed.outside.clone(), bed.node(ROUTED));
    let (echo, untouched) = (probes(&[(&pod, &outside, ECHO)]), disk.listing("etc"));
    for command in ["boot", "cleanup"] {
        disk.run(&own.netns, "install-boot-unit");
        let installed = disk.listing("etc");
        let unit =
            fs::read_to_string(disk.path("etc/systemd/system/kubelet.service.wants/podfence-boot.service"));
        assert!(unit.unwrap().contains(&format!(" boot --state-dir {}\n", disk.path("state").display())));
        // kubelet restarts before the agent's first commit.
        disk.run(&own.netns, "boot");
        assert_eq!(disk.listing("etc"), installed);

        disk.start_agent(&mut bed, ROUTED);
        bed.apply(&[deny_all("a")]);
        disk.await_state("defaultDeny", true.into());
        bed.agent(ROUTED).await_metric("podfence_boot_covered", 1.0);
        assert!(disk.diagnosis(&bed).starts_with("ok: "));
        if command == "boot" {
            // The next pod's init container has nothing to write.
            let again =
                disk.command(&own.netns, &read_only("etc")).arg("install-boot-unit").output().unwrap();
            assert!(again.stdout.ends_with(b"is installed\n"), "{again:?}");
            disk.await_state("defaultDeny", true.into());
            // A running agent outranks a missing state, and writes it again.
            fs::remove_file(disk.path(STATE)).unwrap();
            disk.run(&own.netns, "boot");
            disk.await_state("defaultDeny", true.into());
        }
        bed.machines[ROUTED].agent = None;
        assert_eq!(disk.listing("etc"), installed);
        bed.expect(&[], &echo);

        if command == "boot" {
            fs::remove_file(disk.path(STATE)).unwrap();
        }
        disk.run(&own.netns, command);
        bed.expect(&echo, &[]);
        assert_eq!((disk.listing("etc"), disk.listing("state")), (untouched.clone(), Vec::new()));
        assert_eq!(ruleset(&own), "");
    }
}

#[test]
fn a_node_that_cannot_have_the_unit_is_left_as_it_is_and_the_agent_says_so() {
    let mut bed = Bed::without_agents();
    let (own, other_kubelet) = (bed.node(ROUTED), Disk::without_systemd());
    fs::create_dir_all(other_kubelet.path("etc/systemd/system")).unwrap();
    for (disk, mounts, cause) in [
        (Disk::without_systemd(), read_only("etc"), "has no /etc/systemd/system"),
        (other_kubelet, String::new(), "systemd starts none of"),
        (Disk::new(), read_only("etc"), "Read-only file system"),
        (Disk::new(), read_only("state"), "state.json"),
        (Disk::new(), "mount --bind -o noexec etc etc".into(), "cannot run a program"),
    ] {
        let untouched = disk.listing("etc");
        let output = disk.command(&own.netns, &mounts).arg("install-boot-unit").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(disk.listing("etc"), untouched, "{cause}");

        disk.start_agent(&mut bed, ROUTED);
        disk.await_state("version", 1.into());
        bed.agent(ROUTED).process.await_log(cause);
        assert_eq!(bed.agent(ROUTED).metric("podfence_boot_covered"), 0.0);
        let diagnosis = disk.diagnosis(&bed);
        assert!(
            diagnosis.starts_with("warn: boot is not covered") && diagnosis.contains(cause),
            "{diagnosis}"
        );
        bed.machines[ROUTED].agent = None;
        let cleanup = disk.command(&own.netns, &read_only("etc")).arg("cleanup").output().unwrap();
        assert!(cleanup.status.success() && cleanup.stderr.is_empty(), "{cleanup:?}");
    }
}

#[test]
fn a_state_folder_that_cannot_be_written_harms_no_enforcement_and_is_reported() {
    let (mut bed, disk) = (Bed::without_agents(), Disk::new());
    let (pod, outside, own) = (bed.pod("a/pod", ROUTED), bed.outside.clone(), bed.node(ROUTED));
    disk.run(&own.netns, "install-boot-unit");
    bed.extra_flags = disk.flags();
    let mut command = disk.command(&own.netns, &read_only("state"));
    bed.machines[ROUTED].agent =
        Some(Agent::spawn(&own.netns, command.arg("agent").args(bed.agent_args(ROUTED))));
    // With no policy there is nothing new to write.
    bed.agent(ROUTED).await_metric("podfence_boot_covered", 1.0);
    bed.enforce(&[deny_all("a")], &[], &probes(&[(&pod, &outside, ECHO)]));
    bed.agent(ROUTED).await_metric("podfence_boot_covered", 0.0);
    bed.agent(ROUTED).process.await_log("Read-only file system");
    bed.agent(ROUTED).await_ready();
    assert!(disk.diagnosis(&bed).contains("has not written its state"));
}

#[test]
fn the_usual_state_folder_is_used_only_if_it_exists() {
    let (bed, disk) = (Bed::without_agents(), Disk::new());
    let (own, folder) = (bed.node(ROUTED), disk.path("state/kubelet/plugins/podfence"));
    let run_agent = || {
        let mut command = disk.command(&own.netns, "mount --bind state /var/lib");
        command.env_remove("PODFENCE_STATE_DIR").arg("agent").args(bed.agent_args(ROUTED));
        let agent = Agent::spawn(&own.netns, &mut command);
        agent.await_ready();
        assert!(agent.process.terminate().success());
    };
    run_agent();
    assert_eq!(disk.listing("state"), [""; 0].map(PathBuf::from));
    fs::create_dir_all(&folder).unwrap();
    run_agent();
    assert!(folder.join("state.json").is_file());
}
