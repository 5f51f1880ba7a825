//! `podfence reach`

use std::io::{self, IsTerminal};

use itertools::Either;
use workbench::{
    inventory::Scope,
    matrix::Matrix,
    reach::{Selectors, reach},
    render::reach::{csv, json, table},
};

use super::{
    input::{Input, check_gaps},
    output::{Answer, Progress, print},
};
use crate::formats::yaml;

const PROGRESS_EVERY: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// A table for people, or CSV, JSON or YAML for programs
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(aliases = ["text", "wide"])]
    Table,
    Csv,
    Json,
    Yaml,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let loaded = args.input.load_in_force(Scope::Workloads, &[])?;
    let classes = loaded.classes();
    let is_complete = check_gaps(&[&classes])?;
    let matrix = Matrix::new(&classes);
    let progress = (!io::stdout().is_terminal()).then(Progress::start);
    let connections = reach(&matrix, args.input.namespace()).enumerate().map(|(index, connection)| {
        if let Some(progress) = progress.as_ref().filter(|_| index % PROGRESS_EVERY == 0) {
            progress.say(format!("{index} connections"));
        }
        connection
    });
    let selectors = Selectors::new(&matrix);
    let lists = [Either::Left(connections), Either::Right(selectors.connections(args.input.namespace()))];
    print(|out| match args.output {
        Format::Table => table(out, lists, &loaded.inventory, &selectors),
        Format::Csv => csv(out, lists.into_iter().flatten()),
        Format::Json => json(out, lists, &loaded.inventory),
        Format::Yaml => yaml(out, |out| json(out, lists, &loaded.inventory)),
    })?;
    Ok(Answer::of(false, is_complete))
}
