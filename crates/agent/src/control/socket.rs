//! The agent's local socket. A client sends one request on a line, and reads to the end.
//!
//! It is a file that only the agent's user can open, and not an abstract socket, which every
//! `hostNetwork` pod could reach.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, PermissionsExt},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    time::Duration,
};

pub const STATUS: &str = "status";
pub const METRICS: &str = "metrics";
pub const ARGUMENTS: &str = "arguments";
/// With a time in milliseconds, or 0 to end a pause.
pub const PAUSE: &str = "pause";
/// Answered once the kernel has the policies as they were when it was asked.
pub const CATCH_UP: &str = "catch-up";
/// With an age in milliseconds. The answer is a flow on each line.
pub const FLOWS: &str = "flows";
/// The same, and then each new one.
pub const FOLLOW: &str = "follow";
pub const LONGEST_PAUSE: Duration = Duration::from_secs(168 * 3600);
pub const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(20);
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// It is named for the network namespace, since each has its own table and its own agent.
pub fn path(run_dir: &Path) -> io::Result<PathBuf> {
    Ok(run_dir.join(format!("agent-{}.sock", fs::metadata("/proc/self/ns/net")?.ino())))
}

/// Removes the socket's file when dropped.
pub(crate) struct Bound(PathBuf);

impl Drop for Bound {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Takes over a file that a killed agent left, but not one that an agent still answers on.
pub(crate) fn bind(run_dir: &Path) -> io::Result<(UnixListener, Bound)> {
    DirBuilder::new().recursive(true).mode(0o700).create(run_dir)?;
    let path = path(run_dir)?;
    if UnixStream::connect(&path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        fs::remove_file(&path)?;
    }
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok((listener, Bound(path)))
}
