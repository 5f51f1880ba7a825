//! `podfence version`. Its JSON is a stable interface.

use std::io::Write;

use anyhow::Context;
use serde_json::json;

use crate::{
    each_node::{self, Answer},
    flags::{Output, Remote, Report, Switch},
    formats, runtime,
};

const CLIENT: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Show only this program's version, and ask no cluster
    #[arg(long, env = "PODFENCE_CLIENT", switch = ())]
    client: bool,

    #[command(flatten)]
    output: Report,

    #[command(flatten)]
    remote: Remote,
}

/// As in kubectl, the client's version is shown even if the cluster does not answer.
pub fn run(args: &Args) -> anyhow::Result<()> {
    let (answers, verdict) = match (!args.client).then(|| runtime::block_on(ask(&args.remote))) {
        Some(Ok(answers)) => {
            let verdict = each_node::verdict(&answers, "did not answer");
            (answers, verdict)
        }
        Some(Err(error)) => (Vec::new(), Err(error)),
        None => (Vec::new(), Ok(())),
    };
    let mut out = Vec::new();
    match args.output.output {
        Output::Text | Output::Wide => {
            writeln!(out, "Client Version: {CLIENT}")?;
            let rows = answers.iter().map(|Answer { agent, outcome, .. }| {
                vec![agent.node.clone(), outcome.clone().unwrap_or_else(|error| format!("UNKNOWN: {error}"))]
            });
            let heading = (!answers.is_empty()).then(|| vec!["NODE".into(), "VERSION".into()]);
            let rows = Vec::from_iter(heading.into_iter().chain(rows));
            formats::table(&rows).try_for_each(|line| writeln!(out, "{line}"))?;
        }
        output => {
            let nodes = answers.iter().map(|Answer { agent, outcome, .. }| match outcome {
                Ok(version) => json!({"node": agent.node, "version": version}),
                Err(error) => json!({"node": agent.node, "error": error}),
            });
            let mut report = json!({"clientVersion": CLIENT});
            if !answers.is_empty() {
                report["nodes"] = nodes.collect();
            }
            formats::json_or_yaml(&mut out, output, &report)?;
        }
    }
    each_node::print(&out, verdict)
}

/// Every release has the flag, and it works beside an agent that is not ready.
async fn ask(remote: &Remote) -> anyhow::Result<Vec<Answer<String>>> {
    let read =
        |line: &str| Ok(line.trim_end().strip_prefix("podfence ").context("it gave no version")?.into());
    each_node::ask(&remote.connect().await?, &["--version"], read).await
}
