//! The folders in which podfence keeps files on the node.

use std::path::{Path, PathBuf};

use agent::state::StateDir;
use clap::{
    Args,
    builder::{OsStringValueParser, TypedValueParser},
};

#[derive(Args)]
pub struct StateFolder {
    /// Where the agent records what the boot unit closes, or "" for nowhere [default: /var/lib/kubelet/plugins/podfence, if it exists]
    #[arg(long, env = "PODFENCE_STATE_DIR", value_name = "FOLDER", value_parser = OsStringValueParser::new().map(PathBuf::from))]
    state_dir: Option<PathBuf>,
}

impl StateFolder {
    pub fn get(&self) -> Option<StateDir> {
        let folder = self.state_dir.as_deref().unwrap_or(Path::new(StateDir::DEFAULT));
        (!folder.as_os_str().is_empty()).then(|| StateDir(folder.into()))
    }

    /// An agent creates no folder on the host that it was not given.
    pub fn if_given_or_present(&self) -> Option<StateDir> {
        self.get().filter(|folder| self.state_dir.is_some() || folder.0.is_dir())
    }
}

#[derive(Args)]
pub struct EtcDir {
    /// Where the node's /etc is mounted, which holds the boot unit
    #[arg(long, env = "PODFENCE_ETC_DIR", value_name = "FOLDER", default_value = EtcDir::DEFAULT)]
    pub etc_dir: PathBuf,
}

impl EtcDir {
    pub const DEFAULT: &str = "/etc";
}
