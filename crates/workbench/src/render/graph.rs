//! Graphs as DOT, Mermaid and HTML.

use std::{
    collections::{BTreeMap, HashMap},
    io,
};

use itertools::Itertools;
use policy::names::printable;
use serde_json::Value;

use super::text::{Out, entities};
use crate::graph::{Edge, Graph, Node, Status};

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
    let status = edge.status.filter(|_| is_broken(edge)).map(<&str>::from);
    [&*edge.label, &edge.field.path].into_iter().filter(|line| !line.is_empty()).chain(status).collect()
}

pub fn dot(out: &mut impl Out, graph: &Graph) -> io::Result<()> {
    let quote = |lines: &[&str]| {
        let escape =
            |line: &&str| printable(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        format!("\"{}\"", lines.iter().map(escape).join("\\n"))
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
        let (from, to, label) = (numbers[&*edge.from], numbers[&*edge.to], quote(&label(edge)));
        writeln!(out, "  n{from} -> n{to} [label={label}, tooltip={tooltip}{style}];")?;
    }
    writeln!(out, "}}")
}

pub fn mermaid(out: &mut impl Out, graph: &Graph) -> io::Result<()> {
    let quote = |lines: &[&str]| format!("\"{}\"", lines.iter().map(|line| entities(line, "")).join("<br>"));
    writeln!(out, "flowchart LR")?;
    for (index, note) in graph.notes.iter().enumerate() {
        writeln!(out, "  note{index}>{}]", quote(&[note]))?;
    }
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
pub fn html(out: &mut impl Out, graph: &Graph) -> io::Result<()> {
    write!(
        out,
        include_str!("graph/page.html"),
        style = include_str!("graph/page.css"),
        layout = include_str!("graph/layout.js"),
        script = include_str!("graph/page.js"),
        data = shown(serde_json::to_value(graph)?).to_string().replace('<', "\\u003c"),
    )
}

/// The page shows its data as text, so that is escaped as text is.
fn shown(value: Value) -> Value {
    match value {
        Value::String(text) => printable(&text).into(),
        Value::Array(items) => items.into_iter().map(shown).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (printable(&key), shown(field))).collect()
        }
        other => other,
    }
}
