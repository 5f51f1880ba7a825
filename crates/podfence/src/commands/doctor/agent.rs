//! A check of the agent, if one runs here.

use std::path::Path;

use agent::control::status::Mode;
use compiler::TABLE;
use netlink::Nftables;

use super::check::Check;
use crate::agent_client;

pub fn check(run_dir: &Path, nftables: Option<&mut Nftables>) -> Check {
    const ID: &str = "agent";
    let Ok(status) = agent_client::status(run_dir) else { return Check::skipped(ID, "none answers here") };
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
