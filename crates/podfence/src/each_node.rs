//! Runs a command beside every agent, and keeps count of the nodes where it fails.

use std::io::{self, Write};

use anyhow::ensure;
use futures::StreamExt;
use itertools::Itertools;
use k8s::{RemoteAgent, RemoteAgents};

/// How many nodes an error names. The output has them all.
const MOST_NAMED: usize = 10;

pub struct Answer<T> {
    pub agent: RemoteAgent,
    /// What the command printed, even if it then failed.
    pub output: String,
    pub outcome: Result<T, String>,
}

/// One answer for each node, in the order of their names. `read` gets the output of a command that succeeds.
pub async fn ask<T>(
    remote: &RemoteAgents,
    command: &[&str],
    read: impl Fn(&str) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<Answer<T>>> {
    let (agents, command) = (remote.list().await?, Vec::from_iter(command.iter().map(ToString::to_string)));
    let answers = remote.run_on_each(&agents, &command).map(|(agent, output, outcome)| {
        let output = String::from_utf8_lossy(&output).into_owned();
        let outcome = outcome.map_err(Into::into).and_then(|()| read(&output));
        Answer { agent: agent.clone(), output, outcome: outcome.map_err(|error| error.to_string()) }
    });
    let mut answers: Vec<_> = answers.collect().await;
    answers.sort_by(|a, b| a.agent.node.cmp(&b.agent.node));
    Ok(answers)
}

/// Fails if any node has, as in "1 of 2 nodes `failure`: node-1".
pub fn verdict<T>(answers: &[Answer<T>], failure: &str) -> anyhow::Result<()> {
    let failed = Vec::from_iter(answers.iter().filter(|answer| answer.outcome.is_err()));
    let names = failed.iter().take(MOST_NAMED).map(|answer| &answer.agent.node).join(", ");
    let more = if failed.len() > MOST_NAMED { ", ..." } else { "" };
    ensure!(failed.is_empty(), "{} of {} nodes {failure}: {names}{more}", failed.len(), answers.len());
    Ok(())
}

/// A reader that leaves early must not hide the verdict.
pub fn print(report: &[u8], verdict: anyhow::Result<()>) -> anyhow::Result<()> {
    let printed = io::stdout().write_all(report);
    verdict.and(printed.map_err(Into::into))
}
