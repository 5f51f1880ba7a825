//! `diff` as text and Markdown.

use std::io;

use super::text::{Out, count, entities};
use crate::{
    diff::{Diff, SelectorChange},
    inventory::Gap,
    reach::Connection,
};

/// Of each kind, so that it fits a comment on a pull request.
const MAX_ROWS: usize = 150;

fn summary(diff: &Diff<'_>) -> String {
    let of_input = match (diff.opened.len(), diff.closed.len()) {
        _ if diff.is_empty() => return "No connection changes.".into(),
        (0, 0) => "No connection between the workloads of the input changes.".into(),
        (opened, closed) => format!("{} opened, {closed} closed.", count(opened, "connection")),
    };
    match (diff.opened_selectors.len(), diff.closed_selectors.len()) {
        (0, 0) => of_input,
        (opened, closed) => format!("{of_input} For other pods, {opened} opened and {closed} closed."),
    }
}

/// The source, the destination and the ports of each.
fn rows(
    connections: &[Connection<'_>],
    selectors: &[SelectorChange<'_>],
) -> impl Iterator<Item = [String; 3]> {
    let row = |each: &Connection<'_>| [each.from.brief(), each.to.brief(), each.describe_ports()];
    connections.iter().map(row).chain(selectors.iter().map(SelectorChange::describe))
}

pub fn text(out: &mut impl Out, diff: &Diff<'_>) -> io::Result<()> {
    let (opened, closed) =
        (rows(&diff.opened, &diff.opened_selectors), rows(&diff.closed, &diff.closed_selectors));
    for (sign, rows) in [('+', opened), ('-', closed)] {
        for [from, to, ports] in rows {
            out.line(format_args!("{sign} {from} -> {to} on {ports}"))?;
        }
    }
    out.line(summary(diff))
}

pub fn markdown(out: &mut impl Out, diff: &Diff<'_>, unknown: &[Gap]) -> io::Result<()> {
    out.line(format_args!("**podfence:** {}", summary(diff)))?;
    for (title, connections, selectors) in [
        ("Opened", &diff.opened[..], &[][..]),
        ("Opened for other pods", &[], &diff.opened_selectors),
        ("Closed", &diff.closed, &[]),
        ("Closed for other pods", &[], &diff.closed_selectors),
    ] {
        let total = connections.len() + selectors.len();
        if total > 0 {
            writeln!(out, "\n#### {title}\n\n| From | To | Ports |\n|---|---|---|")?;
        }
        for cells in rows(connections, selectors).take(MAX_ROWS) {
            out.line(format_args!("| {} |", cells.map(|cell| entities(&cell, "&")).join(" | ")))?;
        }
        if let more @ 1.. = total.saturating_sub(MAX_ROWS) {
            out.line(format_args!("| and {more} more, which the other formats list | | |"))?;
        }
    }
    unknown.iter().try_for_each(|gap| out.line("").and_then(|()| out.line(entities(&gap.to_string(), "&"))))
}
