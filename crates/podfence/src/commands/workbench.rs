//! The commands that answer questions about policies. They only read.

mod diff;
mod explain;
mod graph;
mod input;
mod lint;
mod output;
mod reach;
mod suggest;
mod test;

use std::process::ExitCode;

use output::Answer;
use policy::names::printable;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether a connection is allowed, which rule decides, and what would allow it
    Explain(explain::Args),
    /// List every allowed connection between workloads and address ranges
    Reach(reach::Args),
    /// Draw those connections, or the declarations behind them
    Graph(graph::Args),
    /// Show the connections that a change opens and closes
    Diff(diff::Args),
    /// Find what is probably not what a policy's author meant
    Lint(lint::Args),
    /// Check a list of connections that must be allowed or denied
    Test(test::Args),
    /// Turn the output of `flows -o json` into policies that allow those flows
    Suggest(suggest::Args),
}

pub fn run(command: &Command) -> ExitCode {
    let answer = match command {
        Command::Explain(args) => explain::run(args),
        Command::Reach(args) => reach::run(args),
        Command::Graph(args) => graph::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Lint(args) => lint::run(args),
        Command::Test(args) => test::run(args),
        Command::Suggest(args) => suggest::run(args),
    };
    let answer = answer.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        Answer::Unknown
    });
    ExitCode::from(answer as u8)
}
