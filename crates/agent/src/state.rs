//! The state folder: what the boot unit needs to close the pods before any agent runs.
//!
//! The file is a stable format. A later version may add fields, and must keep the meaning of these, so
//! every release obeys the fields that it knows. That the file exists means that podfence is installed.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::files;

const FILE: &str = "state.json";
const MODE: u32 = 0o600;
const VERSION: u32 = 1;
const MOST_BYTES: usize = 64 * 1024;
/// No pod range is this wide, and closing one that is would cut the node itself off.
const SHORTEST_PREFIX: u8 = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub version: u32,
    /// Whether addresses in the pod ranges that no pod has claimed are denied.
    pub default_deny: bool,
    pub pod_ranges: Vec<IpNet>,
    /// Whether other nodes' pods are in them too, so that they are closed only on the links of local pods.
    #[serde(default)]
    pub shared_ranges: bool,
    pub pod_bridges: Vec<String>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            version: VERSION,
            default_deny: false,
            pod_ranges: Vec::new(),
            shared_ranges: false,
            pod_bridges: Vec::new(),
        }
    }
}

impl State {
    fn check(&self) -> io::Result<()> {
        let is_interface = |name: &str| {
            (1..libc::IFNAMSIZ).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"/:".contains(&byte))
        };
        let fault = if let Some(range) = self.pod_ranges.iter().find(|it| it.prefix_len() < SHORTEST_PREFIX) {
            format!("the pod range {range} is wider than a /{SHORTEST_PREFIX}")
        } else if let Some(name) = self.pod_bridges.iter().find(|name| !is_interface(name)) {
            format!("{name:?} is no name of an interface")
        } else if self.default_deny && self.pod_ranges.is_empty() {
            "the default deny has no pod range".into()
        } else {
            return Ok(());
        };
        Err(io::Error::new(ErrorKind::InvalidData, fault))
    }

    fn to_json(&self) -> io::Result<Vec<u8>> {
        self.check()?;
        Ok([serde_json::to_vec_pretty(self)?, b"\n".into()].concat())
    }
}

#[derive(Clone, Debug)]
pub struct StateDir(pub PathBuf);

impl StateDir {
    /// `k3s-uninstall.sh` and `kubeadm reset` remove it with the rest of kubelet's folder.
    pub const DEFAULT: &str = "/var/lib/kubelet/plugins/podfence";

    pub fn file(&self) -> PathBuf {
        self.0.join(FILE)
    }

    pub fn flows_file(&self) -> PathBuf {
        self.0.join("flows.jsonl")
    }

    /// `None` if podfence is not installed. The agent writes the file and root reads it, so nothing in it
    /// is trusted.
    pub fn read(&self) -> io::Result<Option<State>> {
        let is_dangling = |path: &Path| path.is_symlink() && !path.exists();
        let bytes = match files::read(&self.file(), MOST_BYTES) {
            // A link may lead to a disk that is not mounted yet.
            Err(error) if error.kind() == ErrorKind::NotFound && !self.0.ancestors().any(is_dangling) => {
                return Ok(None);
            }
            bytes => bytes?,
        };
        let state: State = serde_json::from_slice(&bytes)?;
        state.check().map(|()| Some(state))
    }

    pub fn write(&self, state: &State) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        files::write(&self.file(), MODE, &*state.to_json()?)
    }

    /// Says that podfence is installed, and closes nothing. It leaves a state that is there.
    pub fn initialize(&self) -> io::Result<()> {
        if self.file().symlink_metadata().is_ok() {
            return Ok(());
        }
        fs::create_dir_all(&self.0)?;
        files::write_if_absent(&self.file(), MODE, &*State::default().to_json()?)
    }

    /// Those that a killed writer has left, if they are so old.
    pub fn remove_temporary_files(&self, age: Duration) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            let is_old = modified.is_ok_and(|time| time.elapsed().unwrap_or_default() >= age);
            if is_old && entry.file_name().to_string_lossy().starts_with(files::TEMPORARY_PREFIX) {
                _ = fs::remove_file(entry.path());
            }
        }
    }

    /// It leaves the folder, which is a mount point in a container.
    pub fn remove(&self) -> io::Result<()> {
        self.remove_temporary_files(Duration::ZERO);
        files::remove(&self.file()).and(files::remove(&self.flows_file()))
    }
}
