//! `podfence flows`

mod all_nodes;

use std::{
    io::{self, BufRead, BufReader, Write},
    process, thread,
    time::Duration,
};

use agent::flows::{End, Line, Record};
use anyhow::{Context, bail, ensure};
use policy::names::{printable, printable_json};

use crate::{
    agent_client,
    flags::{Output, PodFilter, Remote, Report, RunDir, Switch, values},
    formats, runtime,
};

#[derive(clap::Args)]
pub struct Args {
    /// Go on to print each new flow, and the count of one that repeats
    #[arg(short, long, env = "PODFENCE_FOLLOW", switch = ())]
    follow: bool,

    /// The same as --follow
    #[arg(short, long, env = "PODFENCE_WATCH", switch = ())]
    watch: bool,

    /// Only flows with a packet in this time, such as 5m [default: all that the agents hold]
    #[arg(long, env = "PODFENCE_SINCE", value_name = "TIME", value_parser = values::duration)]
    since: Option<Duration>,

    #[command(flatten)]
    filter: PodFilter,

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
    fn follows(&self) -> bool {
        self.follow || self.watch
    }

    fn wants(&self, Record { flow, .. }: &Record) -> bool {
        let is_wanted = |end: &End| self.filter.matches(end.namespace.as_deref(), end.pod.as_deref());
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
            (Line::Record(record), Output::Wide) => {
                let (cause, first) = (printable(&record.flow.cause), record.time.strftime("%FT%TZ"));
                writeln!(io::stdout(), "{record} [cause {cause}, first seen {first}]")
            }
            (_, Output::Yaml) => {
                writeln!(io::stdout(), "---")?;
                formats::json_or_yaml(&mut io::stdout(), Output::Yaml, line)
            }
            _ => writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string(line)?)),
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let needs_api = args.all_nodes || args.filter.needs_api() || args.remote.impersonates();
    if args.relay || !needs_api && agent_client::has_socket(&args.run_dir.run_dir) {
        return this_node(args);
    }
    let (wants, print) = (|record: &_| args.wants(record), |line: &_| args.print(line));
    let query = all_nodes::Query { follow: args.follows(), since: args.since, wants: &wants, print: &print };
    runtime::block_on(async {
        let remote = args.remote.connect().await?;
        args.filter.resolve(&remote.client).await?;
        tokio::select! {
            outcome = all_nodes::run(&remote, &query) => outcome,
            () = args.filter.keep_selecting(&remote.client), if query.follow => bail!("the watch of pods has ended"),
        }
    })
}

fn this_node(args: &Args) -> anyhow::Result<()> {
    if args.relay && args.follows() {
        // A runtime keeps the output open after the workstation has gone, and closes only the input.
        thread::spawn(|| process::exit(io::copy(&mut io::stdin(), &mut io::sink()).is_err().into()));
    }
    let request = if args.follows() { agent_client::FOLLOW } else { agent_client::FLOWS };
    let age = args.since.map_or(u64::MAX.into(), |since| since.as_millis());
    let stream = agent_client::send(&args.run_dir.run_dir, &format!("{request} {age}"))?;
    stream.set_read_timeout((!args.follows()).then_some(agent_client::TIMEOUT))?;
    let (mut whole, mut matched) = (false, false);
    for line in BufReader::new(stream).lines() {
        // An empty line follows the flows that the agent held.
        match &*line.context("the agent did not answer")? {
            "" => {
                whole = true;
                // Only the API server knows which names exist, and the local socket must work without it.
                if !matched && args.filter.narrows() {
                    eprintln!(
                        "warning: no flow of this node matches; --all-nodes also checks the filter's names"
                    );
                }
            }
            line => {
                let line = serde_json::from_str(line)?;
                matched |= matches!(&line, Line::Record(record) if args.wants(record));
                args.print(&line)?;
            }
        }
    }
    ensure!(whole && !args.follows(), "the agent has closed the connection");
    Ok(())
}
