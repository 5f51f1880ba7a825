//! The `podfence` command. It is a library only so that its flags can be fuzzed.

mod agent_client;
mod boot_unit;
mod commands;
mod completion;
mod each_node;
mod flags;
mod formats;
mod log_format;
mod plugin;
mod runtime;

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    path::Path,
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser};
use itertools::Itertools;
use policy::names::printable;

use crate::commands::{
    agent, await_rollout, boot, cleanup, close, compile, demo, doctor, flows, install_boot_unit, manual,
    pause, status, version, wait, workbench,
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
    /// Show what the agents enforce, node by node or pod by pod
    Status(status::Args),
    /// Show the connections that were denied, or would have been, and why
    Flows(flows::Args),
    /// Wait until every node enforces the policies as they are now, though not for changes to pods
    Wait(wait::Args),
    /// Let everything through on some nodes for a time, and record what would be denied
    Pause(pause::Args),
    /// End a pause
    Resume(pause::Target),
    #[command(flatten)]
    Workbench(workbench::Command),
    /// Check that a node can enforce, and give a remedy for each finding
    Doctor(doctor::Args),
    /// Show the version of this program and of every agent
    Version(version::Args),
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

fn is_called(name: &str, args: &[OsString]) -> bool {
    args.first().is_some_and(|program| Path::new(program).ends_with(name))
}

fn parse(parser: clap::Command, args: Vec<OsString>) -> Result<Command, clap::Error> {
    let matches = parser.try_get_matches_from(args)?;
    match matches.subcommand() {
        Some(("doctor", flags)) => doctor::check_flags(flags)?,
        Some(("pause" | "resume", flags)) => pause::check_flags(flags)?,
        _ => {}
    }
    Command::from_arg_matches(&matches)
}

fn command(args: Vec<OsString>) -> Result<Command, clap::Error> {
    if is_called(plugin::NAME, &args) {
        return parse(plugin::command(&Command::command()), args);
    }
    // kube-router has no subcommands, and in a pod it may have no arguments either.
    let in_its_place = match args.get(1).map(|first| first.to_string_lossy()) {
        Some(first) => first.starts_with('-') && !["-h", "--help"].contains(&&*first),
        None => env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
    };
    if in_its_place {
        Ok(Command::Agent(AgentFlags::parse_as_kube_router(args)))
    } else {
        parse(Command::command(), args)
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
    completion::answer_shell(Command::command);
    let args = Vec::from_iter(env::args_os());
    if is_called(plugin::COMPLETER, &args) {
        return exit_code(completion::answer_kubectl(plugin::command(&Command::command()), args));
    }
    exit_code(match command(args).unwrap_or_else(|usage| usage.exit()) {
        Command::Agent(flags) => agent::run(flags),
        Command::Status(args) => status::run(&args),
        Command::Flows(args) => flows::run(&args),
        Command::Wait(args) => wait::run(&args),
        Command::Pause(args) => pause::run(&args),
        Command::Resume(args) => pause::resume(&args),
        Command::Workbench(command) => return workbench::run(&command),
        Command::Doctor(args) => doctor::run(&args),
        Command::Version(args) => version::run(&args),
        Command::Compile(args) => compile::run(&args),
        Command::Close(args) => close::run(&args),
        Command::Boot(args) => boot::run(&args),
        Command::InstallBootUnit(args) => install_boot_unit::run(&args),
        Command::Cleanup(args) => cleanup::run(&args),
        Command::Demo => demo::run(),
        Command::Completions { shell } => completion::print_script(shell),
        Command::Man => manual::man(Command::command()),
        Command::Idle => cleanup::idle(),
        Command::AwaitRollout(args) => await_rollout::run(&args),
    })
}

fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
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
