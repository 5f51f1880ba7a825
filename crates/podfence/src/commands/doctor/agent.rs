//! A check of the agent, if one runs here.

use std::{io, path::Path};

use agent::control::status::Mode;
use compiler::TABLE;
use netlink::Nftables;

use super::check::Check;
use crate::agent_client;

/// An agent that was killed leaves its socket's file behind.
fn has_ended(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

pub fn check(run_dir: &Path, nftables: Option<&mut Nftables>) -> Check {
    const ID: &str = "agent";
    let status = match agent_client::status(run_dir) {
        Ok(status) => status,
        Err(error) if !agent_client::has_socket(run_dir) || has_ended(&error) => {
            return Check::skipped(ID, "none runs here");
        }
        Err(error) => {
            return Check::fail(ID, format!("{error:#}"), "see the agent's log, and run this as its user");
        }
    };
    if !status.ready {
        return Check::fail(ID, status.awaiting.join("; "), "see the other checks, and the agent's log");
    }
    if status.mode != Mode::Enforcing {
        return Check::warn(ID, status.state(), "run `podfence resume`, or start the agent without --audit");
    }
    match nftables.map(|nftables| nftables.read(TABLE)) {
        Some(Ok(Some(found)))
            if !found.dormant && !found.table.chains.values().all(|chain| chain.rules.is_empty()) =>
        {
            match status.warnings.join("; ") {
                none if none.is_empty() => Check::ok(ID, "it is ready, and its table is in the kernel"),
                warnings => {
                    Check::warn(ID, warnings, "see the symptoms of new pods on the troubleshooting page")
                }
            }
        }
        Some(Ok(_)) => Check::fail(
            ID,
            "another program has flushed its table",
            "find what keeps flushing the ruleset: the agent's log names it",
        ),
        Some(Err(error)) => Check::skipped(ID, &error.to_string()),
        None => Check::skipped(ID, "it needs nftables"),
    }
}
