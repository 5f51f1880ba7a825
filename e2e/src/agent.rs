//! The real `podfence` binary.

use std::{
    env,
    ffi::OsStr,
    io::{self, Read, Write},
    net::TcpStream,
    path::PathBuf,
    time::Duration,
};

use netns::Netns;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, eventually, tool};

const HEALTH_PORT: u16 = 20244;
const METRICS_PORT: u16 = 20245;

/// The binary that `E2E_PODFENCE` names, or the one of the same build profile as this test.
pub fn podfence() -> PathBuf {
    let beside = || env::current_exe().unwrap().parent().unwrap().with_file_name("podfence");
    let path = env::var_os("E2E_PODFENCE").map_or_else(beside, PathBuf::from);
    assert!(path.is_file(), "{} is missing: run `cargo build` first", path.display());
    path
}

pub struct Agent {
    pub process: Process,
    pub run_dir: TempDir,
    netns: Netns,
}

impl Agent {
    /// Starts an agent that has NET_ADMIN, no other capability and no environment.
    pub fn start(netns: &Netns, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::start_with("-all,+net_admin", netns, args)
    }

    /// `capabilities` is in the syntax of `setpriv`.
    pub fn start_with(
        capabilities: &str,
        netns: &Netns,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Self {
        let mut command = netns.command(tool("setpriv"));
        command.env_clear().args(["--inh-caps=-all", "--pdeathsig=keep", "--bounding-set", capabilities]);
        Self::spawn(netns, command.arg(podfence()).arg("agent").args(args))
    }

    /// Starts a command that ends up as an agent in the namespace.
    pub fn spawn(netns: &Netns, command: &mut std::process::Command) -> Self {
        let run_dir = tempfile::tempdir().unwrap();
        Self {
            process: Process::spawn(command.env("PODFENCE_RUN_DIR", run_dir.path())),
            run_dir,
            netns: netns.clone(),
        }
    }

    /// Runs another command of podfence beside this agent, and returns what it prints.
    pub fn run(&self, args: &[&str]) -> Result<String, String> {
        let output = self
            .netns
            .command(podfence())
            .env_clear()
            .env("PODFENCE_RUN_DIR", self.run_dir.path())
            .args(args)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// What `podfence flows` gives with these flags.
    pub fn flows(&self, flags: &[&str]) -> Vec<Value> {
        let lines = self.run(&[&["flows", "-o", "json"], flags].concat()).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for a flow that has the values of `wanted`, and returns it.
    #[track_caller]
    pub fn await_flow(&self, wanted: &Value) -> Value {
        fn holds(found: &Value, wanted: &Value) -> bool {
            wanted
                .as_object()
                .map_or(found == wanted, |fields| fields.iter().all(|(key, value)| holds(&found[key], value)))
        }
        eventually(|| {
            let flows = self.flows(&[]);
            flows
                .iter()
                .find(|flow| holds(flow, wanted))
                .cloned()
                .ok_or(format!("no {wanted} in {}", Value::from(&flows[..])))
        })
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run(&["status", "-o", "json"]).unwrap()).unwrap()
    }

    /// The status code and the body.
    pub fn get(&self, port: u16, path: &str) -> io::Result<(u16, String)> {
        let mut stream = self.netns.enter(|| TcpStream::connect(("127.0.0.1", port)))?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((head[9..12].parse().unwrap(), body.into()))
    }

    #[track_caller]
    pub fn await_ready(&self) {
        self.await_readiness(200, "ok");
    }

    /// Waits for `/readyz` to fail and to say this.
    #[track_caller]
    pub fn await_unready(&self, reason: &str) {
        self.await_readiness(503, reason);
        assert_eq!(self.get(HEALTH_PORT, "/healthz").unwrap().0, 200);
    }

    #[track_caller]
    fn await_readiness(&self, status: u16, text: &str) {
        eventually(|| match self.get(HEALTH_PORT, "/readyz") {
            Ok((code, body)) if code == status && body.contains(text) => Ok(()),
            other => Err(format!("/readyz does not say {text:?}: {other:?}")),
        });
    }

    /// Waits until the API server's policies are committed, and the conntrack scan that is then due has ended.
    #[track_caller]
    pub fn await_scan(&self) {
        self.run(&["wait", "--this-node", "--allow-audit"]).unwrap();
    }

    /// Waits until this many flows have been revoked in all. The counter moves before their marks are set.
    #[track_caller]
    pub fn await_revoked(&self, flows: usize) {
        self.await_at_least("podfence_revoked_flows_total", flows as f64);
        self.await_scan();
    }

    pub fn metrics(&self) -> String {
        eventually(|| self.get(METRICS_PORT, "/metrics")).1
    }

    /// The value of a series such as `podfence_events_total{kind="Pod"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let metrics = self.metrics();
        let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{metrics}")).parse().unwrap()
    }

    #[track_caller]
    pub fn await_at_least(&self, series: &str, least: f64) {
        eventually(|| {
            Some(self.metric(series))
                .filter(|value| *value >= least)
                .ok_or(format!("{series} is below {least}"))
        });
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, wanted: f64) {
        eventually(|| match self.metric(series) {
            value if value == wanted => Ok(()),
            value => Err(format!("{series} is {value}, not {wanted}")),
        });
    }
}
