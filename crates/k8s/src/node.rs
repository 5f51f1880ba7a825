//! Reads a Node, and patches its labels and taints.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    Api, RequestError, TaintEdits,
    client::with_timeout,
    objects::{self, Object},
};

const ON_CONFLICT: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(4);
const CONFLICT: u16 = 409;

impl Api {
    pub async fn node(&self, name: &str) -> Result<Option<policy::Node>, RequestError> {
        self.get_node(name).await?.as_ref().map_or(Ok(None), to_model)
    }

    /// Gives a Node these labels and taints. Returns whether that took a patch, or `None` if
    /// there is no such Node.
    pub async fn patch_node(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        taints: &TaintEdits,
    ) -> Result<Option<bool>, RequestError> {
        let attempt = || async {
            let Some(node) = self.get_node(name).await? else { return Ok(None) };
            let Some(patch) = node_patch(&node, labels, taints) else { return Ok(Some(false)) };
            let nodes = kube::Api::<Node>::all(self.client());
            with_timeout(nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await?;
            Ok(Some(true))
        };
        attempt.retry(ON_CONFLICT).when(|error: &RequestError| error.code() == Some(CONFLICT)).await
    }

    /// By a list, so that the agent needs no permission beyond those of its watch.
    async fn get_node(&self, name: &str) -> Result<Option<Node>, RequestError> {
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(with_timeout(kube::Api::all(self.client()).list(&params)).await?.items.pop())
    }
}

/// The Node as a watch would report it.
pub(crate) fn to_model(node: &Node) -> Result<Option<policy::Node>, RequestError> {
    let node: objects::Node = serde_json::from_value(json!(node))?;
    let id = node.id();
    Ok(node.convert(&id).unwrap_or_default())
}

/// Holds only what differs. A merge patch replaces the whole list of taints, so it carries the
/// UID and the version that it was made from, and the server refuses it if either has moved on.
fn node_patch(node: &Node, labels: &[(&str, &str)], edits: &TaintEdits) -> Option<Value> {
    let preconditions = json!({"metadata": {"uid": node.uid(), "resourceVersion": node.resource_version()}});
    let mut patch = preconditions.clone();
    for &(key, value) in labels {
        if node.labels().get(key).is_none_or(|old| old != value) {
            patch["metadata"]["labels"][key] = value.into();
        }
    }
    let old = node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
    let new = edits.apply(old);
    if new != old {
        patch["spec"]["taints"] = json!(new);
    }
    (patch != preconditions).then_some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_differs_and_its_preconditions() {
        let other = json!({"key": "other", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"});
        let node = serde_json::from_value(json!({
            "metadata": {"uid": "u", "resourceVersion": "7", "labels": {"a": "1", "b": "1"}},
            "spec": {"podCIDR": "10.0.0.0/24", "taints": [{"key": "start", "effect": "NoSchedule"}, other]},
        }))
        .unwrap();
        let patch = |labels, edits: &str| node_patch(&node, labels, &edits.parse().unwrap());
        assert_eq!(patch(&[("a", "1")], "absent-,other:NoExecute"), None);
        assert_eq!(
            patch(&[("a", "1"), ("b", "2")], ""),
            Some(json!({"metadata": {"uid": "u", "resourceVersion": "7", "labels": {"b": "2"}}}))
        );
        assert_eq!(
            patch(&[], "start-"),
            Some(json!({"metadata": {"uid": "u", "resourceVersion": "7"}, "spec": {"taints": [other]}}))
        );
    }
}
