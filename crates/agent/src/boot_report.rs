//! What the init container tells the agent and the doctor, which cannot see the node's `/etc`.
//!
//! It is kept in the run folder, so it lasts as long as the pod.

use std::{fs, io, path::Path};

use crate::files;

const FILE: &str = "boot-unit.json";
const MOST_BYTES: usize = 16 * 1024;

/// The boot unit is installed, or else this is why not.
pub type Report = Result<(), String>;

pub fn write(run_dir: &Path, report: &Report) -> io::Result<()> {
    fs::create_dir_all(run_dir)?;
    files::write(&run_dir.join(FILE), 0o600, &*serde_json::to_vec(report)?)
}

/// `None` if nothing has tried to install the unit.
pub fn read(run_dir: &Path) -> Option<Report> {
    serde_json::from_slice(&files::read(&run_dir.join(FILE), MOST_BYTES).ok()?).ok()
}
