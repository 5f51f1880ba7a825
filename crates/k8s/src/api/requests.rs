//! Single requests: discovery, patching the Node, asking about rights, and following a rollout.

use std::time::Duration;

use kube::{
    Client,
    api::{GetParams, ListParams, Patch, PatchParams, PostParams},
    core::{Request, request},
};
use policy::{Id, Kind};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Api, watch::Error as RequestError};
use crate::{
    TaintEdits,
    objects::{ClusterNetworkPolicy, Node, Object},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const PATCH_ATTEMPTS: usize = 5;
const CONFLICT: u16 = 409;

/// A verb on a resource, in all namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Right {
    pub verb: &'static str,
    pub resource: &'static str,
    group: &'static str,
}

impl Right {
    pub const PATCH_NODES: Self = Self { verb: "patch", resource: "nodes", group: "" };

    fn to_watch(kind: Kind) -> [Self; 2] {
        let (group, resource) = match kind {
            Kind::Namespace => ("", "namespaces"),
            Kind::Node => ("", "nodes"),
            Kind::Pod => ("", "pods"),
            Kind::NetworkPolicy => ("networking.k8s.io", "networkpolicies"),
            Kind::ClusterNetworkPolicy => ("policy.networking.k8s.io", "clusternetworkpolicies"),
        };
        ["list", "watch"].map(|verb| Self { verb, resource, group })
    }
}

impl Api {
    /// What the watches need in this cluster.
    pub async fn rights_to_watch(&self) -> Result<impl Iterator<Item = Right>, RequestError> {
        let has_crd = self.serves::<ClusterNetworkPolicy>().await?;
        Ok(Kind::ALL
            .into_iter()
            .filter(move |kind| has_crd || *kind != Kind::ClusterNetworkPolicy)
            .flat_map(Right::to_watch))
    }

    /// Whether discovery shows a custom kind. It is an error if that shows only other versions of it.
    pub(super) async fn serves<O: Object>(&self) -> Result<bool, RequestError> {
        let group = O::API_VERSION.split('/').next().unwrap_or_default();
        match &discover(&self.client(), group, O::KIND.as_str()).await?[..] {
            versions if versions.iter().any(|version| version == O::API_VERSION) => Ok(true),
            [.., other] => Err(RequestError::Version(other.escape_debug().to_string())),
            [] => Ok(false),
        }
    }

    /// Fails while the API server says that it is not ready. Until then its discovery may lack CRDs.
    pub(super) async fn check_started(&self) -> Result<(), RequestError> {
        let request = http::Request::get("/readyz").body(Vec::new()).map_err(request::Error::BuildRequest)?;
        match timeout(TIMEOUT, self.client().request_text(request)).await? {
            // A proxy may refuse the path.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(()),
            answer => Ok(answer.map(drop)?),
        }
    }

    pub async fn may(&self, right: Right) -> Result<bool, RequestError> {
        let attributes = json!({"verb": right.verb, "resource": right.resource, "group": right.group});
        let review = json!({"spec": {"resourceAttributes": attributes}}).to_string();
        let request = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        Ok(self.send(request.create(&PostParams::default(), review.into())).await?["status"]["allowed"]
            == true)
    }

    pub async fn node(&self, name: &str) -> Result<Option<policy::Node>, RequestError> {
        let Some(value) = self.node_value(name).await? else { return Ok(None) };
        let node: Node = serde_json::from_value(value)?;
        let id = node.id();
        Ok(node.convert(&id).unwrap_or_default())
    }

    /// Gives a Node these labels and taints. Returns whether that took a patch, or `None` if
    /// there is no such Node.
    pub async fn publish(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        taints: &TaintEdits,
    ) -> Result<Option<bool>, RequestError> {
        let mut attempts = 1..PATCH_ATTEMPTS;
        loop {
            let Some(node) = self.node_value(name).await? else { return Ok(None) };
            let Some(patch) = node_patch(&node, labels, taints) else { return Ok(Some(false)) };
            match self
                .send(Request::new(Node::PATH).patch(name, &PatchParams::default(), &Patch::Merge(patch)))
                .await
            {
                Err(RequestError::Client(kube::Error::Api(status)))
                    if status.code == CONFLICT && attempts.next().is_some() => {}
                outcome => return outcome.map(|_| Some(true)),
            }
        }
    }

    /// On how many nodes a DaemonSet's current pod is ready, and on how many it should be. `None`
    /// until its controller has seen the current spec.
    pub async fn rollout(&self, id: &Id) -> Result<Option<(u64, u64)>, RequestError> {
        let request = Request::new(format!("/apis/apps/v1/namespaces/{}/daemonsets", id.namespace));
        let set = self.send(request.get(&id.name, &GetParams::default())).await?;
        let count = |field: &str| set["status"][field].as_u64().unwrap_or(0);
        let current = set["status"]["observedGeneration"] == set["metadata"]["generation"];
        Ok(current.then(|| {
            (count("updatedNumberScheduled").min(count("numberReady")), count("desiredNumberScheduled"))
        }))
    }

    /// By a list, so that the agent needs no right beyond those of its watch.
    async fn node_value(&self, name: &str) -> Result<Option<Value>, RequestError> {
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(self.send(Request::new(Node::PATH).list(&params)).await?["items"].get(0).cloned())
    }

    pub(super) async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<Value, RequestError> {
        Ok(timeout(TIMEOUT, self.client().request(request?)).await??)
    }
}

/// The versions of a group, such as `example.com/v1`, that have a kind. The preferred one is first.
pub async fn discover(client: &Client, group: &str, kind: &str) -> Result<Vec<String>, RequestError> {
    let get = async |path: &str| {
        let request = http::Request::get(format!("/apis/{path}"))
            .body(Vec::new())
            .map_err(request::Error::BuildRequest)?;
        match timeout(TIMEOUT, client.request::<Value>(request)).await?.map_err(RequestError::from) {
            Err(error) if error.code() == Some(404) => Ok(Value::Null),
            answer => answer,
        }
    };
    let mut versions = Vec::new();
    for version in get(group).await?["versions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|each| each["groupVersion"].as_str())
    {
        if get(version).await?["resources"].as_array().into_iter().flatten().any(|each| each["kind"] == kind)
        {
            versions.push(version.into());
        }
    }
    Ok(versions)
}

/// Holds only what differs. A merge patch replaces the whole list of taints, so it carries the
/// UID and the version that it was made from, and the server refuses it if either has moved on.
fn node_patch(node: &Value, labels: &[(&str, &str)], edits: &TaintEdits) -> Option<Value> {
    let metadata = &node["metadata"];
    let preconditions =
        json!({"metadata": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}});
    let mut patch = preconditions.clone();
    for &(key, value) in labels.iter().filter(|(key, value)| metadata["labels"][key] != *value) {
        patch["metadata"]["labels"][key] = value.into();
    }
    let old = node["spec"]["taints"].as_array().map_or(&[][..], Vec::as_slice);
    let new = edits.apply(old);
    if new != old {
        patch["spec"]["taints"] = new.into();
    }
    (patch != preconditions).then_some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_differs_and_its_preconditions() {
        let other = json!({"key": "other", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"});
        let node = json!({
            "metadata": {"uid": "u", "resourceVersion": "7", "labels": {"a": "1", "b": "1"}},
            "spec": {"podCIDR": "10.0.0.0/24", "taints": [{"key": "start", "effect": "NoSchedule"}, other]},
        });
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
