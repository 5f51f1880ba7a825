//! `podfence suggest`

use std::{collections::BTreeMap, path::PathBuf};

use agent::flows::End;
use loader::{
    files::{STDIN, json_records},
    survey::Scope,
    writing,
};
use policy::{Direction, Protocol};
use serde::Deserialize;
use serde_json::json;
use workbench::suggest::{Seen, Sighted, suggest};

use super::{
    Answer,
    input::{Input, path, vouch},
    output::{Progress, count, print, warn},
};

#[derive(clap::Args)]
pub struct Args {
    /// The output of `podfence flows -o json`, or - for standard input
    #[arg(default_value = STDIN, value_parser = path())]
    flows: PathBuf,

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

/// What is needed of a flow's record.
#[derive(Deserialize)]
#[serde(expecting = "a flow, as `podfence flows -o json` prints it")]
struct Record {
    direction: String,
    source: End,
    destination: End,
    protocol: String,
    port: Option<u16>,
    cause: Option<String>,
}

impl Record {
    fn seen(self) -> Result<Seen, String> {
        if let Some(cause @ ("forged" | "multicast" | "link-local" | "unclaimed")) = self.cause.as_deref() {
            return Err(format!("no policy allows a packet that is denied as {cause}"));
        }
        let port = Protocol::parse(&self.protocol).zip(self.port.filter(|port| *port > 0));
        let direction = Direction::ALL.into_iter().find(|direction| direction.to_string() == self.direction);
        let sighted =
            |End { address, namespace, pod, workload, .. }| Sighted { address, namespace, pod, workload };
        Ok(Seen {
            port: port.ok_or_else(|| {
                format!("only a rule that opens every port allows this {} packet", self.protocol)
            })?,
            direction: direction.ok_or_else(|| format!("{:?} is not a direction", self.direction))?,
            source: sighted(self.source),
            destination: sighted(self.destination),
        })
    }
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    args.input.check_stdin([&args.flows])?;
    let (mut places, mut seen, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for (place, record) in json_records::<Record>(&args.flows)? {
        match record.seen() {
            Ok(flow) => {
                places.push(place);
                seen.push(flow);
            }
            Err(cause) => skipped.push((place, cause)),
        }
    }
    let loaded = args.input.load(Scope::Workloads, [])?;
    let scene = loaded.scene();
    let is_complete = vouch(&[&scene])?;
    let suggestion = Progress::during("drafting", || suggest(&scene, &seen));
    skipped.extend(suggestion.skipped.into_iter().map(|(index, cause)| (places[index].clone(), cause)));

    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    skipped.iter().for_each(|(place, cause)| by_cause.entry(cause).or_default().push(place));
    by_cause.iter().for_each(|(cause, places)| {
        warn(format_args!("{}: {} left out: {cause}", places[0], count(places.len(), "flow")))
    });
    print(|out| match args.output {
        Format::Yaml => {
            suggestion
                .notes
                .iter()
                .try_for_each(|note| out.line(format_args!("# Note: {}", note.escape_debug())))?;
            if suggestion.policies.is_empty() {
                out.line("# No policy to add.")?;
            }
            out.policies(&suggestion.policies)
        }
        // Only the list, so that kubectl takes it.
        Format::Json => {
            suggestion.notes.iter().for_each(warn);
            out.json(&json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(suggestion.policies.iter().map(writing::manifest))}))
        }
    })?;
    Ok(if is_complete { Answer::of(!skipped.is_empty(), true) } else { Answer::Unknown })
}
