//! The `podfence` command.

mod agent;
mod cleanup;
mod compile;
mod demo;
mod flags;

use std::{io, process::ExitCode};

use clap::Parser;

/// Enforces Kubernetes NetworkPolicy with nftables.
#[derive(Parser)]
#[command(name = "podfence", version, max_term_width = 100)]
enum Command {
    /// Keep this node's nftables table in step with the cluster's policies
    Agent(agent::Args),
    /// Print the table for a node, without touching the kernel
    Compile(compile::Args),
    /// Remove the table from this node
    Cleanup,
    /// Watch policies act on real packets, with no cluster and no root
    Demo,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Agent(args) => agent::run(args),
        Command::Compile(args) => compile::run(&args),
        Command::Cleanup => cleanup::run(),
        Command::Demo => demo::run(),
    };
    match outcome.map_err(anyhow::Error::downcast::<clap::Error>) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Ok(usage)) => usage.exit(),
        // The reader, such as `head`, has all it wants.
        Err(Err(error))
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(Err(error)) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
