//! `podfence flows`

mod all_nodes;

use std::{
    io::{self, BufRead, BufReader, Write},
    process, thread,
    time::Duration,
};

use agent::flows::{End, Line, Record};
use anyhow::{Context, ensure};
use policy::names::printable_json;

use crate::{
    agent_client,
    flags::{Output, Remote, Report, RunDir, Switch, values},
    runtime,
};

#[derive(clap::Args)]
pub struct Args {
    /// Go on to print each new flow, and the count of one that repeats
    #[arg(short, long, env = "PODFENCE_FOLLOW", switch = ())]
    follow: bool,

    /// Only flows with a packet in this time, such as 5m [default: all that the agents hold]
    #[arg(long, env = "PODFENCE_SINCE", value_name = "TIME", value_parser = values::duration)]
    since: Option<Duration>,

    /// Only flows with an end in this namespace
    #[arg(short, long, env = "PODFENCE_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,

    /// Only flows from or to this pod
    #[arg(long, env = "PODFENCE_POD", value_name = "[NAMESPACE/]NAME")]
    pod: Option<String>,

    /// Only flows to this port
    #[arg(long, env = "PODFENCE_PORT", value_name = "PORT", value_parser = values::port)]
    port: Option<u16>,

    /// Only flows that were denied, or only those that would have been
    #[arg(long, env = "PODFENCE_VERDICT", value_name = "VERDICT", value_parser = ["denied", "audit"])]
    verdict: Option<String>,

    #[command(flatten)]
    output: Report,

    /// Ask every node, through the API server [default: unless an agent runs here]
    #[arg(long, env = "PODFENCE_ALL_NODES", switch = ())]
    all_nodes: bool,

    /// Ask the local agent for a workstation, and end when standard input does
    #[arg(long, hide = true, env = "PODFENCE_RELAY", switch = ())]
    relay: bool,

    #[command(flatten)]
    run_dir: RunDir,

    #[command(flatten)]
    remote: Remote,
}

impl Args {
    fn wants(&self, Record { flow, .. }: &Record) -> bool {
        let is_wanted = |end: &End| {
            let (namespace, name) = (end.namespace.as_deref(), end.pod.as_deref());
            let is_named = |pod: &str| match pod.split_once('/') {
                Some(both) => namespace.zip(name) == Some(both),
                None => name == Some(pod),
            };
            self.namespace.as_deref().is_none_or(|wanted| namespace == Some(wanted))
                && self.pod.as_deref().is_none_or(is_named)
        };
        (is_wanted(&flow.source) || is_wanted(&flow.destination))
            && self.port.is_none_or(|port| flow.port == Some(port))
            && self.verdict.as_ref().is_none_or(|verdict| flow.verdict.to_string() == *verdict)
    }

    fn print(&self, line: &Line) -> io::Result<()> {
        match (line, self.output.output) {
            (Line::Missed { missed }, _) if !self.relay => {
                writeln!(io::stderr(), "warning: {missed} records came too fast to be shown")
            }
            (Line::Record(record), _) if !self.wants(record) => Ok(()),
            (Line::Record(record), Output::Text) => writeln!(io::stdout(), "{record}"),
            _ => writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string(line)?)),
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let has_agent =
        agent_client::path(&args.run_dir.run_dir).is_ok_and(|path| !matches!(path.try_exists(), Ok(false)));
    if args.relay || has_agent && !args.all_nodes {
        return this_node(args);
    }
    let (wants, print) = (|record: &_| args.wants(record), |line: &_| args.print(line));
    let query = all_nodes::Query { follow: args.follow, since: args.since, wants: &wants, print: &print };
    runtime::block_on(all_nodes::run(&args.remote, &query))
}

fn this_node(args: &Args) -> anyhow::Result<()> {
    if args.relay && args.follow {
        // A runtime keeps the output open after the workstation has gone, and closes only the input.
        thread::spawn(|| process::exit(io::copy(&mut io::stdin(), &mut io::sink()).is_err().into()));
    }
    let request = if args.follow { agent_client::FOLLOW } else { agent_client::FLOWS };
    let age = args.since.map_or(u64::MAX.into(), |since| since.as_millis());
    let stream = agent_client::send(&args.run_dir.run_dir, &format!("{request} {age}"))?;
    stream.set_read_timeout((!args.follow).then_some(agent_client::TIMEOUT))?;
    let mut whole = false;
    for line in BufReader::new(stream).lines() {
        // An empty line follows the flows that the agent held.
        match &*line.context("the agent did not answer")? {
            "" => whole = true,
            line => args.print(&serde_json::from_str(line)?)?,
        }
    }
    ensure!(whole && !args.follow, "the agent has closed the connection");
    Ok(())
}
