//! `podfence lint`

use std::env;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use workbench::{
    inventory::Scope,
    lint::{Finding, Level, Lint, Unchecked, lint, unknown_ids},
    matrix::Matrix,
    render::lint::{json, sarif, text},
};

use super::{
    input::{Input, check_listed},
    output::{Answer, Progress, print, warn},
};
use crate::formats::yaml;

#[derive(clap::Args)]
pub struct Args {
    /// Lines for people, JSON or YAML for programs, or SARIF for code scanning
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Leave these lints out
    #[arg(long, env = "PODFENCE_IGNORE", value_name = "ID,...", value_delimiter = ',', value_parser = PossibleValuesParser::new(Lint::ALL.map(|lint| lint.id)))]
    ignore: Vec<String>,

    /// The lowest level of finding that makes the exit code 1
    #[arg(long, env = "PODFENCE_FAIL_ON", value_name = "LEVEL", default_value = "note", value_parser = PossibleValuesParser::new(["error", "warning", "note"]).try_map(|level| level.parse::<Level>()))]
    fail_on: Level,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "wide")]
    Text,
    Json,
    Yaml,
    Sarif,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let loaded = args.input.load(Scope::Webhooks, &[])?;
    let classes = loaded.classes();
    unknown_ids(&loaded.inventory).for_each(warn);
    let is_known = |kind| loaded.inventory.gap(kind, args.input.namespace()).is_none();
    let is_complete = check_listed(&[&classes])? && is_known("NetworkPolicy") && is_known("Service");
    let mut findings = Progress::during("checking", || {
        lint(&Matrix::new(&classes), loaded.inventory.agent.node_ports.clone())
    });
    findings.retain(|Finding { at, lint, .. }| {
        !args.ignore.iter().any(|id| id == lint.id)
            && args.input.namespace().is_none_or(|namespace| [namespace, ""].contains(&&*at.object.namespace))
    });
    let unchecked = Unchecked::of(&loaded.inventory, args.input.namespace());
    let mut unknown = loaded.inventory.gaps.clone();
    unknown.extend(unchecked.as_ref().map(Unchecked::gap));
    print(|out| match args.output {
        Format::Text => text(out, &findings, unchecked.as_ref()),
        Format::Json => json(out, &findings, &unknown),
        Format::Yaml => yaml(out, |out| json(out, &findings, &unknown)),
        Format::Sarif => sarif(out, &findings, &unknown, &env::current_dir().unwrap_or_default()),
    })?;
    let fails = findings.iter().any(|finding| finding.lint.level <= args.fail_on);
    Ok(Answer::of(fails, is_complete && unchecked.is_none_or(|unchecked| !unchecked.hides_answer())))
}
