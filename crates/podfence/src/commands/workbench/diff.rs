//! `podfence diff`

use std::{io, path::PathBuf, slice};

use anyhow::{bail, ensure};
use loader::survey::{Scope, Survey};
use policy::inventory::Gap;
use serde::Serialize;
use workbench::{Connection, Diff, Matrix, Scene, diff};

use super::{
    Answer,
    input::{Input, lay, path, vouch},
    output::{Out, Progress, count, entities, print},
};

/// Of each kind, so that it fits a comment on a pull request.
const MOST_ROWS: usize = 150;

#[derive(clap::Args)]
#[command(after_help = "\
Forms:
  podfence diff OLD NEW               two sets of files, both over those of -f
  podfence diff NEW                   the cluster, or -f, and a set of files that replaces it all
  podfence diff --with CHANGE         the cluster, or -f, and the same with the files applied
  podfence diff -f CHANGE             as `kubectl diff -f`: the cluster, with the files applied")]
pub struct Args {
    /// [OLD] NEW: each a file, a folder, or - for standard input
    #[arg(value_name = "PATH", num_args = 0..=2, value_parser = path())]
    sets: Vec<PathBuf>,

    /// Lines for people, Markdown for a pull request, or JSON for programs
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    diff: &'a Diff<'a>,
    unknown: &'a [Gap],
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let [mut before, mut after] = args.input.finish(sides(args)?)?;
    before.name_as(&after);
    after.name_as(&before);
    let inventories = [before, after];
    let addressing = args.input.addressing(&inventories.each_ref());
    let [before, after] = inventories.each_ref().map(|inventory| Scene::new(inventory, &addressing));
    let is_complete = vouch(&[&before, &after])?;
    let matrices = [Matrix::new(&before), Matrix::new(&after)];
    let diff = Progress::during("comparing", || diff(matrices.each_ref(), args.input.namespace()));
    let unknown = &before.inventory.gaps;
    print(|out| match args.output {
        Format::Text => text(out, &diff),
        Format::Markdown => markdown(out, &diff, unknown),
        Format::Json => out.json(&Json { diff: &diff, unknown }),
    })?;
    Ok(Answer::of(!diff.opened.is_empty() || !diff.closed.is_empty(), is_complete))
}

fn sides(Args { sets, input, .. }: &Args) -> anyhow::Result<[Survey; 2]> {
    input.check_stdin(sets)?;
    let over = |mut survey: Survey, paths: &[PathBuf]| lay(&mut survey, paths).map(|_| survey);
    // A render that failed must not pass for a change that does nothing.
    let applied = |mut survey: Survey, paths: &[PathBuf]| {
        ensure!(lay(&mut survey, paths)? > 0 || paths.is_empty(), "the change has no object");
        Ok(survey)
    };
    let base = || {
        if input.filename.is_empty() {
            input.cluster(Scope::Workloads, [])
        } else {
            input.files(&input.filename)
        }
    };
    let [before, after] = match &sets[..] {
        [old, new] => {
            let shared = input.files(&input.filename)?;
            [over(shared.clone(), slice::from_ref(old))?, over(shared, slice::from_ref(new))?]
        }
        [new] => {
            let before = base()?;
            let after = over(Survey::new(before.namespace().clone()), slice::from_ref(new))?;
            [before, after]
        }
        [] if !input.with.is_empty() => base().map(|base| [base.clone(), base])?,
        [] if !input.filename.is_empty() => {
            let cluster = input.cluster(Scope::Workloads, [])?;
            [cluster.clone(), applied(cluster, &input.filename)?]
        }
        _ => bail!("there is nothing to compare: give OLD NEW, or --with FILE"),
    };
    Ok([before, applied(after, &input.with)?])
}

fn summary(diff: &Diff<'_>) -> String {
    match (diff.opened.len(), diff.closed.len()) {
        (0, 0) => "No connection changes.".into(),
        (opened, closed) => format!("{} opened, {closed} closed.", count(opened, "connection")),
    }
}

fn text(out: &mut Out, diff: &Diff<'_>) -> io::Result<()> {
    for (sign, connections) in [('+', &diff.opened), ('-', &diff.closed)] {
        for connection @ Connection { from, to, .. } in connections {
            out.line(format_args!(
                "{sign} {} -> {} on {}",
                from.brief(),
                to.brief(),
                connection.ports_in_words()
            ))?;
        }
    }
    out.line(summary(diff))
}

fn markdown(out: &mut Out, diff: &Diff<'_>, unknown: &[Gap]) -> io::Result<()> {
    out.line(format_args!("**podfence:** {}", summary(diff)))?;
    for (title, connections) in
        [("Opened", &diff.opened), ("Closed", &diff.closed)].into_iter().filter(|(_, list)| !list.is_empty())
    {
        ["", &format!("#### {title}"), "", "| From | To | Ports |", "|---|---|---|"]
            .iter()
            .try_for_each(|line| out.line(line))?;
        for connection in connections.iter().take(MOST_ROWS) {
            let cells = [connection.from.brief(), connection.to.brief(), connection.ports_in_words()];
            out.line(format_args!("| {} |", cells.map(|cell| entities(&cell, "&")).join(" | ")))?;
        }
        if let more @ 1.. = connections.len().saturating_sub(MOST_ROWS) {
            out.line(format_args!("| and {more} more, which the other formats list | | |"))?;
        }
    }
    unknown.iter().try_for_each(|gap| out.line("").and_then(|()| out.line(entities(&gap.to_string(), "&"))))
}
