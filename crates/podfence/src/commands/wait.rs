//! `podfence wait`

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use agent::control::status::Mode;
use anyhow::{bail, ensure};
use backon::{BlockingRetryable, ConstantBuilder};
use futures::StreamExt;
use policy::names::printable;

use crate::{
    agent_client,
    flags::{Remote, RunDir, Switch, usage, values},
    runtime,
};

const RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// When to give up, with exit code 1
    #[arg(long, env = "PODFENCE_TIMEOUT", value_name = "TIME", default_value = "2m", value_parser = values::duration)]
    timeout: Duration,

    /// Also accept a node that has the policies but is paused or in audit mode
    #[arg(long, env = "PODFENCE_ALLOW_AUDIT", switch = ())]
    allow_audit: bool,

    /// Wait only for the agent on the local socket
    #[arg(long, env = "PODFENCE_THIS_NODE", switch = ())]
    this_node: bool,

    #[command(flatten)]
    run_dir: RunDir,

    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(!(args.this_node && args.remote.impersonates()), usage("--as cannot go with --this-node".into()));
    if args.this_node { this_node(args) } else { runtime::block_on(all_nodes(args)) }
}

/// Prints a line for each policy that fails closed or is audited, and nothing else.
fn this_node(args: &Args) -> anyhow::Result<()> {
    let (run_dir, started) = (&args.run_dir.run_dir, Instant::now());
    let check = || {
        let status = agent_client::status(run_dir)?;
        ensure!(status.ready, "{}", printable(&status.awaiting.join("; ")));
        ensure!(args.allow_audit || status.mode == Mode::Enforcing, "{} (see --allow-audit)", status.state());
        Ok(status)
    };
    // The first check spares the API server the lists of a node that cannot pass.
    let attempt =
        || check().and_then(|_| agent_client::order(run_dir, agent_client::CATCH_UP)).and_then(|()| check());
    let backoff = ConstantBuilder::new().with_delay(RETRY).without_max_times();
    let status = attempt.retry(backoff).when(|_| started.elapsed() + RETRY < args.timeout).call()?;
    Ok(status.shortfalls().try_for_each(|line| writeln!(io::stdout(), "{line}"))?)
}

async fn all_nodes(args: &Args) -> anyhow::Result<()> {
    let remote = args.remote.connect().await?;
    let command = ["wait", "--this-node", "--timeout=1s", &format!("--allow-audit={}", args.allow_audit)]
        .map(String::from);
    let (mut done, mut faults, mut behind) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let mut agents = remote.list().await?;
    let rounds = async {
        loop {
            agents.retain(|agent| !done.contains(&agent.node));
            let last_reason = |node| behind.remove(&node).unwrap_or("no answer yet".to_owned());
            let nodes = || agents.iter().map(|agent| agent.node.clone());
            behind = nodes().zip(nodes().map(last_reason)).collect();
            let mut answers = remote.run_on_each(&agents, &command);
            while let Some((agent, output, outcome)) = answers.next().await {
                match outcome {
                    Ok(()) => {
                        faults.extend(String::from_utf8_lossy(&output).lines().map(printable));
                        behind.remove(&agent.node);
                        done.insert(agent.node.clone());
                    }
                    Err(error) => _ = behind.insert(agent.node.clone(), error.to_string()),
                }
            }
            drop(answers);
            let Some((node, reason)) = behind.first_key_value() else { return };
            if io::stderr().is_terminal() {
                eprintln!(
                    "waiting for {} of {} nodes, such as {node}: {}",
                    behind.len(),
                    behind.len() + done.len(),
                    printable(reason)
                );
            }
            tokio::time::sleep(RETRY).await;
            if let Ok(newer) = remote.list().await {
                agents = newer;
            }
        }
    };
    if tokio::time::timeout(args.timeout, rounds).await.is_err() {
        let lines = String::from_iter(
            behind.iter().map(|(node, reason)| format!("\n  {node}: {}", printable(reason))),
        );
        bail!("after {:?}, these nodes do not enforce the current policies:{lines}", args.timeout);
    }
    faults.iter().for_each(|line| eprintln!("warning: {line}"));
    Ok(writeln!(io::stdout(), "the policies are in place on {} of {0} nodes", done.len())?)
}
