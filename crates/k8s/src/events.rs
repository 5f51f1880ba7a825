//! Kubernetes Events on policies that cannot be enforced as written.
//!
//! `kube-runtime`'s recorder is not used: it names each Event for the time, so every node would
//! make one of its own.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::api::{ListParams, ObjectMeta, PostParams};
use policy::Id;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    Api, RequestError,
    client::with_timeout,
    objects::{ClusterNetworkPolicy, NetworkPolicy, Object},
};

const ALREADY_EXISTS: u16 = 409;

impl Api {
    /// The Event is named for the policy's version and the fault. So of all the nodes that find the
    /// same, however often, only the first makes one.
    pub async fn record_event(&self, policy: &Id, fault: &str, node: &str) -> Result<(), RequestError> {
        let (resource, namespace) = match policy.is_cluster_scoped() {
            true => (self.probe::<ClusterNetworkPolicy>().await?, "default"),
            false => (Some(NetworkPolicy::resource()), &*policy.namespace),
        };
        let Some(resource) = resource else { return Ok(()) };
        // `kubectl describe` finds events by UID. A list needs no permission beyond those of the watch.
        let by_name = ListParams::default().fields(&format!("metadata.name={}", policy.name));
        let mut list =
            with_timeout(self.dynamic(&resource, &policy.namespace).list_metadata(&by_name)).await?;
        let Some(metadata) = list.items.pop().map(|item| item.metadata) else { return Ok(()) };

        let digest = Sha256::digest(json!([metadata.uid, metadata.generation, fault]).to_string());
        let digest = String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}")));
        let name = format!("{}.{digest}", format!("{:.200}", policy.name).trim_end_matches(['.', '-']));
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some(resource.api_version),
                kind: Some(resource.kind),
                namespace: metadata.namespace,
                name: metadata.name,
                uid: metadata.uid,
                ..ObjectReference::default()
            },
            type_: Some("Warning".into()),
            reason: Some("NotEnforcedAsWritten".into()),
            message: Some(format!("It cannot be enforced as written: {fault:.900}")),
            source: Some(EventSource { component: Some("podfence".into()), host: Some(node.into()) }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        let events = kube::Api::namespaced(self.client(), namespace);
        match with_timeout(events.create(&PostParams::default(), &event)).await {
            Err(error) if error.code() != Some(ALREADY_EXISTS) => Err(error),
            _ => Ok(()),
        }
    }
}
