//! `podfence reach`

use std::io::{self, IsTerminal, Write};

use loader::survey::Scope;
use policy::inventory::Inventory;
use workbench::{Connection, Endpoint, Matrix, reach};

use super::{
    Answer,
    input::{Input, vouch},
    output::{Out, Progress, print},
};

/// A table's columns have room for a name, or for so much of a list of ranges.
const NARROWEST: usize = 24;
const PROGRESS_EVERY: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// A table for people, or CSV or JSON for programs
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Table,
    Csv,
    Json,
}

/// The list can be far larger than its input, so it is never held whole.
pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let loaded = args.input.load(Scope::Workloads, [])?;
    let scene = loaded.scene();
    let is_complete = vouch(&[&scene])?;
    let matrix = Matrix::new(&scene);
    let progress = (!io::stdout().is_terminal()).then(Progress::start);
    let connections = reach(&matrix, args.input.namespace()).enumerate().map(|(index, connection)| {
        progress
            .iter()
            .filter(|_| index % PROGRESS_EVERY == 0)
            .for_each(|progress| progress.say(format!("{index} connections")));
        connection
    });
    print(|out| match args.output {
        Format::Table => table(out, connections, &loaded.inventory),
        Format::Csv => csv(out, connections),
        Format::Json => json(out, connections, &loaded.inventory),
    })?;
    Ok(Answer::of(false, is_complete))
}

fn table<'a>(
    out: &mut Out,
    mut connections: impl Iterator<Item = Connection<'a>>,
    inventory: &Inventory,
) -> io::Result<()> {
    let width = inventory
        .workloads
        .iter()
        .map(|workload| workload.id.to_string().len())
        .fold(NARROWEST, usize::max)
        .min(120);
    let mut row =
        |from: &str, to: &str, ports: &str| out.line(format_args!("{from:width$}  {to:width$}  {ports}"));
    row("FROM", "TO", "PORTS")?;
    connections.try_for_each(|connection| {
        row(&connection.from.brief(), &connection.to.brief(), &connection.ports_in_words())
    })
}

fn csv<'a>(out: &mut Out, connections: impl Iterator<Item = Connection<'a>>) -> io::Result<()> {
    // A spreadsheet would run a cell that starts as a formula does.
    let cell = |end: &Endpoint<'_>| match end.to_string() {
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
    for Connection { from, to, ports, partly } in connections {
        row([
            &cell(&from),
            &cell(&to),
            &ports.names().join(" "),
            &ports.contains(None).to_string(),
            &partly.to_string(),
        ])?;
    }
    writer.flush()
}

/// One connection to a line.
fn json<'a>(
    out: &mut Out,
    connections: impl Iterator<Item = Connection<'a>>,
    inventory: &Inventory,
) -> io::Result<()> {
    write!(out, "{{\"connections\": [")?;
    for (index, connection) in connections.enumerate() {
        out.write_all(if index == 0 { b"\n  " } else { b",\n  " })?;
        serde_json::to_writer(&mut *out, &connection)?;
    }
    write!(out, "\n]")?;
    if !inventory.gaps.is_empty() {
        write!(out, ", \"unknown\": {}", serde_json::to_string(&inventory.gaps)?)?;
    }
    writeln!(out, "}}")
}
