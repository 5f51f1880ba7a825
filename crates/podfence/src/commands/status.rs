//! `podfence status`

mod all_nodes;
mod pods;

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use k8s::RemoteAgents;

use crate::{
    agent_client, each_node,
    flags::{Nodes, Output, PodFilter, Remote, Report, RunDir, Switch},
    formats, runtime,
};

/// The least time for which `--watch` rests. Where asking is slow, it rests four times as long as it asks.
const WATCH_PERIOD: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: PodFilter,
    /// Go on to print the status whenever it has changed
    #[arg(short, long, env = "PODFENCE_WATCH", switch = ())]
    watch: bool,
    #[command(flatten)]
    output: Report,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    run_dir: RunDir,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    runtime::block_on(async {
        let mut remote = None;
        if args.nodes.are_given() || args.filter.needs_api() || args.remote.impersonates() {
            args.filter.resolve(&remote.insert(args.remote.connect_to(&args.nodes).await?).client).await?;
        }
        let mut shown = Vec::new();
        loop {
            let (mut out, started) = (Vec::new(), Instant::now());
            let verdict = write(&mut out, args, remote.as_ref()).await?;
            if !args.watch {
                return each_node::print(&out, verdict);
            }
            if out != shown {
                let separator = if matches!(args.output.output, Output::Yaml) { "---\n" } else { "\n" };
                io::stdout()
                    .write_all(&[if shown.is_empty() { b"" } else { separator.as_bytes() }, &out].concat())?;
                shown = out;
            }
            tokio::time::sleep(WATCH_PERIOD.max(started.elapsed() * 4)).await;
            if let Some(remote) = &remote {
                args.filter.select(&remote.client).await?;
            }
        }
    })
}

/// The inner error is that of some nodes, which the output shows too.
async fn write(
    out: &mut Vec<u8>,
    args: &Args,
    remote: Option<&RemoteAgents>,
) -> anyhow::Result<anyhow::Result<()>> {
    if let Some(remote) = remote {
        let read = |json: &str| Ok(pods::narrow(serde_json::from_str(json)?, &args.filter));
        let answers = each_node::ask(remote, &["status", "--output=json"], read).await?;
        all_nodes::write(out, &answers, &args.filter, args.output.output)?;
        return Ok(each_node::verdict(&answers, "did not answer"));
    }
    let status = pods::narrow(agent_client::status(&args.run_dir.run_dir)?, &args.filter);
    match args.output.output {
        Output::Text | Output::Wide => pods::write(out, &status, &args.filter)?,
        output => formats::json_or_yaml(out, output, &status)?,
    }
    Ok(Ok(()))
}
