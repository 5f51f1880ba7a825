//! What `podfence status` prints of several nodes.

use std::io::{self, Write};

use agent::control::status::Status;
use itertools::Itertools;
use policy::names::printable;
use serde_json::json;

use super::pods;
use crate::{
    each_node::Answer,
    flags::{Output, PodFilter},
    formats,
};

pub(super) fn write(
    out: &mut impl Write,
    answers: &[Answer<Status>],
    filter: &PodFilter,
    output: Output,
) -> io::Result<()> {
    match output {
        Output::Json | Output::Yaml => {
            let nodes = answers.iter().map(|Answer { agent, outcome, .. }| match outcome {
                Ok(status) => json!({"node": agent.node, "status": status}),
                Err(error) => json!({"node": agent.node, "error": error}),
            });
            formats::json_or_yaml(out, output, &json!({"nodes": Vec::from_iter(nodes)}))
        }
        _ if filter.narrows() || filter.all_namespaces => write_pods(out, answers, filter),
        Output::Text => write_nodes(out, answers, false),
        Output::Wide => write_nodes(out, answers, true),
    }
}

fn write_pods(out: &mut impl Write, answers: &[Answer<Status>], filter: &PodFilter) -> io::Result<()> {
    for (index, Answer { agent, outcome, .. }) in answers.iter().enumerate() {
        write!(out, "{}", if index == 0 { "" } else { "\n" })?;
        match outcome {
            Ok(status) => pods::write(out, status, filter)?,
            Err(error) => {
                writeln!(out, "{}", printable(&format!("podfence on {}: UNKNOWN: {error}", agent.node)))?
            }
        }
    }
    Ok(())
}

fn write_nodes(out: &mut impl Write, answers: &[Answer<Status>], is_wide: bool) -> io::Result<()> {
    let rows = answers.iter().map(|Answer { agent, outcome, .. }| {
        let (version, pods, state) = match outcome {
            Ok(status) => (status.version.clone(), format!("{:4}", status.pods.len()), status.state()),
            Err(error) => (String::new(), String::new(), format!("UNKNOWN: {error}")),
        };
        let pod = agent.pod.clone().unwrap_or("<none>".into());
        [agent.node.clone(), version, pods, pod, agent.addresses.iter().join(","), state]
    });
    let heading = ["NODE", "VERSION", "PODS", "AGENT", "ADDRESSES", "STATE"].map(String::from);
    let rows = Vec::from_iter([heading].into_iter().chain(rows).map(|row| match row {
        [node, version, pods, _, _, state] if !is_wide => vec![node, version, pods, state],
        row => row.into(),
    }));
    let statuses = [None].into_iter().chain(answers.iter().map(|answer| answer.outcome.as_ref().ok()));
    for (line, status) in formats::table(&rows).zip(statuses) {
        writeln!(out, "{line}")?;
        status.into_iter().flat_map(Status::remarks).try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    Ok(())
}
