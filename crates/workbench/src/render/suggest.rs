//! Suggested policies as YAML and JSON.

use std::io;

use serde_json::json;

use super::text::Out;
use crate::{draft::manifest, suggest::Suggestion};

pub fn yaml(
    out: &mut impl Out,
    Suggestion { policies, cluster_policy_version, notes, .. }: &Suggestion,
) -> io::Result<()> {
    notes.iter().try_for_each(|note| out.line(format_args!("# Note: {}", note.escape_debug())))?;
    if policies.is_empty() {
        out.line("# No policy to add.")?;
    }
    out.policies(policies, cluster_policy_version)
}

/// Without the notes, so that kubectl takes it.
pub fn json(out: &mut impl Out, suggestion: &Suggestion) -> io::Result<()> {
    let items = Vec::from_iter(
        suggestion.policies.iter().map(|policy| manifest(policy, &suggestion.cluster_policy_version)),
    );
    out.json(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
}
