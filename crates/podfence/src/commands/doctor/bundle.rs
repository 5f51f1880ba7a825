//! What a bug report needs, for an image that has no shell to gather it with.

use std::{env, fs};

use compiler::TABLE;
use netlink::{Nftables, OtherChain, Routes};
use nft::TableId;

use crate::{agent_client, flags::AgentFlags};

/// Titled sections. One that cannot be had says why. None holds a credential.
pub fn gather(
    flags: &AgentFlags,
    mut nftables: Option<&mut Nftables>,
    routes: &Routes,
    chains: Result<&[OtherChain], &String>,
) -> Vec<(&'static str, String)> {
    let or_cause =
        |text: anyhow::Result<String>| text.unwrap_or_else(|error| format!("unavailable: {error:#}"));
    let ask = |request| agent_client::ask(&flags.run_dir.run_dir, request);
    let kernel = or_cause(fs::read_to_string("/proc/version").map_err(Into::into));
    let variables = env::vars_os().map(|(name, value)| format!("{}={}\n", name.display(), value.display()));
    let chain = |chain: &OtherChain| {
        format!("{}: {}{}\n", chain.table, chain.name, if chain.drops_forwarded { " (drops)" } else { "" })
    };
    let mut table = |id: TableId| {
        let found = nftables.as_mut().map_or(Ok(None), |nftables| nftables.read(id));
        or_cause(
            found
                .map(|found| found.map_or("none".into(), |found| found.table.text(id).to_string()))
                .map_err(Into::into),
        )
    };
    vec![
        ("versions", format!("podfence {} on {}\n{kernel}", env!("CARGO_PKG_VERSION"), env::consts::ARCH)),
        (
            "settings",
            variables
                .filter(|line| line.starts_with("PODFENCE_") || line.starts_with("NODE_NAME="))
                .collect(),
        ),
        ("status", or_cause(agent_client::status(&flags.run_dir.run_dir).map(|status| status.to_string()))),
        ("arguments", or_cause(ask(agent_client::ARGUMENTS))),
        ("metrics", or_cause(ask(agent_client::METRICS))),
        ("routes", routes.to_string()),
        ("chains", chains.map_or_else(String::clone, |chains| chains.iter().map(chain).collect())),
        ("table", table(TABLE)),
        ("bridge table", table(TABLE.in_bridge())),
    ]
}
