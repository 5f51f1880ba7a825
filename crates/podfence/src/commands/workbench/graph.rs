//! `podfence graph`

use workbench::{
    graph::{connections, declarations},
    inventory::{Gap, Scope},
    matrix::Matrix,
    render::{Out, graph},
};

use super::{
    input::{Input, check_gaps},
    output::{Answer, Progress, print, warn},
};
use crate::formats::yaml;

#[derive(clap::Args)]
pub struct Args {
    /// What may connect, or the policies, Services and routes behind that
    #[arg(long, env = "PODFENCE_VIEW", value_name = "VIEW", default_value = "connections")]
    view: View,

    /// For Graphviz, for Mermaid, for programs, or one page that needs nothing else
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "dot")]
    output: Format,

    /// Past this many edges or nodes, each namespace is drawn as one node
    #[arg(long, env = "PODFENCE_MAX_EDGES", value_name = "COUNT", default_value_t = 400)]
    max_edges: usize,

    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum View {
    #[value(alias = "connectivity")]
    Connections,
    Declarations,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Dot,
    Mermaid,
    Json,
    Yaml,
    Html,
}

/// Declarations hold whatever else is unknown, so they are drawn in any case.
pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let is_declared = args.view == View::Declarations;
    let loaded =
        args.input.load_in_force(if is_declared { Scope::Routing } else { Scope::Workloads }, &[])?;
    let (classes, unknown) = (loaded.classes(), &loaded.inventory.gaps);
    let is_complete = if is_declared { unknown.is_empty() } else { check_gaps(&[&classes])? };
    let draw = if is_declared { declarations } else { connections };
    let matrix = Matrix::new(&classes);
    let mut graph = Progress::during("drawing", || draw(&matrix, args.input.namespace(), args.max_edges));
    graph.notes.iter().for_each(warn);
    let agent = &loaded.inventory.agent;
    graph.notes.extend(agent.audit.then(|| "The agent is in audit mode, and denies nothing.".into()));
    graph.notes.extend(agent.doubt.iter().chain(&agent.absence).cloned());
    graph.notes.extend(unknown.iter().map(Gap::to_string));
    print(|out| match args.output {
        Format::Dot => graph::dot(out, &graph),
        Format::Mermaid => graph::mermaid(out, &graph),
        Format::Json => out.json_with_gaps(&graph, unknown),
        Format::Yaml => yaml(out, |out| out.json_with_gaps(&graph, unknown)),
        Format::Html => graph::html(out, &graph),
    })?;
    Ok(Answer::of(false, is_complete))
}
