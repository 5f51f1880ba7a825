//! Standard output, warnings, progress and the exit code.

use std::{
    fmt::Display,
    io::{self, BufWriter, StdoutLock, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish};
use policy::names::printable;

/// The exit code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    /// Allowed, the same, or clean.
    Yes = 0,
    No = 1,
    Unknown = 2,
}

impl Answer {
    /// What has been found stands, whatever else is unknown.
    pub fn of(found: bool, is_complete: bool) -> Self {
        match (found, is_complete) {
            (true, _) => Self::No,
            (false, true) => Self::Yes,
            (false, false) => Self::Unknown,
        }
    }
}

/// A reader such as `head` may leave early, and that changes no exit code.
pub fn print(write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out)
        .and_then(|()| out.flush())
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

pub fn warn(message: impl Display) {
    _ = writeln!(io::stderr(), "warning: {}", printable(&message.to_string()));
}

/// A spinner on standard error if that is a terminal, until it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start() -> Self {
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        Self(spinner)
    }

    pub fn during<T>(what: &str, work: impl FnOnce() -> T) -> T {
        let progress = Self::start();
        progress.say(what.into());
        work()
    }

    pub fn say(&self, message: String) {
        self.0.set_message(printable(&message));
    }
}
