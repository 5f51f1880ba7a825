//! `diff` as text and Markdown.

use std::io;

use itertools::Itertools;

use super::text::{Out, count, entities};
use crate::{
    diff::{Diff, Line, SelectorChange},
    inventory::Gap,
};

/// Of each table, so that it fits a comment on a pull request.
const MAX_ROWS: usize = 150;
const MAX_BYTES: usize = 15_000;
/// Of the list in one cell.
const MAX_ITEMS: usize = 50;

fn summary(diff: &Diff<'_>) -> String {
    let none =
        if diff.changed_flags.is_empty() { "No connection" } else { "Apart from the flags, no connection" };
    let of_others = match (diff.opened_selectors.len(), diff.closed_selectors.len()) {
        (0, 0) => String::new(),
        (opened, closed) => format!(" For other pods, {opened} opened and {closed} closed."),
    };
    match (diff.opened.len(), diff.closed.len()) {
        (0, 0) if of_others.is_empty() => format!("{none} changes."),
        (0, 0) => format!("{none} between the workloads of the input changes.{of_others}"),
        (opened, closed) => format!("{} opened, {closed} closed.{of_others}", count(opened, "connection")),
    }
}

/// Those of the input and those of other pods, first the opened and then the closed ones.
fn lines(diff: &Diff<'_>) -> [Vec<Line>; 4] {
    let of_selectors = |changes: &[SelectorChange<'_>]| {
        let each = changes.iter().map(SelectorChange::describe);
        each.map(|[from, to, ports]| Line { from, to, ports, except: Vec::new() }).collect()
    };
    [
        diff.opened.lines(),
        of_selectors(&diff.opened_selectors),
        diff.closed.lines(),
        of_selectors(&diff.closed_selectors),
    ]
}

pub fn text(out: &mut impl Out, diff: &Diff<'_>) -> io::Result<()> {
    diff.changed_flags.iter().try_for_each(|change| out.line(format_args!("~ {change}")))?;
    for (sign, lines) in ['+', '+', '-', '-'].into_iter().zip(lines(diff)) {
        for Line { from, to, ports, except } in lines {
            out.line(format_args!("{sign} {from} -> {to} on {ports}"))?;
            except.iter().try_for_each(|[from, to]| out.line(format_args!("    but not {from} -> {to}")))?;
        }
    }
    out.line(summary(diff))
}

pub fn markdown(out: &mut impl Out, diff: &Diff<'_>, unknown: &[Gap]) -> io::Result<()> {
    out.line(format_args!("**podfence:** {}", summary(diff)))?;
    for change in &diff.changed_flags {
        out.line("").and_then(|()| out.line(entities(&change.to_string(), "&")))?;
    }
    let titles = ["Opened", "Opened for other pods", "Closed", "Closed for other pods"];
    for (title, lines) in titles.into_iter().zip(lines(diff)).filter(|(_, lines)| !lines.is_empty()) {
        writeln!(out, "\n#### {title}\n\n| From | To | Ports |\n|---|---|---|")?;
        let mut rows = lines.into_iter().flat_map(|Line { from, to, ports, except }| {
            let except = except.into_iter().map(|[from, to]| [format!("but not {from}"), to, String::new()]);
            [[from, to, ports]].into_iter().chain(except)
        });
        let mut written = 0;
        for [from, to, ports] in rows.by_ref().take(MAX_ROWS) {
            let row = [shortened(&from), shortened(&to), ports].map(|cell| entities(&cell, "&")).join(" | ");
            out.line(format_args!("| {row} |"))?;
            written += row.len();
            if written > MAX_BYTES {
                break;
            }
        }
        if let more @ 1.. = rows.count() {
            out.line(format_args!("| and {more} more, which the other formats list | | |"))?;
        }
    }
    unknown.iter().try_for_each(|gap| out.line("").and_then(|()| out.line(entities(&gap.to_string(), "&"))))
}

fn shortened(list: &str) -> String {
    let mut items = list.split(", ");
    let first = items.by_ref().take(MAX_ITEMS).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
