//! The `podfence` command. It is a library only so that its flags can be fuzzed.

mod agent_client;
mod boot_unit;
mod commands;
mod flags;
mod log_format;
mod runtime;

use std::{env, ffi::OsStr, io, process::ExitCode};

use clap::{CommandFactory, Parser};
use itertools::Itertools;
use policy::names::printable;

use crate::commands::{
    agent, await_rollout, boot, cleanup, close, compile, demo, doctor, flows, install_boot_unit, manual,
    pause, status, wait, workbench,
};
use crate::flags::AgentFlags;

/// Enforces Kubernetes NetworkPolicy and ClusterNetworkPolicy with nftables.
#[derive(Parser)]
#[command(name = "podfence", version, max_term_width = 100)]
#[command(
    after_help = "With flags and no command, it runs the agent with the defaults of kube-router's firewall."
)]
enum Command {
    /// Keep this node's nftables table in step with the cluster's policies
    Agent(AgentFlags),
    /// Show what this node's agent enforces, pod by pod
    Status(status::Args),
    /// Show the connections that were denied, or would have been, and why
    Flows(flows::Args),
    /// Wait until every node enforces the policies as they are now, though not for changes to pods
    Wait(wait::Args),
    /// Let everything through on this node for a time, and record what would be denied
    Pause(pause::Args),
    /// End a pause
    Resume(flags::RunDir),
    #[command(flatten)]
    Workbench(workbench::Command),
    /// Check that this node can enforce, and give a remedy for each finding
    Doctor(doctor::Args),
    /// Print the table for a node, without touching the kernel
    Compile(compile::Args),
    /// Close the pod ranges until an agent takes over, unless a table is there: for use at boot
    Close(close::Args),
    /// Close the pod ranges that the agent has recorded, or finish an uninstall: the boot unit's command
    Boot(boot::Args),
    /// Install the systemd unit that runs `podfence boot`, as the agent's init container
    InstallBootUnit(install_boot_unit::Args),
    /// Remove the tables, the state and the boot unit from this node
    Cleanup(cleanup::Args),
    /// Watch policies act on real packets, with no cluster and no root
    Demo,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Do nothing until SIGTERM, as the container of a cleanup pod
    Idle,
    /// Wait up to five minutes for a DaemonSet to be ready on every node
    AwaitRollout(await_rollout::Args),
}

/// kube-router has no subcommands, and in a pod it may have no arguments either.
fn command() -> Command {
    let args: Vec<_> = env::args_os().collect();
    let in_its_place = match args.get(1).map(|first| first.to_string_lossy()) {
        Some(first) => first.starts_with('-') && !["-h", "--help"].contains(&&*first),
        None => env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
    };
    if in_its_place {
        Command::Agent(AgentFlags::parse_as_kube_router(args))
    } else {
        Command::parse_from(args)
    }
}

/// Does with a command line all that comes before any command's work. It is for the fuzzer.
pub fn read_flags<'a>(args: impl Iterator<Item = &'a OsStr>) {
    let outcome =
        Command::try_parse_from([OsStr::new("podfence")].into_iter().chain(args)).and_then(|command| {
            let Command::Agent(flags) = command else { return Ok(()) };
            compiler::Compiler::new(flags.enforcement.settings());
            flags.check().and(flags.node.get().map(drop))
        });
    _ = outcome.map_err(|error| error.to_string());
}

pub fn main() -> ExitCode {
    let outcome = match command() {
        Command::Agent(flags) => agent::run(flags),
        Command::Status(args) => status::run(&args),
        Command::Flows(args) => flows::run(&args),
        Command::Wait(args) => wait::run(&args),
        Command::Pause(args) => pause::run(&args),
        Command::Resume(args) => pause::resume(&args),
        Command::Workbench(command) => return workbench::run(&command),
        Command::Doctor(args) => doctor::run(&args),
        Command::Compile(args) => compile::run(&args),
        Command::Close(args) => close::run(&args),
        Command::Boot(args) => boot::run(&args),
        Command::InstallBootUnit(args) => install_boot_unit::run(&args),
        Command::Cleanup(args) => cleanup::run(&args),
        Command::Demo => demo::run(),
        Command::Completions { shell } => manual::completions(Command::command(), shell),
        Command::Man => manual::man(Command::command()),
        Command::Idle => cleanup::idle(),
        Command::AwaitRollout(args) => await_rollout::run(&args),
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
            // Only an indented line is the message's own.
            eprintln!("error: {}", format!("{error:#}").split("\n  ").map(printable).join("\n  "));
            ExitCode::FAILURE
        }
    }
}
