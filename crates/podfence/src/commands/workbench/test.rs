//! `podfence test`

use std::{io, path::PathBuf};

use anyhow::ensure;
use loader::{files::yaml_records, survey::Scope};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::{Value, json};
use workbench::{
    Wanted,
    explain::{Explainer, Explanation, Verdict},
};

use super::{
    Answer, explain,
    input::{Input, path},
    output::{Out, print},
};
use crate::flags::{Output, Report};

#[derive(clap::Args)]
#[command(after_help = "\
The file is a list such as:
  - {from: shop/web, to: shop/db, port: 5432/tcp, expect: allowed}
  - {from: 203.0.113.7, to: shop/db, port: 5432, expect: denied}")]
pub struct Args {
    /// The connections, or - for standard input
    #[arg(value_parser = path())]
    file: PathBuf,

    #[command(flatten)]
    output: Report,

    #[command(flatten)]
    input: Input,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a connection with `from`, `to`, `port` and `expect`")]
struct Case {
    name: Option<String>,
    from: String,
    to: String,
    #[serde(default, deserialize_with = "port")]
    port: Option<Wanted>,
    expect: Expectation,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Expectation {
    #[serde(alias = "allow")]
    Allowed,
    #[serde(alias = "deny")]
    Denied,
}

fn port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Wanted>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map(Some).map_err(D::Error::custom)
}

#[derive(Serialize)]
struct Outcome<'a> {
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    from: &'a str,
    to: &'a str,
    port: Option<String>,
    expect: Expectation,
    /// `passed`, `failed` or `unknown`.
    result: &'static str,
    #[serde(flatten)]
    explanation: Option<Explanation<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    args.input.check_stdin([&args.file])?;
    let cases = yaml_records::<Case>(&args.file, "tests")?;
    ensure!(!cases.is_empty(), "{} lists no connection", args.file.display());
    let loaded =
        args.input.load(Scope::Services, cases.iter().flat_map(|(_, case)| [&*case.from, &case.to]))?;
    let scene = loaded.scene();
    let mut explainer = Explainer::new(&scene, &loaded.home);
    let outcomes = Vec::from_iter(cases.iter().map(|(place, Case { name, from, to, port, expect })| {
        let answer = explainer.explain(from, to, port.as_ref());
        let verdict = answer
            .as_ref()
            .ok()
            .filter(|explanation| !explanation.is_guess)
            .map(|explanation| explanation.verdict);
        let result = match (verdict, expect) {
            (None | Some(Verdict::Unknown), _) => "unknown",
            (Some(Verdict::Allowed), Expectation::Allowed) | (Some(Verdict::Denied), Expectation::Denied) => {
                "passed"
            }
            _ => "failed",
        };
        let (error, port) =
            (answer.as_ref().err().map(ToString::to_string), port.as_ref().map(Wanted::to_string));
        Outcome {
            line: place.line,
            name: name.as_deref(),
            from,
            to,
            port,
            expect: *expect,
            result,
            explanation: answer.ok(),
            error,
        }
    }));
    let [passed, failed, unknown] = ["passed", "failed", "unknown"]
        .map(|result| outcomes.iter().filter(|outcome| outcome.result == result).count());
    print(|out| match args.output.output {
        Output::Json => {
            out.json(&json!({"passed": passed, "failed": failed, "unanswered": unknown, "tests": outcomes}))
        }
        Output::Text => {
            outcomes
                .iter()
                .zip(&cases)
                .try_for_each(|(outcome, (place, _))| text(out, outcome, &place.to_string()))?;
            out.line(format_args!("{passed} passed, {failed} failed, {unknown} without an answer"))
        }
    })?;
    // A list with a wrong name in it is broken, whatever the rest finds.
    Ok(if unknown > 0 { Answer::Unknown } else { Answer::of(failed > 0, true) })
}

fn text(out: &mut Out, outcome: &Outcome<'_>, place: &str) -> io::Result<()> {
    let Outcome { name, from, to, port, result, .. } = outcome;
    let (name, port) =
        (name.map(|name| format!("{name}: ")), port.as_ref().map(|port| format!(" on {port}")));
    let expect = if matches!(outcome.expect, Expectation::Allowed) { "allowed" } else { "denied" };
    out.line(format_args!(
        "{result:7}  {}{from} -> {to}{} must be {expect} ({place})",
        name.unwrap_or_default(),
        port.unwrap_or_default()
    ))?;
    outcome.error.iter().try_for_each(|error| out.line(format_args!("         {error}")))?;
    let mut shown = outcome.explanation.iter().filter(|_| *result != "passed");
    shown.try_for_each(|explanation| explain::describe(out, explanation, "         "))
}
