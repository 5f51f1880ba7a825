//! `podfence doctor --all-nodes`: the checks run in each agent's pod, with that pod's variables.

use std::io::Write;

use k8s::RemoteAgents;
use policy::names::printable;
use serde_json::{Map, Value, json};

use crate::{
    each_node::{self, Answer},
    flags::Output,
    formats,
};

pub async fn run(remote: &RemoteAgents, output: Output, bundle: bool) -> anyhow::Result<()> {
    let is_text = matches!(output, Output::Text | Output::Wide);
    let format = if is_text { "--output=text" } else { "--output=json" };
    let report = |json: &str| serde_json::from_str::<Map<String, Value>>(json);
    let read = |output: &str| Ok(if is_text { Map::new() } else { report(output)? });
    let answers = each_node::ask(remote, &["doctor", format, &format!("--bundle={bundle}")], read).await?;
    let mut out = Vec::new();
    if is_text {
        for Answer { agent, output, outcome } in &answers {
            writeln!(out, "{}:", printable(&agent.node))?;
            let error = outcome.as_ref().err().map(|error| format!("error: {error}"));
            for line in output.lines().chain(error.as_deref()) {
                writeln!(out, "{}", format!("  {}", printable(line)).trim_end())?;
            }
        }
    } else {
        let nodes = answers.iter().map(|Answer { agent, output, outcome }| {
            // A node where a check fails has both a report and an error.
            let mut node = outcome.clone().or_else(|_| report(output)).unwrap_or_default();
            node.insert("node".into(), json!(agent.node));
            node.extend(outcome.as_ref().err().map(|error| ("error".into(), json!(error))));
            node
        });
        formats::json_or_yaml(&mut out, output, &json!({"nodes": Vec::from_iter(nodes)}))?;
    }
    each_node::print(&out, each_node::verdict(&answers, "failed a check or did not answer"))
}
