//! `podfence status --all-nodes`

use std::io::{self, Write};

use agent::{control::status::Status, printable};
use anyhow::ensure;
use futures::{StreamExt, stream};
use k8s::api::{Fleet, Member};
use serde_json::json;

use super::Args;
use crate::{flags::Output, fleet::AT_ONCE};

pub(super) async fn run(args: &Args) -> anyhow::Result<()> {
    let fleet = args.fleet.connect().await?;
    let members = args.fleet.members(&fleet).await?;
    let answers: Vec<_> =
        stream::iter(&members).map(|member| ask(&fleet, member)).buffered(AT_ONCE).collect().await;
    let (nodes, mut out) = (members.iter().map(|member| &member.node).zip(&answers), io::stdout());
    match args.output.output {
        Output::Json => {
            let entry = |(node, answer): (_, &anyhow::Result<Status>)| match answer {
                Ok(status) => json!({"node": node, "status": status}),
                Err(error) => json!({"node": node, "error": error.to_string()}),
            };
            writeln!(out, "{:#}", json!({"nodes": Vec::from_iter(nodes.map(entry))}))?;
        }
        Output::Text => {
            let width = members.iter().map(|member| member.node.len()).fold("NODE".len(), usize::max);
            writeln!(out, "{:width$}  VERSION  PODS  STATE", "NODE")?;
            for (node, answer) in nodes {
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
    let silent = answers.iter().filter(|answer| answer.is_err()).count();
    ensure!(silent == 0, "{silent} of {} nodes did not answer", answers.len());
    Ok(())
}

async fn ask(fleet: &Fleet, member: &Member) -> anyhow::Result<Status> {
    let mut answer = Vec::new();
    fleet.run(member, &["status".into(), "--output=json".into()], |line| answer.extend(line)).await?;
    Ok(serde_json::from_slice(&answer)?)
}
