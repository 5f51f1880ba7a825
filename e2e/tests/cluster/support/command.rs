//! Other programs. A command line is split at white space, and no shell reads it.

use std::{
    fmt::{self, Display},
    fs::{self, File},
    io::Write,
    process::Command,
    thread,
};

use jiff::Timestamp;
use nix::unistd::Pid;
use podfence_e2e::Process;
use serde_json::Value;

use super::state_dir;

/// Runs a command line that may fail.
macro_rules! try_run {
    ($($line:tt)*) => { crate::support::command::output(&format!($($line)*), &[]) };
}

/// Runs a command line that must succeed, and returns its standard output.
macro_rules! run {
    ($($line:tt)*) => { try_run!($($line)*).unwrap() };
}

pub struct Failure {
    pub code: Option<i32>,
    /// Standard output, and then standard error.
    pub output: String,
    line: String,
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` ended with {:?}\n{}", self.line, self.code, self.output)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// Appends to `tests.log`, with the time and the test's name.
pub fn log(text: &str) {
    let path = state_dir().with_file_name("logs/tests.log");
    let entry = format!("{:.3} {} {text}\n", Timestamp::now(), thread::current().name().unwrap_or("-"));
    File::options().create(true).append(true).open(path).unwrap().write_all(entry.as_bytes()).unwrap();
}

fn command(line: &str) -> Command {
    log(line);
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// Runs a command for three minutes at most. `arguments` follow the line, and are not split.
pub fn output(line: &str, arguments: &[&str]) -> Result<String, Failure> {
    let output = command(&format!("timeout --verbose -k 5 180 {line}")).args(arguments).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    if output.status.success() {
        return Ok(stdout);
    }
    let text = stdout + &String::from_utf8_lossy(&output.stderr);
    Err(Failure { code: output.status.code(), output: text, line: line.into() })
}

pub fn background(line: &str) -> Process {
    Process::spawn(&mut command(line))
}

/// The processes whose command lines match. The PID namespace holds this cluster's, and no others.
pub fn processes(matches: impl Fn(&str) -> bool) -> Vec<Pid> {
    state_dir();
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.map(Pid::from_raw).filter(|&pid| matches(&arguments_of(pid).join(" "))).collect()
}

/// It is empty once the process has ended.
pub fn arguments_of(pid: Pid) -> Vec<String> {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.split_terminator('\0').map(String::from).collect()
}

#[track_caller]
pub fn json(text: &str) -> Value {
    serde_json::from_str(text).expect(text)
}

/// Makes words of a command line.
pub fn words(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

/// Counts the lines that hold all of these parts.
pub fn count_lines(text: &str, parts: &[&str]) -> usize {
    text.lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
}

/// Calls a function on all items at once.
pub fn in_parallel<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    call: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    thread::scope(|scope| {
        let calls: Vec<_> = items.into_iter().map(|item| scope.spawn(|| call(item))).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    })
}
