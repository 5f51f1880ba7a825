//! `podfence pause` and `podfence resume`

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::ensure;
use policy::names::printable;

use crate::{
    agent_client,
    each_node::{self, Answer},
    flags::{Nodes, Remote, RunDir, values},
    runtime,
};

#[derive(clap::Args)]
pub struct Args {
    /// How long, such as 90s, 30m or 2h
    #[arg(long = "for", env = "PODFENCE_FOR", value_name = "TIME", default_value = "30m", value_parser = values::duration)]
    time: Duration,

    #[command(flatten)]
    target: Target,
}

// A variable that was set for `status` or `flows` must not pause a cluster.
#[derive(clap::Args)]
#[command(mut_arg("all_nodes", |flag| flag.env(None)), mut_arg("node", |flag| flag.env(None)))]
pub struct Target {
    #[command(flatten)]
    nodes: Nodes,

    #[command(flatten)]
    run_dir: RunDir,

    #[command(flatten)]
    remote: Remote,
}

pub fn check_flags(matches: &clap::ArgMatches) -> Result<(), clap::Error> {
    Nodes::are_needed_by(&["kubeconfig", "agent_namespace", "node_selector"], matches)
}

pub fn run(Args { time, target }: &Args) -> anyhow::Result<()> {
    let milliseconds = time.as_millis().max(1);
    if !target.nodes.are_given() {
        return this_node(target, milliseconds);
    }
    through_api(target, &["pause", &format!("--for={milliseconds}ms")], "did not confirm the pause")
}

pub fn resume(target: &Target) -> anyhow::Result<()> {
    if !target.nodes.are_given() {
        return this_node(target, 0);
    }
    through_api(target, &["resume"], "may still be paused")
}

fn this_node(
    Target { run_dir: RunDir { run_dir }, remote, .. }: &Target,
    milliseconds: u128,
) -> anyhow::Result<()> {
    remote.identity().check_local()?;
    ensure!(agent_client::has_socket(run_dir), "no agent answers here: give --node or --all-nodes");
    agent_client::order(run_dir, &format!("{} {milliseconds}", agent_client::PAUSE))?;
    Ok(writeln!(io::stdout(), "{}", agent_client::status(run_dir)?.heading())?)
}

/// A node's state is unknown after a failure, since the command may have run before the connection broke.
fn through_api(target: &Target, command: &[&str], failure: &str) -> anyhow::Result<()> {
    let answers = runtime::block_on(async {
        each_node::ask(&target.remote.connect_to(&target.nodes).await?, command, |_| Ok(())).await
    })?;
    let mut out = Vec::new();
    for Answer { agent, output, outcome } in &answers {
        let line = match outcome {
            Ok(()) => output.trim_end(),
            Err(error) => &format!("podfence on {}: UNKNOWN: {error}", agent.node),
        };
        writeln!(out, "{}", printable(line))?;
    }
    each_node::print(&out, each_node::verdict(&answers, failure))
}
