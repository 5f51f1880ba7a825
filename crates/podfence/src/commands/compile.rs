//! `podfence compile`

use std::{
    io::{self, BufWriter, Write},
    iter,
    path::PathBuf,
};

use agent::fault_line;
use clap::{
    ValueEnum,
    builder::{PathBufValueParser, TypedValueParser},
};
use compiler::{Compiler, PodBridges, TABLE, Topology};
use policy::names::printable;

use crate::flags::{Enforcement, NodeName, Switch, values};

#[derive(clap::Args)]
pub struct Args {
    /// A manifest file or a folder of them, or - for standard input; may be repeated
    #[arg(
        short,
        long,
        env = "PODFENCE_FILENAME",
        value_name = "PATH",
        required = true,
        value_parser = PathBufValueParser::new().try_map(values::input_path)
    )]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    node: NodeName,

    /// The syntax: what `nft -f` reads, or what `nft -j -f` reads
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "nft")]
    output: Format,

    /// Also print the bridge table, for a node whose pods are on a bridge
    #[arg(long, env = "PODFENCE_BRIDGED", switch = ())]
    bridged: bool,

    #[command(flatten)]
    enforcement: Enforcement,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Nft,
    Json,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let node = args.node.get()?;
    let manifests = loader::load(&args.filename)?;
    for warning in &manifests.warnings {
        eprintln!("warning: {warning}");
    }
    let cluster = manifests.cluster();
    if !cluster.pods.values().any(|pod| pod.node == node && !pod.addresses.is_empty()) {
        eprintln!(
            "warning: no Pod in the files has both spec.nodeName {node:?} and an address in its status"
        );
    }
    let (mut compiler, engine) = Compiler::of(&cluster, node, args.enforcement.settings());
    // The loader has named those that are not understood.
    for (policy, reason) in engine.suspensions() {
        eprintln!("warning: {}", printable(&fault_line(&policy.to_string(), reason)));
    }
    compiler
        .set_topology(&Topology { bridges: args.bridged.then(PodBridges::default), ..Topology::default() });
    let bridge = compiler.bridge.as_ref().map(|bridge| (TABLE.in_bridge(), bridge.table()));
    let mut tables = iter::once((TABLE, compiler.table())).chain(bridge);

    let mut out = BufWriter::new(io::stdout().lock());
    match args.output {
        Format::Nft => tables.try_for_each(|(id, table)| write!(out, "{}", table.text(id)))?,
        Format::Json => writeln!(out, "{:#}", nft::json(tables))?,
    }
    Ok(out.flush()?)
}
