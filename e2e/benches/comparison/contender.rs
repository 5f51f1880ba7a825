//! The agents that are measured. A peer, or another build of podfence, is one only if its binary is given.

use std::{env, fs, os::unix::process::CommandExt, path::PathBuf, process::Command};

use fixtures::{NODES, workload::NODE};
use netns::Netns;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use podfence_e2e::{Process, podfence, tool};
use tempfile::TempDir;

use crate::{cluster::Cluster, felix};

/// An agent gets folders of its own, no eBPF or cgroup files, and no sysctl outside its network.
const CONFINE: &str = "
    for folder in /run /var/lib /var/log /sys/fs; do mount -t tmpfs tmpfs $folder; done
    mkdir -p /run/calico /var/lib/calico /var/lib/cni/results
    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
    exec setpriv --inh-caps=-all --pdeathsig=keep --bounding-set=-all,+net_admin,+net_raw \"$@\"";

pub enum Contender {
    Podfence { name: &'static str, program: PathBuf },
    KubeRouter(PathBuf),
    Felix { program: PathBuf, nftables: bool },
}

pub struct Running {
    pub process: Process,
    command: Command,
    _folder: TempDir,
}

impl Contender {
    pub const PODFENCE: &str = "podfence";
    pub const BASELINE: &str = "baseline";

    /// This build comes first.
    pub fn all() -> Vec<Self> {
        let given = |variable| env::var_os(variable).map(|path| fs::canonicalize(path).expect(variable));
        let felix = |program: PathBuf| {
            [true, false].map(|nftables| Self::Felix { program: program.clone(), nftables })
        };
        let peers = given("BENCH_FELIX")
            .into_iter()
            .flat_map(felix)
            .chain(given("BENCH_KUBE_ROUTER").map(Self::KubeRouter));
        let builds = [(Self::PODFENCE, Some(podfence())), (Self::BASELINE, given("BENCH_BASELINE"))];
        let builds =
            builds.into_iter().filter_map(|(name, program)| Some(Self::Podfence { name, program: program? }));
        builds.chain(peers).collect()
    }

    pub fn is_podfence(&self) -> bool {
        matches!(self, Self::Podfence { .. })
    }

    pub fn is_felix(&self) -> bool {
        matches!(self, Self::Felix { .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Podfence { name, .. } => name,
            Self::KubeRouter(_) => "kube-router",
            Self::Felix { nftables: true, .. } => "Felix, nftables",
            Self::Felix { nftables: false, .. } => "Felix, iptables",
        }
    }

    /// Whether its log says that it has written its first rules. Only Felix's and podfence's do.
    pub fn has_started(&self, log: &str) -> bool {
        match self {
            Self::Felix { .. } => log.contains("Completed first update to dataplane"),
            _ => log.lines().any(|line| line.ends_with("INFO ready")),
        }
    }

    pub fn prepare(&self, cluster: &Cluster) {
        if self.is_felix() {
            felix::prepare(&cluster.control.api);
        }
    }

    pub fn start(&self, node: &Netns, cluster: &Cluster) -> Running {
        self.start_as(NODES[NODE], &[], node, cluster)
    }

    /// Only podfence takes the name and the flags.
    pub fn start_as(&self, name: &str, flags: &[&str], node: &Netns, cluster: &Cluster) -> Running {
        let folder = tempfile::tempdir().unwrap();
        let kubeconfig = folder.path().join("kubeconfig");
        // The peers read more kinds than the test bed's role allows.
        let user = if self.is_podfence() { "podfence" } else { "admin" };
        fs::write(&kubeconfig, cluster.control.kubeconfig(user)).unwrap();
        let mut command = node.command(tool("unshare"));
        command.process_group(0).env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.args(["--mount", "sh", "-ec", CONFINE, "sh"]);
        match self {
            Self::Podfence { program, .. } => {
                command
                    .arg(program)
                    .args(["agent", "--node-name", name, "--kubeconfig"])
                    .arg(kubeconfig)
                    .args(flags);
            }
            // Its router would ask a cloud's metadata address.
            Self::KubeRouter(program) => {
                command.arg(program).args([
                    "--run-firewall=true",
                    "--run-router=false",
                    "--run-service-proxy=false",
                ]);
                command.args(["--enable-ipv6=true", "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112"]);
                command.args(["--hostname-override", NODES[NODE], "--kubeconfig"]).arg(kubeconfig);
            }
            Self::Felix { program, nftables } => {
                felix::configure(command.arg(program), &kubeconfig, *nftables)
            }
        }
        Running { process: Process::spawn(&mut command), command, _folder: folder }
    }
}

/// A peer's children must not work on while the next agent is measured.
impl Drop for Running {
    fn drop(&mut self) {
        _ = killpg(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGKILL);
    }
}

impl Running {
    /// Starts it again if it has asked for that, and says so.
    pub fn revive(&mut self) -> bool {
        let Some(status) = self.process.exit_status() else { return false };
        assert_eq!(status.code(), Some(felix::RESTART), "the agent has ended");
        self.process = Process::spawn(&mut self.command);
        true
    }
}
