pub(super) mod protobuf;

use std::collections::BTreeMap;

use policy::{Name, Policy, names::deployment_of};
use serde::{Deserialize, de::IgnoredAny};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object's metadata")]
pub struct Metadata {
    pub name: Option<Name>,
    pub(super) namespace: Option<Name>,
    pub(super) uid: Option<Name>,
    pub resource_version: Option<String>,
    pub(super) labels: Option<BTreeMap<Name, Name>>,
    pub(super) annotations: Option<Annotations>,
    pub(super) deletion_timestamp: Option<IgnoredAny>,
    owner_references: Option<Vec<Owner>>,
}

impl Metadata {
    /// Any other value leaves a policy enforced, and so does `namespace` for a subject that names none.
    pub(super) fn with_audit(&self, policy: Policy) -> Policy {
        let value = self.annotations.as_ref().and_then(|annotations| annotations.audit.as_deref());
        let audited_with =
            policy.subject.namespaces.named_namespace().filter(|_| value == Some("namespace")).cloned();
        let audited = value == Some("true") || audited_with.is_some();
        if let Some(value) = value.filter(|value| !audited && *value != "false") {
            tracing::warn!(policy = ?self.name.as_deref().unwrap_or_default(), ?value, "podfence/audit is not \"true\", so the policy is enforced");
        }
        Policy { audited, audited_with, ..policy }
    }

    pub(super) fn workload(&self) -> Option<Name> {
        let owner = self.owner_references.as_ref()?.iter().find(|owner| owner.controller == Some(true))?;
        let (kind, name) = (owner.kind.as_deref()?, owner.name.as_deref()?);
        let hash = self.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
        Some(match hash.and_then(|hash| deployment_of(kind, name, hash)) {
            Some(name) => format!("Deployment/{name}").into(),
            None => format!("{kind}/{name}").into(),
        })
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an owner reference")]
struct Owner {
    kind: Option<String>,
    name: Option<String>,
    controller: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "annotations")]
pub(super) struct Annotations {
    #[serde(rename = "alpha.kubernetes.io/provided-node-ip")]
    pub(super) provided_node_ip: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub(super) mirror_of: Option<Name>,
    #[serde(rename = "podfence/audit")]
    audit: Option<String>,
}
