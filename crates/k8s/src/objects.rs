//! The kinds that podfence reads, each with only the fields that a verdict rests on.
//!
//! Go reads `null` as a field's absence, so every field here is an `Option`.

mod cluster_policy;
mod network_policy;
mod node;
mod pod;
mod port;
pub mod selector;
mod wire;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
pub use cluster_policy::ClusterNetworkPolicy;
pub use network_policy::NetworkPolicy;
pub use node::Node;
pub use pod::{Pod, Time};
use policy::{Event, Id, Interner, Kind, Labels, Name, inventory::deployment_of};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{DEFAULT_NAMESPACE, fault::Fault};

pub type Decoder<O> = fn(Bytes) -> Result<O, WireError>;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error(transparent)]
    Malformed(#[from] prost::DecodeError),
    #[error("{0}")]
    Invalid(&'static str),
}

pub trait Object: DeserializeOwned + Send + 'static {
    type Model: PartialEq + Send + Sync;

    const KIND: Kind;
    const API_VERSION: &str;
    /// The URL path that lists the kind in all namespaces.
    const PATH: &str;
    const NAMESPACED: bool;
    /// Whether the API server knows the kind only while a CRD is installed.
    const CUSTOM: bool = false;
    /// Reads the kind from protobuf. That cannot tell which fields are unknown, so no policy has it.
    const PROTOBUF: Option<Decoder<Self>> = None;

    fn metadata(&self) -> &Metadata;

    /// `None` if the object has no place in the model.
    fn convert(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>>;

    fn id_of(model: &Self::Model) -> &Id;

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event;

    /// Has the model share what it can with others of its kind.
    fn share(model: &mut Self::Model, pool: &mut Interner);

    /// What is valid in the object, and still not enforced as written.
    fn shortfall(_: &Self::Model) -> Option<&str> {
        None
    }

    fn id(&self) -> Id {
        self.id_in(&DEFAULT_NAMESPACE)
    }

    /// `home` is for an object that names no namespace.
    fn id_in(&self, home: &Name) -> Id {
        let Metadata { name, namespace, .. } = self.metadata();
        let namespace = match namespace {
            _ if !Self::NAMESPACED => Name::new(),
            Some(namespace) if !namespace.is_empty() => namespace.clone(),
            _ => home.clone(),
        };
        Id { namespace, name: name.clone().unwrap_or_default() }
    }
}

/// An object that was not understood, and what fails closed in its place.
pub struct Rejected<M> {
    pub fault: Fault,
    pub stand_in: Option<Box<M>>,
}

impl<M> From<Fault> for Rejected<M> {
    fn from(fault: Fault) -> Self {
        Self { fault, stand_in: None }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object's metadata")]
pub struct Metadata {
    pub name: Option<Name>,
    namespace: Option<Name>,
    uid: Option<Name>,
    pub resource_version: Option<String>,
    labels: Option<BTreeMap<Name, Name>>,
    annotations: Option<Annotations>,
    deletion_timestamp: Option<IgnoredAny>,
    owner_references: Option<Vec<Owner>>,
}

impl Metadata {
    /// Any other value leaves a policy enforced.
    fn is_audited(&self) -> bool {
        let value = self.annotations.as_ref().and_then(|annotations| annotations.audit.as_deref());
        if let Some(value) = value.filter(|value| !matches!(*value, "true" | "false")) {
            tracing::warn!(policy = ?self.name.as_deref().unwrap_or_default(), ?value, "podfence/audit is not \"true\", so the policy is enforced");
        }
        value == Some("true")
    }

    fn workload(&self) -> Option<Name> {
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
struct Annotations {
    #[serde(rename = "alpha.kubernetes.io/provided-node-ip")]
    provided_node_ip: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror_of: Option<Name>,
    #[serde(rename = "podfence/audit")]
    audit: Option<String>,
}

#[derive(Deserialize)]
pub struct Namespace {
    metadata: Metadata,
}

impl Object for Namespace {
    type Model = policy::Namespace;

    const KIND: Kind = Kind::Namespace;
    const API_VERSION: &str = "v1";
    const PATH: &str = "/api/v1/namespaces";
    const NAMESPACED: bool = false;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn convert(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>> {
        let labels = Labels::of_namespace(&id.name, self.metadata.labels.unwrap_or_default());
        Ok(Some(policy::Namespace { id: id.clone(), labels }))
    }

    fn id_of(namespace: &Self::Model) -> &Id {
        &namespace.id
    }

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event {
        Event::Namespace(id.name, model)
    }

    fn share(namespace: &mut Self::Model, pool: &mut Interner) {
        pool.labels(&mut namespace.labels);
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "UPPERCASE", expecting = "TCP, UDP or SCTP")]
enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl From<Protocol> for policy::Protocol {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Tcp => Self::Tcp,
            Protocol::Udp => Self::Udp,
            Protocol::Sctp => Self::Sctp,
        }
    }
}
