//! Writing answers, warnings and progress.

use std::{
    fmt::Display,
    io::{self, BufWriter, StdoutLock, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;

use agent::printable;

pub struct Out(BufWriter<StdoutLock<'static>>);

/// A reader such as `head` may leave early, and that changes no exit code.
pub fn print(write: impl FnOnce(&mut Out) -> io::Result<()>) -> io::Result<()> {
    let mut out = Out(BufWriter::new(io::stdout().lock()));
    write(&mut out)
        .and_then(|()| out.flush())
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

impl Out {
    /// One line, whatever the names in it hold.
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self, "{}", printable(&text.to_string()))
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *self, value)?;
        writeln!(self)
    }

    pub fn policies(&mut self, policies: &[policy::Policy]) -> io::Result<()> {
        policies.iter().try_for_each(|policy| {
            write!(self, "---\n{}", loader::writing::yaml(policy).map_err(io::Error::other)?)
        })
    }
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn warn(message: impl Display) {
    _ = writeln!(io::stderr(), "warning: {}", printable(&message.to_string()));
}

/// Writes every character that might mean something to Markdown or Mermaid as `{prefix}#NUMBER;`.
pub fn entities(text: &str, prefix: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " /.,-()→×".contains(c);
    printable(text)
        .chars()
        .map(|c| if is_plain(c) { c.into() } else { format!("{prefix}#{};", u32::from(c)) })
        .collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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
