//! Writes text that may hold any name from a cluster.

use std::{
    fmt::Display,
    io::{self, Write},
};

use policy::{
    Policy,
    names::{printable, printable_json},
};
use serde::Serialize;

use crate::{draft, inventory::Gap};

pub trait Out: Write + Sized {
    /// One line, whatever the names in it hold.
    fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self, "{}", printable(&text.to_string()))
    }

    fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        writeln!(self, "{}", printable_json(&serde_json::to_string_pretty(value)?))
    }

    /// An answer's own fields, and what could not be read.
    fn json_with_gaps(&mut self, answer: &impl Serialize, unknown: &[Gap]) -> io::Result<()> {
        #[derive(Serialize)]
        struct Json<'a, T> {
            #[serde(flatten)]
            answer: &'a T,
            unknown: &'a [Gap],
        }
        self.json(&Json { answer, unknown })
    }

    fn policies(&mut self, policies: &[Policy], cluster_policy_version: &str) -> io::Result<()> {
        for policy in policies {
            self.line("---")?;
            draft::yaml(policy, cluster_policy_version)
                .map_err(io::Error::other)?
                .lines()
                .try_for_each(|line| self.line(line))?;
        }
        Ok(())
    }
}

impl<W: Write> Out for W {}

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
