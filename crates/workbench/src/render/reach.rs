//! Connections as a table, CSV and JSON. The list can be far larger than its input, so it is never held whole.

use std::io;

use policy::names::{printable, printable_json};

use super::text::Out;
use crate::{
    inventory::Inventory,
    reach::{Connection, ConnectionPeer, Selectors},
};

/// A table's columns have room for a name, or for so much of a list of ranges.
const MIN_WIDTH: usize = 24;

/// The connections of selectors, whose names are longer, have a table of their own.
pub fn table<'a>(
    out: &mut impl Out,
    [connections, of_selectors]: [impl Iterator<Item = Connection<'a>>; 2],
    inventory: &Inventory,
    selectors: &Selectors<'_>,
) -> io::Result<()> {
    let names = inventory.workloads.iter().map(|workload| workload.id.to_string().len());
    let width = names.fold(MIN_WIDTH, usize::max);
    let (mut connections, mut of_selectors) = (connections.peekable(), of_selectors.peekable());
    if of_selectors.peek().is_none() {
        return rows(out, connections, width);
    }
    if connections.peek().is_some() {
        rows(out, connections, width).and_then(|()| out.line(""))?;
    }
    rows(out, of_selectors, selectors.ends().map(|end| end.to_string().len()).fold(width, usize::max))
}

fn rows<'a>(
    out: &mut impl Out,
    mut connections: impl Iterator<Item = Connection<'a>>,
    width: usize,
) -> io::Result<()> {
    let width = width.min(120);
    let mut row =
        |from: &str, to: &str, ports: &str| out.line(format_args!("{from:width$}  {to:width$}  {ports}"));
    row("FROM", "TO", "PORTS")?;
    connections.try_for_each(|connection| {
        row(&connection.from.brief(), &connection.to.brief(), &connection.describe_ports())
    })
}

pub fn csv<'a>(out: &mut impl Out, connections: impl Iterator<Item = Connection<'a>>) -> io::Result<()> {
    // A spreadsheet would run a cell that starts as a formula does.
    let cell = |end: &ConnectionPeer<'_>| match printable(&end.to_string()) {
        text if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        text => text,
    };
    let mut writer = csv::Writer::from_writer(out);
    let mut row = |cells: [&str; 5]| {
        writer.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    row(["from", "to", "ports", "other_protocols", "partly"])?;
    for each in connections {
        let (names, others) =
            (printable(&each.port_names().join(" ")), each.ports.contains(None).to_string());
        row([&cell(&each.from), &cell(&each.to), &names, &others, &each.partly.to_string()])?;
    }
    writer.flush()
}

pub fn json<'a>(
    out: &mut impl Out,
    [connections, of_selectors]: [impl Iterator<Item = Connection<'a>>; 2],
    inventory: &Inventory,
) -> io::Result<()> {
    write!(out, "{{\"connections\": ")?;
    json_list(out, connections)?;
    let mut of_selectors = of_selectors.peekable();
    if of_selectors.peek().is_some() {
        write!(out, ", \"selectorConnections\": ")?;
        json_list(out, of_selectors)?;
    }
    if !inventory.gaps.is_empty() {
        write!(out, ", \"unknown\": {}", printable_json(&serde_json::to_string(&inventory.gaps)?))?;
    }
    writeln!(out, "}}")
}

/// One connection to a line.
fn json_list<'a>(out: &mut impl Out, connections: impl Iterator<Item = Connection<'a>>) -> io::Result<()> {
    write!(out, "[")?;
    for (index, connection) in connections.enumerate() {
        out.write_all(if index == 0 { b"\n  " } else { b",\n  " })?;
        out.write_all(printable_json(&serde_json::to_string(&connection)?).as_bytes())?;
    }
    write!(out, "\n]")
}
