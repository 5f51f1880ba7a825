//! `explain` as text and JSON.

use std::io;

use super::text::Out;
use crate::{
    describe,
    explain::{Cause, Dns, Explanation, Path, Side, Verdict},
};

pub fn json(out: &mut impl Out, explanation: &Explanation<'_>) -> io::Result<()> {
    out.json(explanation)
}

pub fn text(out: &mut impl Out, explanation: &Explanation<'_>) -> io::Result<()> {
    paths(out, explanation, "")?;
    if !explanation.fix.policies.is_empty() {
        writeln!(out, "\n# This would allow it, and deny nothing:")?;
    }
    out.policies(&explanation.fix.policies, explanation.fix.cluster_policy_version)
}

pub(super) fn paths(out: &mut impl Out, explanation: &Explanation<'_>, indent: &str) -> io::Result<()> {
    let mut line = |text: String| out.line(format!("{indent}{text}"));
    let heading = |verdict: &str, Path { source, destination, port, families, .. }: &Path| {
        let family = match families[..] {
            [only] if explanation.paths.len() > 1 => format!(" over {only}"),
            _ => String::new(),
        };
        format!("{verdict}: {source} -> {destination} on {port}{family}")
    };
    let is_known = explanation.verdict != Verdict::Unknown;
    match (explanation.verdict, explanation.paths.len()) {
        (Verdict::Unknown, _) => line("unknown: what could not be read may decide it".into())?,
        (_, 1) => {}
        (Verdict::Partly, _) => line(
            "partly allowed: it depends on the pod, the node, the way there or the address family".into(),
        )?,
        (Verdict::Allowed, paths) => line(format!("allowed, over {paths} paths"))?,
        (Verdict::Denied, paths) => line(format!("denied, over {paths} paths"))?,
    }
    for path in &explanation.paths {
        let verdict = if path.allowed { "allowed" } else { "denied" };
        line(heading(&if is_known { verdict.into() } else { format!("by the rest, {verdict}") }, path))?;
        let (mut egress, mut ingress) = (sentences(&path.egress), sentences(&path.ingress));
        egress.extend(
            path.sent_to
                .iter()
                .map(|node| format!("the destination is seen as {node}, which only that node translates")),
        );
        if !path.seen_as.is_empty() {
            ingress.push(format!(
                "the source is seen as {}, since it comes from another node",
                describe::first_few(&path.seen_as)
            ));
        }
        let sides = [("egress ", egress), ("ingress", ingress)];
        for (part, sentences) in sides.into_iter().chain(path.dns.iter().map(|dns| ("dns    ", lookup(dns))))
        {
            for (index, text) in sentences.into_iter().enumerate() {
                line(format!("  {}  {text}", if index == 0 { part } else { "       " }))?;
            }
        }
    }
    explanation.notes.iter().try_for_each(|note| line(format!("note: {note}")))
}

fn lookup(Dns { allowed, denied_at, policies }: &Dns) -> Vec<String> {
    match (denied_at, policies.first()) {
        (None, _) if !allowed => {
            vec!["denied: the pod asks its own DNS server, which the agent's --dns-servers lacks".into()]
        }
        (None, None) => vec!["allowed: no policy keeps the pod from the cluster's DNS".into()],
        (None, Some(rule)) => vec![format!("allowed by {rule}")],
        (Some(direction), by) => {
            let cause = by.map(|by| format!("UDP/53 to its DNS server is denied on {direction} by {by}"));
            ["denied: the pod cannot look the name up".into()].into_iter().chain(cause).collect()
        }
    }
}

fn sentences(side: &Side) -> Vec<String> {
    let verdict = if side.allowed { "allowed" } else { "denied" };
    let cited = side.policies.iter();
    let mut sentences = match side.cause {
        Cause::NotAPod => {
            vec![format!("{verdict}: this end is not on the pod network, so no policy judges it")]
        }
        Cause::Open => vec![format!("{verdict}: no policy isolates it")],
        Cause::OwnNode => vec![format!("{verdict}: a node may always reach its own pods")],
        Cause::Itself => vec![format!("{verdict}: no NetworkPolicy keeps a pod from itself")],
        Cause::TrustedCidrs => vec![format!("{verdict}: the source is in the agent's --trusted-cidrs")],
        Cause::AllowPing => vec![format!("{verdict} by the agent's --allow-ping")],
        Cause::AllowNodePorts => vec![format!("{verdict} by the agent's --allow-node-ports")],
        Cause::Rule => cited.map(|rule| format!("{verdict} by {rule}")).collect(),
        Cause::Isolated => [format!("{verdict}: no rule allows it")]
            .into_iter()
            .chain(cited.map(|policy| format!("isolated by {policy}")))
            .collect(),
    };
    sentences.extend(side.passed_by.iter().map(|rule| format!("after the Pass of {rule}")));
    if let Some(miss) = &side.nearest_miss {
        sentences.push(format!("nearest miss: {}", miss.at));
        for reason in &miss.reasons {
            sentences.push(format!("  {}: wants {}, found {}", reason.on, reason.wanted, reason.found));
        }
    }
    sentences
}
