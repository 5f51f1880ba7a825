//! `podfence wait`

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, IsTerminal, Write},
    thread,
    time::{Duration, Instant},
};

use agent::{control::status::Mode, printable};
use anyhow::{bail, ensure};
use futures::{StreamExt, stream};

use crate::{
    flags::{RunDir, Switch, values},
    fleet, runtime, socket,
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
    fleet: fleet::Flags,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if args.this_node { this_node(args) } else { runtime::block_on(all_nodes(args)) }
}

/// Prints a line for each policy that fails closed or is audited, and nothing else.
fn this_node(args: &Args) -> anyhow::Result<()> {
    let (run_dir, started) = (&args.run_dir.run_dir, Instant::now());
    let check = || {
        let status = socket::status(run_dir)?;
        ensure!(status.ready, "{}", printable(&status.awaiting.join("; ")));
        ensure!(args.allow_audit || status.mode == Mode::Enforcing, "{} (see --allow-audit)", status.state());
        Ok(status)
    };
    // The first check spares the API server the lists of a node that cannot pass.
    let attempt = || check().and_then(|_| socket::order(run_dir, socket::CATCH_UP)).and_then(|()| check());
    loop {
        match attempt() {
            Ok(status) => {
                return Ok(status.shortfalls().try_for_each(|line| writeln!(io::stdout(), "{line}"))?);
            }
            Err(error) if started.elapsed() + RETRY >= args.timeout => return Err(error),
            Err(_) => thread::sleep(RETRY),
        }
    }
}

async fn all_nodes(args: &Args) -> anyhow::Result<()> {
    let fleet = args.fleet.connect().await?;
    let remote = ["wait", "--this-node", "--timeout=1s", &format!("--allow-audit={}", args.allow_audit)]
        .map(String::from);
    let (mut done, mut faults, mut behind) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let mut members = args.fleet.members(&fleet).await?;
    let rounds = async {
        loop {
            members.retain(|member| !done.contains(&member.node));
            behind.retain(|node, _| members.iter().any(|member| member.node == *node));
            members.iter().for_each(|member| {
                _ = behind.entry(member.node.clone()).or_insert("no answer yet".to_owned())
            });
            let ask = async |member| {
                let mut lines = Vec::new();
                let outcome = fleet
                    .run(member, &remote, |line| lines.push(String::from_utf8_lossy(line).into_owned()))
                    .await;
                (member, outcome.map(|()| lines))
            };
            let mut answers = stream::iter(&members).map(ask).buffer_unordered(fleet::AT_ONCE);
            while let Some((member, answer)) = answers.next().await {
                match answer {
                    Ok(lines) => {
                        faults.extend(lines);
                        behind.remove(&member.node);
                        done.insert(member.node.clone());
                    }
                    Err(error) => _ = behind.insert(member.node.clone(), error.to_string()),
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
            if let Ok(newer) = args.fleet.members(&fleet).await {
                members = newer;
            }
        }
    };
    if tokio::time::timeout(args.timeout, rounds).await.is_err() {
        let lines = String::from_iter(
            behind.iter().map(|(node, reason)| format!("\n  {node}: {}", printable(reason))),
        );
        bail!("after {:?}, these nodes do not enforce the current policies:{lines}", args.timeout);
    }
    faults.iter().for_each(|line| eprintln!("warning: {}", printable(line.trim_end())));
    Ok(writeln!(io::stdout(), "the policies are in place on {} of {0} nodes", done.len())?)
}
