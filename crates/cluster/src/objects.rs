//! The kinds that podfence reads, each with only the fields that a verdict rests on.
//!
//! Go reads `null` as a field's absence, so every field here is an `Option`.

mod network_policy;
mod pod;
mod selector;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use network_policy::NetworkPolicy;
pub(crate) use pod::Pod;
use policy::{Event, Id, Kind, Labels, Name, parse_cidr};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::fault::{Fault, each};

pub(crate) trait Object: DeserializeOwned + Send + 'static {
    type Model: PartialEq + Send + Sync;

    const KIND: Kind;
    const API_VERSION: &str;
    /// The URL path that lists the kind in all namespaces.
    const PATH: &str;
    const NAMESPACED: bool;

    fn metadata(&self) -> &Metadata;

    /// `None` if the object has no place in the model.
    fn convert(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>>;

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event;

    fn id(&self) -> Id {
        let Metadata { name, namespace, .. } = self.metadata();
        let namespace = match namespace {
            Some(namespace) if Self::NAMESPACED && !namespace.is_empty() => namespace.clone(),
            _ => if Self::NAMESPACED { "default" } else { "" }.into(),
        };
        Id { namespace, name: name.clone().unwrap_or_default() }
    }
}

/// An object that was not understood, and what fails closed in its place.
pub(crate) struct Rejected<M> {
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
pub(crate) struct Metadata {
    pub name: Option<Name>,
    namespace: Option<Name>,
    uid: Option<Name>,
    pub resource_version: Option<String>,
    labels: Option<BTreeMap<Name, Name>>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(crate) struct Namespace {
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
        Ok(Some(policy::Namespace { labels }))
    }

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event {
        Event::Namespace(id.name, model)
    }
}

#[derive(Deserialize)]
pub(crate) struct Node {
    metadata: Metadata,
    spec: Option<NodeSpec>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "a Node's spec")]
struct NodeSpec {
    #[serde(rename = "podCIDR")]
    pod_cidr: Option<String>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Option<Vec<String>>,
}

impl Object for Node {
    type Model = policy::Node;

    const KIND: Kind = Kind::Node;
    const API_VERSION: &str = "v1";
    const PATH: &str = "/api/v1/nodes";
    const NAMESPACED: bool = false;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn convert(self, _: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>> {
        let NodeSpec { pod_cidr, pod_cidrs } = self.spec.unwrap_or_default();
        let mut pod_ranges: Vec<_> =
            each("podCIDRs", pod_cidrs, |text| parse_cidr(&text).map_err(Fault::new))
                .map_err(|fault| fault.under("spec"))?;
        if let Some(text) = pod_cidr.filter(|text| pod_ranges.is_empty() && !text.is_empty()) {
            pod_ranges.push(parse_cidr(&text).map_err(|error| Fault::at("podCIDR", error).under("spec"))?);
        }
        Ok(Some(policy::Node { pod_ranges }))
    }

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event {
        Event::Node(id.name, model)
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
