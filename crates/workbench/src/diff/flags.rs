//! The agent's flags that exempt traffic from policy, where the two sides differ in them.

use std::{collections::BTreeSet, fmt};

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    addressing::cidrs,
    describe,
    inventory::{AgentSettings, Inventory},
};

#[derive(Debug, Serialize)]
pub struct FlagChange {
    pub flag: &'static str,
    pub before: Value,
    pub after: Value,
}

/// A flag of the command holds for both sides, and hides no change of the DaemonSet.
pub(super) fn changes(sides: [&Inventory; 2]) -> Vec<FlagChange> {
    let written = sides.map(|side| values(&side.agent_as_written, side));
    let pairs = [written, sides.map(|side| values(&side.agent, side))].into_iter();
    let all = pairs.flat_map(|[before, after]| before.into_iter().zip(after));
    let all = all.map(|((flag, before), (_, after))| FlagChange { flag, before, after });
    all.filter(|change| change.before != change.after).unique_by(|change| change.flag).collect()
}

fn values(agent: &AgentSettings, Inventory { daemon_sets, .. }: &Inventory) -> [(&'static str, Value); 6] {
    let trusted = Vec::from_iter(agent.trusted_sources.ranges().iter().copied().flat_map(cidrs));
    let ports = agent.open_node_ports.as_ref().map(|ports| format!("{}-{}", ports.start(), ports.end()));
    let selectors = BTreeSet::from_iter(daemon_sets.values().map(|each| describe::selector(&each.nodes)));
    let nodes = match daemon_sets.values().any(|each| each.is_idle) {
        true => "no node".into(),
        false if selectors.is_empty() || selectors.contains("") => "every node".into(),
        false => selectors.iter().join(" or "),
    };
    [
        ("--trusted-cidrs", json!(trusted)),
        ("--allow-ping", json!(agent.allow_ping)),
        ("--allow-node-ports", json!(ports)),
        ("--audit", json!(agent.audit)),
        ("--dns-servers", json!(BTreeSet::from_iter(agent.dns_servers.iter().flatten()))),
        ("nodeSelector", json!(nodes)),
    ]
}

impl fmt::Display for FlagChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [before, after] = [&self.before, &self.after].map(|value| match value {
            Value::Bool(true) => "on".into(),
            Value::String(ports) => ports.clone(),
            Value::Array(cidrs) if !cidrs.is_empty() => cidrs.iter().filter_map(Value::as_str).join(" "),
            _ => "off".into(),
        });
        write!(f, "{} of the agent changes from {before} to {after}", self.flag)
    }
}
