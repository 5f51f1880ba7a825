//! The agent's local socket. A client sends one request on a line, and reads to the end.
//!
//! It is a file that only the agent's user can open, and not an abstract socket, which every
//! `hostNetwork` pod could reach.

use std::{
    fs::{self, DirBuilder, Permissions},
    io::{self, Read, Write},
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, PermissionsExt},
        net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};

pub const STATUS: &str = "status";
pub const METRICS: &str = "metrics";
pub const ARGUMENTS: &str = "arguments";
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// It is named for the network namespace, since each has its own table and its own agent.
pub fn path(run_dir: &Path) -> io::Result<PathBuf> {
    Ok(run_dir.join(format!("agent-{}.sock", fs::metadata("/proc/self/ns/net")?.ino())))
}

pub fn ask(run_dir: &Path, request: &str) -> anyhow::Result<String> {
    let path = path(run_dir)?;
    let mut stream = UnixStream::connect(&path)
        .with_context(|| format!("no agent answers on {path:?} (run this in the agent's container)"))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut answer = String::new();
    writeln!(stream, "{request}")
        .and_then(|()| stream.read_to_string(&mut answer))
        .context("the agent did not answer")?;
    ensure!(!answer.is_empty(), "the agent does not know the request {request:?}");
    Ok(answer)
}

/// Removes the socket's file when dropped.
pub struct Bound(PathBuf);

impl Drop for Bound {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Takes over a file that a killed agent left, but not one that an agent still answers on.
pub fn bind(run_dir: &Path) -> io::Result<(UnixListener, Bound)> {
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
