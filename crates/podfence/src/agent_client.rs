//! Asks the agent on this node, through its local socket.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::Path,
};

pub use agent::control::socket::*;
use agent::control::status::Status;
use anyhow::{Context, anyhow, ensure};
use policy::names::printable;

/// A socket that this user may not look at counts too, so that asking it says why.
pub fn has_socket(run_dir: &Path) -> bool {
    path(run_dir).is_ok_and(|path| !matches!(path.try_exists(), Ok(false)))
}

pub fn send(run_dir: &Path, request: &str) -> anyhow::Result<UnixStream> {
    let path = path(run_dir)?;
    let mut stream = UnixStream::connect(&path)
        .with_context(|| format!("no agent answers on {path:?} (run this in the agent's container)"))?;
    // As a cause, a broken pipe would be taken for that of the output, which is no failure.
    writeln!(stream, "{request}").map_err(|error| anyhow!("the agent did not answer: {error}"))?;
    Ok(stream)
}

/// For a request whose answer is a success or a reason.
pub fn order(run_dir: &Path, request: &str) -> anyhow::Result<()> {
    serde_json::from_str::<Result<(), String>>(&ask(run_dir, request)?)?
        .map_err(|reason| anyhow!(printable(&reason)))
}

pub fn ask(run_dir: &Path, request: &str) -> anyhow::Result<String> {
    let mut stream = send(run_dir, request)?;
    stream.set_read_timeout(Some(if request == CATCH_UP { CATCH_UP_TIMEOUT + TIMEOUT } else { TIMEOUT }))?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).context("the agent did not answer")?;
    ensure!(!answer.is_empty(), "the agent does not know the request {request:?}");
    Ok(answer)
}

pub fn status(run_dir: &Path) -> anyhow::Result<Status> {
    Ok(serde_json::from_str(&ask(run_dir, STATUS)?)?)
}
