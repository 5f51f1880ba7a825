//! `podfence status`

mod all_nodes;

use policy::names::printable_json;
use std::io::{self, Write};

use crate::{
    agent_client,
    flags::{Output, Remote, Report, RunDir, Switch},
    runtime,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Report,
    /// Ask every node, through the API server
    #[arg(long, env = "PODFENCE_ALL_NODES", switch = ())]
    all_nodes: bool,
    #[command(flatten)]
    run_dir: RunDir,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if args.all_nodes {
        return runtime::block_on(all_nodes::run(&args.remote, args.output.output));
    }
    let status = agent_client::status(&args.run_dir.run_dir)?;
    match args.output.output {
        Output::Text => write!(io::stdout(), "{status}")?,
        Output::Json => {
            writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string_pretty(&status)?))?
        }
    }
    Ok(())
}
