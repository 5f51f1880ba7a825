//! The agent's flags that exempt traffic from policy, where the two sides differ in them.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{addressing::cidrs, inventory::AgentSettings};

#[derive(Debug, Serialize)]
pub struct FlagChange {
    pub flag: &'static str,
    pub before: Value,
    pub after: Value,
}

pub(super) fn changes(sides: [&AgentSettings; 2]) -> Vec<FlagChange> {
    let [before, after] = sides.map(|agent| {
        let trusted = Vec::from_iter(agent.trusted_sources.ranges().iter().copied().flat_map(cidrs));
        let ports = agent.open_node_ports.as_ref().map(|ports| format!("{}-{}", ports.start(), ports.end()));
        [
            ("--trusted-cidrs", json!(trusted)),
            ("--allow-ping", json!(agent.allow_ping)),
            ("--allow-node-ports", json!(ports)),
            ("--audit", json!(agent.audit)),
        ]
    });
    let all =
        before.into_iter().zip(after).map(|((flag, before), (_, after))| FlagChange { flag, before, after });
    all.filter(|change| change.before != change.after).collect()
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
