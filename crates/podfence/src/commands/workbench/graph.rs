//! `podfence graph`

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
};

use loader::survey::Scope;
use policy::inventory::Gap;
use serde::Serialize;
use workbench::{
    Matrix,
    graph::{Edge, Graph, Node, Status, connections, declarations},
};

use super::{
    Answer,
    input::{Input, vouch},
    output::{Out, Progress, entities, print, warn},
};
use agent::printable;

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
    Html,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    graph: &'a Graph,
    unknown: &'a [Gap],
}

/// Declarations hold whatever else is unknown, so they are drawn in any case.
pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let is_declared = args.view == View::Declarations;
    let loaded = args.input.load(if is_declared { Scope::Entrances } else { Scope::Workloads }, [])?;
    let (scene, unknown) = (loaded.scene(), &loaded.inventory.gaps);
    let is_complete = if is_declared { unknown.is_empty() } else { vouch(&[&scene])? };
    let draw = if is_declared { declarations } else { connections };
    let matrix = Matrix::new(&scene);
    let mut graph = Progress::during("drawing", || draw(&matrix, args.input.namespace(), args.max_edges));
    graph.notes.iter().for_each(warn);
    graph.notes.extend(unknown.iter().map(Gap::to_string));
    print(|out| match args.output {
        Format::Dot => dot(out, &graph),
        Format::Mermaid => mermaid(out, &graph),
        Format::Json => out.json(&Json { graph: &graph, unknown }),
        Format::Html => html(out, &graph),
    })?;
    Ok(Answer::of(false, is_complete))
}

/// No text of the cluster's is ever an identifier.
fn numbers(graph: &Graph) -> HashMap<&str, usize> {
    graph.nodes.iter().map(|node| &*node.id).zip(0..).collect()
}

/// Those with no box around them are under the empty name.
fn by_namespace(graph: &Graph) -> BTreeMap<&str, Vec<(usize, &Node)>> {
    let mut boxes = BTreeMap::<_, Vec<_>>::new();
    for (number, node) in graph.nodes.iter().enumerate() {
        boxes.entry(if graph.grouped { "" } else { &*node.namespace }).or_default().push((number, node));
    }
    boxes
}

fn is_broken(edge: &Edge) -> bool {
    edge.status.is_some_and(|status| status != Status::Resolved)
}

fn label(edge: &Edge) -> Vec<&str> {
    let status = edge.status.filter(|_| is_broken(edge)).map(Status::in_words);
    [&*edge.label, &edge.field.path].into_iter().filter(|line| !line.is_empty()).chain(status).collect()
}

fn dot(out: &mut Out, graph: &Graph) -> io::Result<()> {
    let quote = |lines: &[&str]| {
        let lines = lines
            .iter()
            .map(|line| printable(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"));
        format!("\"{}\"", Vec::from_iter(lines).join("\\n"))
    };
    writeln!(out, "digraph podfence {{\n  rankdir=LR;\n  node [shape=box, style=rounded];")?;
    writeln!(out, "  label={};", quote(&Vec::from_iter(graph.notes.iter().map(String::as_str))))?;
    for (index, (namespace, nodes)) in by_namespace(graph).into_iter().enumerate() {
        let kind = if namespace.is_empty() { "others" } else { "cluster" };
        writeln!(out, "  subgraph {kind}_{index} {{\n    label={};", quote(&[namespace]))?;
        nodes.iter().try_for_each(|(number, node)| {
            writeln!(out, "    n{number} [label={}];", quote(&[&node.kind, &node.name]))
        })?;
        writeln!(out, "  }}")?;
    }
    let numbers = numbers(graph);
    for edge in &graph.edges {
        let style = if is_broken(edge) { ", style=dashed, color=red" } else { "" };
        let tooltip = quote(&Vec::from_iter(edge.explanation.iter().map(String::as_str)));
        writeln!(
            out,
            "  n{} -> n{} [label={}, tooltip={tooltip}{style}];",
            numbers[&*edge.from],
            numbers[&*edge.to],
            quote(&label(edge))
        )?;
    }
    writeln!(out, "}}")
}

fn mermaid(out: &mut Out, graph: &Graph) -> io::Result<()> {
    let quote = |lines: &[&str]| {
        format!("\"{}\"", Vec::from_iter(lines.iter().map(|line| entities(line, ""))).join("<br>"))
    };
    writeln!(out, "flowchart LR")?;
    graph
        .notes
        .iter()
        .enumerate()
        .try_for_each(|(index, note)| writeln!(out, "  note{index}>{}]", quote(&[note])))?;
    for (index, (namespace, nodes)) in by_namespace(graph).into_iter().enumerate() {
        let is_boxed = !namespace.is_empty();
        if is_boxed {
            writeln!(out, "  subgraph s{index}[{}]", quote(&[namespace]))?;
        }
        nodes.iter().try_for_each(|(number, node)| {
            writeln!(out, "    n{number}({})", quote(&[&node.kind, &node.name]))
        })?;
        if is_boxed {
            writeln!(out, "  end")?;
        }
    }
    let numbers = numbers(graph);
    graph.edges.iter().try_for_each(|edge| {
        let arrow = if is_broken(edge) { "-.->" } else { "-->" };
        writeln!(out, "  n{} {arrow}|{}| n{}", numbers[&*edge.from], quote(&label(edge)), numbers[&*edge.to])
    })
}

/// With no `<` in the data, no name can end its element.
fn html(out: &mut Out, graph: &Graph) -> io::Result<()> {
    write!(
        out,
        include_str!("graph/page.html"),
        style = include_str!("graph/page.css"),
        layout = include_str!("graph/layout.js"),
        script = include_str!("graph/page.js"),
        data = serde_json::to_string(graph)?.replace('<', "\\u003c"),
    )
}
