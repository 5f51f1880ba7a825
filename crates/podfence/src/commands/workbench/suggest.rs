//! `podfence suggest`

use std::{collections::BTreeMap, io, path::PathBuf};

use anyhow::Context;
use itertools::Itertools;
use loader::{STDIN, json_records};
use workbench::{
    inventory::Scope,
    render::{self, count},
    suggest::{FlowRecord, Suggestion, lock_down, suggest},
};

use super::{
    input::{Input, check_gaps, path},
    output::{Answer, Progress, print, warn},
};
use crate::flags::Switch;

#[derive(clap::Args)]
pub struct Args {
    /// The output of `podfence flows -o json`, or - for standard input
    #[arg(default_value = STDIN, value_parser = path())]
    flows: PathBuf,

    /// Print an audited default deny with DNS for the namespace of -n, and read no flows
    #[arg(long, env = "PODFENCE_LOCK_DOWN", switch = ())]
    lock_down: bool,

    /// The syntax of the policies
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "yaml")]
    output: Format,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Yaml,
    Json,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    if args.lock_down {
        let namespace = args.input.namespace().context("--lock-down needs a namespace: give -n")?;
        let loaded = args.input.load(Scope::Workloads, &[])?;
        show(args.output, &lock_down(&loaded.inventory, namespace).map_err(anyhow::Error::msg)?)?;
        return Ok(Answer::Yes);
    }
    args.input.check_stdin([&args.flows])?;
    let (mut positions, mut flows, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for (position, record) in json_records::<FlowRecord>(&args.flows)? {
        match record.into_flow() {
            Ok(flow) => {
                positions.push(position);
                flows.push(flow);
            }
            Err(cause) => skipped.push((position, cause)),
        }
    }
    let loaded = args.input.load(Scope::Services, &[])?;
    let classes = loaded.classes();
    let is_complete = check_gaps(&[&classes])?;
    let mut suggestion = Progress::during("drafting", || suggest(&classes, &flows));
    skipped
        .extend(suggestion.skipped.iter().map(|(index, cause)| (positions[*index].clone(), cause.clone())));

    let by_cause = BTreeMap::from_iter(skipped.iter().map(|(at, cause)| (cause, at)).into_group_map());
    for (cause, positions) in by_cause {
        let left_out = format!("{} left out: {cause}", count(positions.len(), "flow"));
        warn(format_args!("{}: {left_out}", positions[0]));
        // A file that is read later must say so too.
        suggestion.notes.extend(matches!(args.output, Format::Yaml).then_some(left_out));
    }
    suggestion.notes.extend(flows.is_empty().then(|| "there was no flow to draft from".into()));
    show(args.output, &suggestion)?;
    Ok(if is_complete { Answer::of(!skipped.is_empty(), true) } else { Answer::Unknown })
}

fn show(format: Format, suggestion: &Suggestion) -> io::Result<()> {
    print(|out| match format {
        Format::Yaml => render::suggest::yaml(out, suggestion),
        Format::Json => {
            suggestion.notes.iter().for_each(warn);
            render::suggest::json(out, suggestion)
        }
    })
}
