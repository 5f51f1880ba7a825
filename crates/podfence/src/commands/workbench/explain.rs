//! `podfence explain`

use std::io;

use loader::{survey::Scope, writing};
use serde::Serialize;
use serde_json::Value;
use workbench::{
    Wanted,
    explain::{Cause, Explainer, Explanation, Path, Side, Verdict},
};

use super::{
    Answer,
    input::Input,
    output::{Out, print},
};
use crate::flags::{Output, Report};

#[derive(clap::Args)]
pub struct Args {
    /// NAMESPACE/NAME, NAMESPACE/KIND/NAME, a node or an address
    source: String,

    /// The same, or a Service
    destination: String,

    /// Such as 5432, 53/udp, a port's name, or icmp; a Service with one port needs none
    #[arg(short, long, env = "PODFENCE_PORT", value_name = "PORT")]
    port: Option<Wanted>,

    #[command(flatten)]
    output: Report,

    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation<'a>,
    fix: Vec<Value>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let loaded = args.input.load(Scope::Services, [&*args.source, &args.destination])?;
    let scene = loaded.scene();
    let explanation =
        Explainer::new(&scene, &loaded.home).explain(&args.source, &args.destination, args.port.as_ref())?;
    print(|out| match args.output.output {
        Output::Json => out.json(&Json {
            explanation: &explanation,
            fix: explanation.fix.iter().map(writing::manifest).collect(),
        }),
        Output::Text => {
            describe(out, &explanation, "")?;
            if !explanation.fix.is_empty() {
                out.line("")?;
                out.line("# This would allow it, and deny nothing:")?;
            }
            out.policies(&explanation.fix)
        }
    })?;
    Ok(match explanation.verdict {
        Verdict::Allowed => Answer::Yes,
        Verdict::Denied | Verdict::Partly => Answer::No,
        Verdict::Unknown => Answer::Unknown,
    })
}

pub(super) fn describe(out: &mut Out, explanation: &Explanation<'_>, indent: &str) -> io::Result<()> {
    let mut line = |text: String| out.line(format!("{indent}{text}"));
    let heading = |verdict: &str, Path { source, destination, port, families, .. }: &Path| {
        let family = if let [only] = families[..]
            && explanation.paths.len() > 1
        {
            format!(" over {only}")
        } else {
            String::new()
        };
        format!("{verdict}: {source} -> {destination} on {port}{family}")
    };
    let is_known = explanation.verdict != Verdict::Unknown;
    match (explanation.verdict, explanation.paths.len()) {
        (Verdict::Unknown, _) => line("unknown: what could not be read may decide it".into())?,
        (_, 1) => {}
        (Verdict::Partly, _) => line("partly allowed: it depends on the pod or the address family".into())?,
        (verdict, paths) => line(format!(
            "{}, over {paths} paths",
            if verdict == Verdict::Allowed { "allowed" } else { "denied" }
        ))?,
    }
    for path in &explanation.paths {
        let verdict = if path.allowed { "allowed" } else { "denied" };
        line(heading(&if is_known { verdict.into() } else { format!("by the rest, {verdict}") }, path))?;
        for (direction, side) in [("egress ", &path.egress), ("ingress", &path.ingress)] {
            for (index, text) in sentences(side).into_iter().enumerate() {
                line(format!("  {}  {text}", if index == 0 { direction } else { "       " }))?;
            }
        }
    }
    explanation.notes.iter().try_for_each(|note| line(format!("note: {note}")))
}

fn sentences(side: &Side) -> Vec<String> {
    let verdict = if side.allowed { "allowed" } else { "denied" };
    let cited = side.policies.iter();
    let mut sentences = match side.cause {
        Cause::NotAPod => {
            vec![format!("{verdict}: this end is not on the pod network, so no policy judges it")]
        }
        Cause::Open => vec![format!("{verdict}: no policy isolates it")],
        Cause::OwnNode => vec![format!("{verdict}: a node may always reach its own pods")],
        Cause::Itself => vec![format!("{verdict}: no NetworkPolicy keeps a pod from itself")],
        Cause::Rule => cited.map(|rule| format!("{verdict} by {rule}")).collect(),
        Cause::Isolated => [format!("{verdict}: no rule allows it")]
            .into_iter()
            .chain(cited.map(|policy| format!("isolated by {policy}")))
            .collect(),
    };
    sentences.extend(side.passed_by.iter().map(|rule| format!("after the Pass of {rule}")));
    if let Some(miss) = &side.nearest_miss {
        sentences.push(format!("nearest miss: {}", miss.at));
        sentences.extend(
            miss.reasons
                .iter()
                .map(|reason| format!("  {}: wants {}, found {}", reason.on, reason.wanted, reason.found)),
        );
    }
    sentences
}
