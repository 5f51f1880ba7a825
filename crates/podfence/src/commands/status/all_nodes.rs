//! `podfence status --all-nodes`

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use agent::control::status::Status;
use anyhow::ensure;
use futures::StreamExt;
use policy::names::{printable, printable_json};
use serde_json::json;

use crate::flags::{Output, Remote};

pub(super) async fn run(remote: &Remote, output: Output) -> anyhow::Result<()> {
    let remote = remote.connect().await?;
    let (agents, command) = (remote.list().await?, ["status".into(), "--output=json".into()]);
    let answers = remote.run_on_each(&agents, &command).map(|(agent, json, outcome)| {
        (&agent.node, outcome.map_err(Into::into).and_then(|()| Ok(serde_json::from_slice(&json)?)))
    });
    let answers: BTreeMap<_, anyhow::Result<Status>> = answers.collect().await;
    let mut out = io::stdout();
    match output {
        Output::Json => {
            let entry = |(node, answer): (_, &anyhow::Result<Status>)| match answer {
                Ok(status) => json!({"node": node, "status": status}),
                Err(error) => json!({"node": node, "error": error.to_string()}),
            };
            let nodes = json!({"nodes": Vec::from_iter(answers.iter().map(entry))});
            writeln!(out, "{}", printable_json(&format!("{nodes:#}")))?;
        }
        Output::Text => {
            let width = answers.keys().map(|node| node.len()).fold("NODE".len(), usize::max);
            writeln!(out, "{:width$}  VERSION  PODS  STATE", "NODE")?;
            for (node, answer) in &answers {
                match answer {
                    Ok(status) => {
                        let (version, pods) = (printable(&status.version), status.pods.len());
                        writeln!(out, "{node:width$}  {version:7}  {pods:4}  {}", status.state())?;
                        status.remarks().try_for_each(|line| writeln!(out, "  {line}"))?;
                    }
                    Err(error) => {
                        writeln!(out, "{node:width$}  {:13}  UNKNOWN: {}", "", printable(&error.to_string()))?
                    }
                }
            }
        }
    }
    let failed = answers.values().filter(|answer| answer.is_err()).count();
    ensure!(failed == 0, "{failed} of {} nodes did not answer", answers.len());
    Ok(())
}
