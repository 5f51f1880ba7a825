//! `podfence pause` and `podfence resume`

use std::{
    io::{self, Write},
    time::Duration,
};

use crate::{
    agent_client,
    flags::{RunDir, values},
};

#[derive(clap::Args)]
pub struct Args {
    /// How long, such as 90s, 30m or 2h
    #[arg(long = "for", env = "PODFENCE_FOR", value_name = "TIME", default_value = "30m", value_parser = values::duration)]
    time: Duration,

    #[command(flatten)]
    run_dir: RunDir,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    set(&args.run_dir, args.time.as_millis().max(1))
}

pub fn resume(run_dir: &RunDir) -> anyhow::Result<()> {
    set(run_dir, 0)
}

fn set(RunDir { run_dir }: &RunDir, milliseconds: u128) -> anyhow::Result<()> {
    agent_client::order(run_dir, &format!("{} {milliseconds}", agent_client::PAUSE))?;
    Ok(writeln!(io::stdout(), "{}", agent_client::status(run_dir)?.heading())?)
}
