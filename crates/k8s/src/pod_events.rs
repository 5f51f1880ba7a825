//! Kubernetes Events on pods whose packets are denied.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use policy::Id;
use serde_json::json;

use crate::{Api, RequestError, client::with_timeout};

#[derive(Clone)]
pub struct PodEvent {
    pub pod: Id,
    /// `kubectl describe` finds Events by it.
    pub uid: String,
    pub message: String,
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Api {
    /// Makes an Event, or changes the one that has `name`, in one request. Returns its name.
    pub async fn put_pod_event(
        &self,
        event: &PodEvent,
        name: Option<&str>,
        node: &str,
    ) -> Result<String, RequestError> {
        let PodEvent { pod, uid, message, count, first, last } = event;
        let events = kube::Api::<Event>::namespaced(self.client(), &pod.namespace);
        let (message, count) = (format!("{message:.900}"), i32::try_from(*count).unwrap_or(i32::MAX).max(1));
        let written = if let Some(name) = name {
            let patch =
                Patch::Merge(json!({"message": message, "count": count, "lastTimestamp": Time(*last)}));
            with_timeout(events.patch(name, &PatchParams::default(), &patch)).await?
        } else {
            let prefix = format!("{}-", format!("{:.200}", pod.name).trim_end_matches(['.', '-']));
            let event = Event {
                metadata: ObjectMeta { generate_name: Some(prefix), ..ObjectMeta::default() },
                involved_object: ObjectReference {
                    api_version: Some("v1".into()),
                    kind: Some("Pod".into()),
                    namespace: Some(pod.namespace.to_string()),
                    name: Some(pod.name.to_string()),
                    uid: Some(uid.clone()),
                    ..ObjectReference::default()
                },
                type_: Some("Warning".into()),
                reason: Some("NetworkPolicyDenied".into()),
                message: Some(message),
                source: Some(EventSource { component: Some("podfence".into()), host: Some(node.into()) }),
                first_timestamp: Some(Time(*first)),
                last_timestamp: Some(Time(*last)),
                count: Some(count),
                ..Event::default()
            };
            with_timeout(events.create(&PostParams::default(), &event)).await?
        };
        Ok(written.metadata.name.unwrap_or_default())
    }
}
