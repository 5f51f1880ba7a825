//! Other programs, and waiting.

use std::{
    env,
    fmt::Display,
    fs,
    io::{Seek, Write},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use netns::Netns;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::NamedTempFile;

/// Tries until it succeeds, and panics with the last error if that takes too long.
#[track_caller]
pub fn eventually<T, E: Display>(attempt: impl FnMut() -> Result<T, E>) -> T {
    within(90, attempt)
}

/// As [`eventually`], for at most so many seconds.
#[track_caller]
pub fn within<T, E: Display>(seconds: u64, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(started.elapsed().as_secs() < seconds, "after {seconds} s: {error}"),
        }
        thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// Finds a program in the folder that `KUBEBUILDER_ASSETS` names, or on `PATH`.
pub fn tool(name: &str) -> PathBuf {
    let lists = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(env::var_os);
    let folders = lists.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>());
    let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing: e2e/test.sh installs it"))
}

/// Runs `nft` in a namespace, and returns what it prints.
#[track_caller]
pub fn nft(netns: &Netns, args: &[&str], input: &str) -> String {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let output = netns.command(tool("nft")).args(args).stdin(stdin).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "nft {args:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `ip` in a namespace, and returns what it prints.
#[track_caller]
pub fn ip(netns: &Netns, args: &str) -> String {
    let output = netns.command(tool("ip")).args(args.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {args}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A running program. It is killed when dropped, and its log is printed if a test is failing.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn().unwrap();
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(|| self.log().contains(text).then_some(()).ok_or(format!("{text:?} is not in the log")));
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id().cast_signed()), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn terminate(mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        eventually(|| self.exit_status().ok_or("it is still running"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- end of the log of process {}\n{}",
                self.id(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
