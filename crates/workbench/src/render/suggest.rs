//! Suggested policies as YAML and JSON.

use std::io;

use serde_json::json;

use super::text::Out;
use crate::{draft::manifest, suggest::Suggestion};

const TUNNELS: [&str; 3] = [
    "# The rest admits a node's tunnel address. On its ports that admits all node-port traffic through that node, from any client,",
    "# and whatever runs on the node's own network. With externalTrafficPolicy: Local, policy sees the client instead.",
    "# To apply it all the same, take `#> ` off its lines.",
];

pub fn yaml(
    out: &mut impl Out,
    Suggestion { policies, from_tunnels, cluster_policy_version, notes, .. }: &Suggestion,
) -> io::Result<()> {
    notes.iter().try_for_each(|note| out.line(format_args!("# Note: {}", note.escape_debug())))?;
    if policies.is_empty() {
        out.line("# No policy to add.")?;
    }
    out.policies(policies, cluster_policy_version)?;
    if !from_tunnels.is_empty() {
        TUNNELS.iter().try_for_each(|line| out.line(line))?;
    }
    let mut drafts = Vec::new();
    drafts.policies(from_tunnels, cluster_policy_version)?;
    String::from_utf8_lossy(&drafts).lines().try_for_each(|line| out.line(format_args!("#> {line}")))
}

/// Without the notes, so that kubectl takes it.
pub fn json(out: &mut impl Out, suggestion: &Suggestion) -> io::Result<()> {
    let items = Vec::from_iter(
        suggestion.policies.iter().map(|policy| manifest(policy, &suggestion.cluster_policy_version)),
    );
    out.json(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
}
