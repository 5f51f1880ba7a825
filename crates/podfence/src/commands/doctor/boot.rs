//! A check that a reboot leaves no pod open.

use agent::boot_report;

use super::check::Check;
use crate::{agent_client, boot_unit::NAME, flags::AgentFlags};

pub fn check(flags: &AgentFlags) -> Check {
    const ID: &str = "boot";
    let run_dir = &flags.run_dir.run_dir;
    let uncovered = |cause: &str, remedy| Check::warn(ID, format!("boot is not covered: {cause}"), remedy);
    match boot_report::read(run_dir) {
        None if flags.daemon_set().is_none() => Check::skipped(ID, "it needs the DaemonSet's agent"),
        None => uncovered("the boot unit is turned off", "set the chart's bootUnit and stateDir"),
        Some(Err(cause)) => uncovered(&cause, "have the node run `podfence boot` before it starts kubelet"),
        Some(Ok(())) => match agent_client::ask(run_dir, agent_client::METRICS) {
            Err(_) => Check::skipped(ID, "no agent answers here"),
            Ok(metrics) if metrics.lines().any(|line| line == "podfence_boot_covered 1") => {
                Check::ok(ID, format!("{NAME} is installed, and its state is current"))
            }
            Ok(_) => uncovered("the agent has not written its state", "see the agent's log"),
        },
    }
}
