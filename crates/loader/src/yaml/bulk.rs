//! What the parsers leave out of a tree.

pub(super) const MAX_DEPTH: usize = 64;

/// Whether nothing that is read stands in a list or a mapping under this key. A policy has none of
/// them, and their keys stay, so one there is still an unknown field.
pub(super) fn is_bulk(key: &str, depth: usize, is_in_template: bool) -> bool {
    match key {
        // A DaemonSet's template has the agent's settings, and a kustomization has its resources at the top.
        "env" | "resources" => !is_in_template && depth > 1,
        "affinity" | "containerStatuses" | "data" | "initContainerStatuses" | "livenessProbe" => true,
        "managedFields" | "openAPIV3Schema" | "readinessProbe" | "securityContext" | "startupProbe" => true,
        "stringData" | "tolerations" | "volumeMounts" | "volumes" => true,
        _ => false,
    }
}
