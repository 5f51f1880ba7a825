//! `diff` as text and Markdown.

use std::io;

use super::text::{Out, count, entities};
use crate::{diff::Diff, inventory::Gap, reach::Connection};

/// Of each kind, so that it fits a comment on a pull request.
const MAX_ROWS: usize = 150;

fn summary(diff: &Diff<'_>) -> String {
    match (diff.opened.len(), diff.closed.len()) {
        (0, 0) => "No connection changes.".into(),
        (opened, closed) => format!("{} opened, {closed} closed.", count(opened, "connection")),
    }
}

pub fn text(out: &mut impl Out, diff: &Diff<'_>) -> io::Result<()> {
    for (sign, connections) in [('+', &diff.opened), ('-', &diff.closed)] {
        for connection @ Connection { from, to, .. } in connections {
            let (from, to, ports) = (from.brief(), to.brief(), connection.describe_ports());
            out.line(format_args!("{sign} {from} -> {to} on {ports}"))?;
        }
    }
    out.line(summary(diff))
}

pub fn markdown(out: &mut impl Out, diff: &Diff<'_>, unknown: &[Gap]) -> io::Result<()> {
    out.line(format_args!("**podfence:** {}", summary(diff)))?;
    for (title, connections) in [("Opened", &diff.opened), ("Closed", &diff.closed)] {
        if !connections.is_empty() {
            writeln!(out, "\n#### {title}\n\n| From | To | Ports |\n|---|---|---|")?;
        }
        for connection in connections.iter().take(MAX_ROWS) {
            let cells = [connection.from.brief(), connection.to.brief(), connection.describe_ports()];
            out.line(format_args!("| {} |", cells.map(|cell| entities(&cell, "&")).join(" | ")))?;
        }
        if let more @ 1.. = connections.len().saturating_sub(MAX_ROWS) {
            out.line(format_args!("| and {more} more, which the other formats list | | |"))?;
        }
    }
    unknown.iter().try_for_each(|gap| out.line("").and_then(|()| out.line(entities(&gap.to_string(), "&"))))
}
