//! `podfence doctor`: checks a node, and changes nothing on it. Its JSON is a stable interface.

mod agent;
mod boot;
mod bundle;
mod check;
mod cluster;
mod neighbours;
mod node;

use std::io::{self, Write};

use anyhow::ensure;
use compiler::TABLE;
use netlink::{Nftables, Routes};
use policy::names::{printable, printable_json};
use serde_json::json;

use self::check::Status;
use crate::{
    flags::{AgentFlags, Output, Report, Switch},
    runtime,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Report,

    /// Also print what a bug report needs. That includes the names of pods and policies.
    #[arg(long, env = "PODFENCE_BUNDLE", switch = ())]
    bundle: bool,

    #[command(flatten)]
    agent: AgentFlags,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let flags = &args.agent;
    flags.check()?;
    let name = flags.node.get()?;
    let (checks, bundle) = runtime::block_on(async {
        let mut nftables = Nftables::open();
        let routes = Routes::read()?;
        let (cluster_checks, node) = cluster::check(flags, &name).await;
        let settings = flags.enforcement.settings();
        let given = settings.pod_ranges.clone();
        let addresses: Vec<_> = node.iter().flat_map(|node| node.addresses.clone()).collect();
        let ranges = if given.is_empty() { node.map(|node| node.pod_ranges) } else { Some(given) };

        let mut checks = Vec::from(node::kernel(nftables.as_mut(), &settings));
        checks.extend([node::bridge(&routes, ranges.as_deref())?, node::ipvs()]);
        checks.extend(cluster_checks);
        checks.push(node::pod_ranges(&routes, ranges.as_deref(), &addresses, &settings));
        let chains = nftables
            .as_mut()
            .map_err(|error| error.to_string())
            .and_then(|nftables| nftables.other_chains(TABLE).map_err(|error| error.to_string()));
        checks.extend(neighbours::check(chains.as_deref()));
        checks.extend([node::ports(flags), agent::check(&flags.run_dir.run_dir, nftables.as_mut().ok())]);
        checks.push(boot::check(flags));
        Ok((
            checks,
            args.bundle.then(|| bundle::gather(flags, nftables.as_mut().ok(), &routes, chains.as_deref())),
        ))
    })?;

    let mut out = Vec::new();
    match args.output.output {
        Output::Text => {
            checks.iter().try_for_each(|check| writeln!(out, "{check}"))?;
            for (title, text) in bundle.into_iter().flatten() {
                writeln!(out, "\n==== {title}")?;
                text.lines()
                    .try_for_each(|line| writeln!(out, "{}", printable(&line.replace('\t', "    "))))?;
            }
        }
        Output::Json => {
            let mut report = json!({"checks": checks});
            bundle.into_iter().flatten().for_each(|(title, text)| report["bundle"][title] = text.into());
            writeln!(out, "{}", printable_json(&format!("{report:#}")))?;
        }
    }
    // A reader that leaves early must not hide the verdict.
    let printed = io::stdout().write_all(&out);
    let failed: Vec<_> =
        checks.iter().filter(|check| check.status == Status::Fail).map(|check| check.id).collect();
    ensure!(failed.is_empty(), "podfence cannot enforce on this node: see {}", failed.join(", "));
    Ok(printed?)
}
