//! The flows of every node, through the API server.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    io,
    net::IpAddr,
    time::Duration,
};

use agent::{
    flows::{Line, Record},
    printable,
};
use anyhow::ensure;
use futures::{StreamExt, stream, stream::FuturesUnordered};
use jiff::Timestamp;
use k8s::api::{Fleet, Member, RequestError};
use tokio::sync::mpsc;

use super::Args;
use crate::fleet::AT_ONCE;

/// How often a follower looks for new nodes and new agents.
const SEARCH: Duration = Duration::from_secs(10);

/// An agent knows only its own node's addresses.
#[derive(Default)]
struct NodeNames(HashMap<IpAddr, String>);

impl NodeNames {
    fn learn(&mut self, members: &[Member]) {
        for member in members {
            self.0.extend(member.addresses.iter().map(|address| (*address, member.node.clone())));
        }
    }

    fn give(&self, Record { flow, .. }: &mut Record) {
        let source = (flow.cause != "forged").then_some(&mut flow.source);
        for end in source
            .into_iter()
            .chain([&mut flow.destination])
            .filter(|end| end.pod.is_none() && end.node.is_none())
        {
            end.node = self.0.get(&end.address).cloned();
        }
    }
}

pub(super) async fn run(args: &Args) -> anyhow::Result<()> {
    let fleet = args.fleet.connect().await?;
    let members = args.fleet.members(&fleet).await?;
    if args.follow { follow(args, &fleet, members).await } else { recent(args, &fleet, &members).await }
}

async fn ask(
    args: &Args,
    fleet: &Fleet,
    member: &Member,
    mut take: impl FnMut(Line),
) -> Result<(), RequestError> {
    let mut remote = Vec::from(
        ["flows", "--relay", "--output=json", &format!("--follow={}", args.follow)].map(String::from),
    );
    remote.extend(args.since.map(|since| format!("--since={}ms", since.as_millis().max(1))));
    let on_line = |line: &[u8]| match serde_json::from_slice(line) {
        Ok(line) => take(line),
        Err(error) => warn(&member.node, &format!("a record is not understood: {error}")),
    };
    if args.follow {
        fleet.follow(member, &remote, on_line).await
    } else {
        fleet.run(member, &remote, on_line).await
    }
}

fn warn(node: &str, what: &str) {
    eprintln!("warning: {node}: {}", printable(what));
}

async fn recent(args: &Args, fleet: &Fleet, members: &[Member]) -> anyhow::Result<()> {
    let records = RefCell::new(Vec::new());
    let keep = |line| match line {
        Line::Record(record) if args.wants(&record) => records.borrow_mut().push(record),
        _ => {}
    };
    let one = async |member| {
        ask(args, fleet, member, keep).await.map_err(|error| warn(&member.node, &error.to_string()))
    };
    let outcomes: Vec<_> = stream::iter(members).map(one).buffer_unordered(AT_ONCE).collect().await;
    let (mut records, mut names) = (records.take(), NodeNames::default());
    names.learn(members);
    records.sort_by_key(|record| record.last_time);
    for mut record in records {
        names.give(&mut record);
        args.print(&Line::Record(record))?;
    }
    let failed = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    ensure!(failed == 0, "the flows of {failed} of {} nodes are missing", members.len());
    Ok(())
}

async fn follow(args: &Args, fleet: &Fleet, mut members: Vec<Member>) -> anyhow::Result<()> {
    let (names, (broken, mut breakage)) = (RefCell::new(NodeNames::default()), mpsc::channel::<io::Error>(1));
    // `shown` is how far an earlier connection to the node came.
    let one = async |member: Member, shown: Timestamp| {
        let mut latest = shown;
        let show = |mut line| {
            if let Line::Record(record) = &mut line {
                if record.last_time <= shown {
                    return;
                }
                latest = latest.max(record.last_time);
                names.borrow().give(record);
            }
            _ = args.print(&line).map_err(|error| broken.try_send(error));
        };
        let outcome = ask(args, fleet, &member, show).await;
        (
            member.node,
            latest,
            outcome.map_or_else(|error| error.to_string(), |()| "its agent has ended".into()),
        )
    };
    let (mut streams, mut followed) = (FuturesUnordered::new(), HashSet::new());
    let mut ended: HashMap<String, (Timestamp, String)> = HashMap::new();
    let mut search = tokio::time::interval_at(tokio::time::Instant::now() + SEARCH, SEARCH);
    loop {
        names.borrow_mut().learn(&members);
        for member in members.drain(..).filter(|member| followed.insert(member.node.clone())) {
            let shown = ended.get(&member.node).map_or(Timestamp::MIN, |(shown, _)| *shown);
            streams.push(one(member, shown));
        }
        tokio::select! {
            Some(error) = breakage.recv() => return Err(error.into()),
            Some((node, shown, reason)) = streams.next() => {
                followed.remove(&node);
                if ended.insert(node.clone(), (shown, reason.clone())) != Some((shown, reason.clone())) {
                    warn(&node, &format!("not followed, and will be tried again: {reason}"));
                }
            }
            _ = search.tick() => match args.fleet.members(fleet).await {
                Ok(found) => members = found,
                Err(error) => eprintln!("warning: {error:#}"),
            },
        }
    }
}
