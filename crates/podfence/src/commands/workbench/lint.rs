//! `podfence lint`

use std::{io, ops::RangeInclusive};

use clap::builder::PossibleValuesParser;
use loader::survey::Scope;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use policy::inventory::Gap;
use serde_json::{Value, json};
use workbench::{
    Matrix,
    lint::{Finding, Lint, lint},
};

use super::{
    Answer,
    input::{Input, vouch},
    output::{Out, Progress, count, print},
};
use crate::flags::values;

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(clap::Args)]
pub struct Args {
    /// Lines for people, JSON for programs, or SARIF for code scanning
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Leave these lints out
    #[arg(long, env = "PODFENCE_IGNORE", value_name = "ID,...", value_delimiter = ',', value_parser = PossibleValuesParser::new(Lint::ALL.map(|lint| lint.id)))]
    ignore: Vec<String>,

    /// The cluster's node ports
    #[arg(long, env = "PODFENCE_SERVICE_NODE_PORT_RANGE", value_name = "FIRST-LAST", default_value = values::NODE_PORTS, allow_hyphen_values = true, value_parser = values::port_range)]
    service_node_port_range: RangeInclusive<u16>,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Sarif,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let loaded = args.input.load(Scope::Services, [])?;
    let (scene, unknown) = (loaded.scene(), &loaded.inventory.gaps);
    let is_complete = vouch(&[&scene])?
        && ["NetworkPolicy", "Service"]
            .iter()
            .all(|kind| loaded.inventory.gap(kind, args.input.namespace()).is_none());
    let mut findings =
        Progress::during("checking", || lint(&Matrix::new(&scene), args.service_node_port_range.clone()));
    findings.retain(|Finding { at, lint, .. }| {
        !args.ignore.iter().any(|id| id == lint.id)
            && args.input.namespace().is_none_or(|namespace| [namespace, ""].contains(&&*at.object.namespace))
    });
    print(|out| match args.output {
        Format::Text => text(out, &findings),
        Format::Json => out.json(&json!({"findings": findings, "unknown": unknown})),
        Format::Sarif => out.json(&sarif(&findings, unknown)),
    })?;
    Ok(Answer::of(!findings.is_empty(), is_complete))
}

fn text(out: &mut Out, findings: &[Finding]) -> io::Result<()> {
    for Finding { at, lint, message } in findings {
        out.line(format_args!("{}[{}]: {message}", lint.level.as_str(), lint.id))?;
        out.line(format_args!("  at {at}"))?;
        out.line(format_args!("  {}", lint.remedy))?;
    }
    out.line(count(findings.len(), "finding"))
}

fn sarif(findings: &[Finding], unknown: &[Gap]) -> Value {
    let rules = Lint::ALL.map(|lint| {
        json!({"id": lint.id, "shortDescription": {"text": lint.summary}, "help": {"text": lint.remedy}, "defaultConfiguration": {"level": lint.level.as_str()}})
    });
    let result = |Finding { at, lint, message }: &Finding| {
        let name = format!("{} {}", at.object, at.field.path);
        let mut location = json!({"logicalLocations": [{"fullyQualifiedName": name.trim_end()}]});
        if let Some((file, line)) = at.field.file.as_ref().zip(at.field.line) {
            let path = utf8_percent_encode(file.trim_start_matches("./"), IN_PATH);
            let uri = format!("{}{path}", if file.starts_with('/') { "file://" } else { "" });
            location["physicalLocation"] =
                json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line}});
        }
        // In a message, brackets would make a link.
        let text = format!("{}: {message}. {}", name.trim_end(), lint.remedy)
            .replace('\\', "\\\\")
            .replace('[', "\\[")
            .replace(']', "\\]");
        let index = Lint::ALL.iter().position(|each| each == lint);
        json!({"ruleId": lint.id, "ruleIndex": index, "level": lint.level.as_str(), "message": {"text": text}, "locations": [location]})
    };
    let notifications = Vec::from_iter(
        unknown.iter().map(|gap| json!({"level": "warning", "message": {"text": gap.to_string()}})),
    );
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "podfence", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [{"executionSuccessful": true, "toolExecutionNotifications": notifications}],
            "results": Vec::from_iter(findings.iter().map(result)),
        }],
    })
}
