//! `podfence doctor`: checks a node, and changes nothing on it. Its JSON is a stable interface.

mod agent;
mod all_nodes;
mod boot;
mod bundle;
mod check;
mod cluster;
mod neighbours;
mod node;

use std::io::{self, Write};

use anyhow::ensure;
use clap::{ArgMatches, Args as _, parser::ValueSource};
use compiler::TABLE;
use netlink::{Nftables, Routes};
use policy::names::printable;
use serde_json::json;

use self::check::Status;
use crate::{
    flags::{AgentFlags, AgentSearch, Identity, Nodes, Output, Report, Switch, usage},
    formats, runtime,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Report,

    /// Also print what a bug report needs. That includes the names of pods and policies.
    #[arg(long, env = "PODFENCE_BUNDLE", switch = ())]
    bundle: bool,

    #[command(flatten)]
    nodes: Nodes,

    #[command(flatten)]
    identity: Identity,

    #[command(flatten)]
    search: AgentSearch,

    #[command(flatten)]
    agent: AgentFlags,
}

/// Other nodes are checked with their own agents' settings, so a flag of the agent would be ignored there.
pub fn check_flags(matches: &ArgMatches) -> Result<(), clap::Error> {
    if !Nodes::are_in(matches) {
        return Nodes::are_needed_by(&["agent_namespace", "node_selector"], matches);
    }
    let agent = AgentFlags::augment_args(clap::Command::new(""));
    let mut typed = agent.get_arguments().filter(|flag| {
        flag.get_id() != "kubeconfig"
            && matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    });
    typed.next().and_then(clap::Arg::get_long).map_or(Ok(()), |flag| {
        Err(usage(format!(
            "--{flag} is for a check of the local node, so it cannot go with --all-nodes or --node"
        )))
    })
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let flags = &args.agent;
    if args.nodes.are_given() {
        return runtime::block_on(async {
            let kubeconfig = flags.credentials.kubeconfig.as_ref().and_then(Option::as_deref);
            let remote = args.search.agents(args.identity.connect(kubeconfig).await?, &args.nodes);
            all_nodes::run(&remote, args.output.output, args.bundle).await
        });
    }
    args.identity.check_local()?;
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
        Output::Text | Output::Wide => {
            checks.iter().try_for_each(|check| writeln!(out, "{check}"))?;
            for (title, text) in bundle.into_iter().flatten() {
                writeln!(out, "\n==== {title}")?;
                text.lines()
                    .try_for_each(|line| writeln!(out, "{}", printable(&line.replace('\t', "    "))))?;
            }
        }
        output => {
            let mut report = json!({"checks": checks});
            bundle.into_iter().flatten().for_each(|(title, text)| report["bundle"][title] = text.into());
            formats::json_or_yaml(&mut out, output, &report)?;
        }
    }
    // A reader that leaves early must not hide the verdict.
    let printed = io::stdout().write_all(&out);
    let failed: Vec<_> =
        checks.iter().filter(|check| check.status == Status::Fail).map(|check| check.id).collect();
    ensure!(failed.is_empty(), "podfence cannot enforce on this node: see {}", failed.join(", "));
    Ok(printed?)
}
