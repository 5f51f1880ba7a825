//! The flows of every node, through the API server.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    io,
    net::IpAddr,
    time::Duration,
};

use agent::flows::{Line, Record};
use anyhow::ensure;
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use k8s::{RemoteAgent, RemoteAgents};
use policy::names::printable;
use tokio::sync::mpsc;

/// How often `--follow` looks for new nodes and new agents.
const RELIST_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Query<'a> {
    pub follow: bool,
    pub since: Option<Duration>,
    pub wants: &'a dyn Fn(&Record) -> bool,
    pub print: &'a dyn Fn(&Line) -> io::Result<()>,
}

/// An agent knows only its own node's addresses.
fn node_names(agents: &[RemoteAgent]) -> impl Iterator<Item = (IpAddr, String)> {
    agents.iter().flat_map(|agent| agent.addresses.iter().map(|address| (*address, agent.node.clone())))
}

fn name_nodes(Record { flow, .. }: &mut Record, names: &HashMap<IpAddr, String>) {
    let ends =
        (flow.cause != "forged").then_some(&mut flow.source).into_iter().chain([&mut flow.destination]);
    for end in ends.filter(|end| end.pod.is_none() && end.node.is_none()) {
        end.node = names.get(&end.address).cloned();
    }
}

pub(super) async fn run(remote: &RemoteAgents, query: &Query<'_>) -> anyhow::Result<()> {
    let mut command = Vec::from(["flows", "--relay", "--output=json"].map(String::from));
    command.push(format!("--follow={}", query.follow));
    command.extend(query.since.map(|since| format!("--since={}ms", since.as_millis().max(1))));
    if query.follow { follow(query, remote, &command).await } else { recent(query, remote, &command).await }
}

fn parse(node: &str, line: &[u8]) -> Option<Line> {
    serde_json::from_slice(line)
        .map_err(|error| warn(node, &format!("a record is not understood: {error}")))
        .ok()
}

fn warn(node: &str, what: &str) {
    eprintln!("warning: {node}: {}", printable(what));
}

async fn recent(query: &Query<'_>, remote: &RemoteAgents, command: &[String]) -> anyhow::Result<()> {
    let (agents, mut records, mut failed) = (remote.list().await?, Vec::new(), 0);
    let mut answers = remote.run_on_each(&agents, command);
    while let Some((RemoteAgent { node, .. }, output, outcome)) = answers.next().await {
        for line in output.split_inclusive(|byte| *byte == b'\n') {
            if let Some(Line::Record(record)) = parse(node, line)
                && (query.wants)(&record)
            {
                records.push(record);
            }
        }
        if let Err(error) = outcome {
            warn(node, &error.to_string());
            failed += 1;
        }
    }
    let names = node_names(&agents).collect();
    records.sort_by_key(|record| record.last_time);
    for mut record in records {
        name_nodes(&mut record, &names);
        (query.print)(&Line::Record(record))?;
    }
    ensure!(failed == 0, "the flows of {failed} of {} nodes are missing", agents.len());
    Ok(())
}

async fn follow(query: &Query<'_>, remote: &RemoteAgents, command: &[String]) -> anyhow::Result<()> {
    let (mut agents, names) = (remote.list().await?, RefCell::new(HashMap::new()));
    let (print_failed, mut print_error) = mpsc::channel::<io::Error>(1);
    // `shown` is how far an earlier connection to the node came.
    let one = async |agent: RemoteAgent, shown: Timestamp| {
        let mut latest = shown;
        let show = |line: &[u8]| {
            let Some(mut line) = parse(&agent.node, line) else { return };
            if let Line::Record(record) = &mut line {
                if record.last_time <= shown {
                    return;
                }
                latest = latest.max(record.last_time);
                name_nodes(record, &names.borrow());
            }
            _ = (query.print)(&line).map_err(|error| print_failed.try_send(error));
        };
        let error = remote.follow(&agent, command, show).await.err();
        (agent.node, latest, error.map_or("its agent has ended".into(), |error| error.to_string()))
    };
    let (mut streams, mut followed) = (FuturesUnordered::new(), HashSet::new());
    let mut ended: HashMap<String, (Timestamp, String)> = HashMap::new();
    let mut relist = tokio::time::interval_at(tokio::time::Instant::now() + RELIST_PERIOD, RELIST_PERIOD);
    loop {
        names.borrow_mut().extend(node_names(&agents));
        for agent in agents.drain(..).filter(|agent| followed.insert(agent.node.clone())) {
            let shown = ended.get(&agent.node).map_or(Timestamp::MIN, |(shown, _)| *shown);
            streams.push(one(agent, shown));
        }
        tokio::select! {
            Some(error) = print_error.recv() => return Err(error.into()),
            Some((node, shown, reason)) = streams.next() => {
                followed.remove(&node);
                if ended.insert(node.clone(), (shown, reason.clone())) != Some((shown, reason.clone())) {
                    warn(&node, &format!("not followed, and will be tried again: {reason}"));
                }
            }
            _ = relist.tick() => match remote.list().await {
                Ok(found) => agents = found,
                Err(error) => eprintln!("warning: {}", printable(&format!("{error:#}"))),
            },
        }
    }
}
