//! The program as `kubectl podfence`, which it is when its file has the name that kubectl looks for.

use clap::{Command, Subcommand};

use crate::commands::workbench;

pub const NAME: &str = "kubectl-podfence";
/// What kubectl runs to complete the plugin's arguments.
pub const COMPLETER: &str = "kubectl_complete-podfence";

/// These ask every node unless they are told otherwise, since a workstation has no agent.
const ON_ALL_NODES: [&str; 3] = ["status", "flows", "doctor"];
const OTHERS: [&str; 5] = ["wait", "pause", "resume", "version", "compile"];

/// Leaves out the agent, and every other command that would change the machine that it runs on.
pub fn command(whole: &Command) -> Command {
    let commands = whole.get_subcommands().cloned().filter_map(|command| match command.get_name() {
        name if ON_ALL_NODES.contains(&name) => {
            Some(command.mut_arg("all_nodes", |flag| flag.default_value("true")))
        }
        name => (OTHERS.contains(&name) || workbench::Command::has_subcommand(name)).then_some(command),
    });
    Command::new(NAME)
        .bin_name("kubectl podfence")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Shows what a cluster's network policies allow and deny, and why")
        .max_term_width(100)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(commands)
}
