//! Runs a command in a pod.

use std::{io, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use crate::RequestError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A proxy may cut a connection that is quiet for longer, and `kube` pings only once a minute.
const KEEPALIVE: Duration = Duration::from_secs(20);

/// Gives `on_line` each whole line of the output. The standard input stays open for as long as this
/// is polled, and gets an empty line whenever the command has been quiet.
pub(crate) async fn exec(
    pods: &kube::Api<Pod>,
    pod: &str,
    container: &str,
    command: Vec<&str>,
    mut on_line: impl FnMut(&[u8]),
) -> Result<(), RequestError> {
    let params = AttachParams::default().container(container).stdin(true);
    let mut process = timeout(CONNECT_TIMEOUT, pods.exec(pod, command, &params)).await??;
    let (Some(mut stdin), Some(stdout), Some(mut stderr), Some(status)) =
        (process.stdin(), process.stdout(), process.stderr(), process.take_status())
    else {
        unreachable!("every stream was asked for");
    };
    let (mut stdout, mut line, mut errors) = (BufReader::new(stdout), Vec::new(), Vec::new());
    let read_lines = async {
        loop {
            match timeout(KEEPALIVE, stdout.read_until(b'\n', &mut line)).await {
                Err(_) => stdin.write_all(b"\n").await?,
                Ok(Ok(_)) if line.ends_with(b"\n") => on_line(line.drain(..).as_slice()),
                Ok(end) => return end,
            }
        }
    };
    tokio::try_join!(read_lines, stderr.read_to_end(&mut errors))?;
    let Some(status) = status.await else {
        process.join().await.map_err(io::Error::other)?;
        return Err(RequestError::Command("the connection to its agent has ended".into()));
    };
    if status.status.as_deref() == Some("Success") {
        return Ok(());
    }
    let errors = String::from_utf8_lossy(&errors);
    let printed = errors.lines().find_map(|line| line.strip_prefix("error: "));
    Err(RequestError::Command(printed.or(status.message.as_deref()).unwrap_or("the command failed").into()))
}
