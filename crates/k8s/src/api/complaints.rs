//! Kubernetes Events on policies that cannot be enforced as written.

use kube::{
    api::{ListParams, PostParams},
    core::Request,
};
use policy::Id;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Api, RequestError};
use crate::objects::{ClusterNetworkPolicy, NetworkPolicy, Object};

const ALREADY_EXISTS: u16 = 409;

impl Api {
    /// The Event is named for the policy's version and the fault. So of all the nodes that find the
    /// same, however often, only the first makes one.
    pub async fn complain(&self, policy: &Id, fault: &str, node: &str) -> Result<(), RequestError> {
        let (kind, version, path, namespace) = match policy.is_cluster_scoped() {
            true => (
                ClusterNetworkPolicy::KIND,
                ClusterNetworkPolicy::API_VERSION,
                ClusterNetworkPolicy::PATH.into(),
                "default",
            ),
            false => {
                let path = format!(
                    "/apis/{}/namespaces/{}/networkpolicies",
                    NetworkPolicy::API_VERSION,
                    policy.namespace
                );
                (NetworkPolicy::KIND, NetworkPolicy::API_VERSION, path, &*policy.namespace)
            }
        };
        // `kubectl describe` finds events by UID. A list needs no right beyond those of the watch.
        let by_name = ListParams::default().fields(&format!("metadata.name={}", policy.name));
        let list = self.send(Request::new(path).list(&by_name)).await?;
        let Some(metadata) = list["items"].get(0).map(|item| &item["metadata"]) else { return Ok(()) };

        let digest = Sha256::digest(json!([metadata["uid"], metadata["generation"], fault]).to_string());
        let digest = String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}")));
        let name = format!("{:.200}", policy.name);
        let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        let event = json!({
            "metadata": {"name": format!("{}.{digest}", name.trim_end_matches(['.', '-']))},
            "involvedObject": {
                "apiVersion": version, "kind": kind.as_str(), "namespace": *policy.namespace, "name": *policy.name,
                "uid": metadata["uid"],
            },
            "type": "Warning",
            "reason": "NotEnforcedAsWritten",
            "message": format!("It cannot be enforced as written: {fault:.900}"),
            "source": {"component": "podfence", "host": node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
        match self.send(events.create(&PostParams::default(), event.to_string().into())).await {
            Err(error) if error.code() != Some(ALREADY_EXISTS) => Err(error),
            _ => Ok(()),
        }
    }
}
