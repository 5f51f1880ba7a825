//! What every kind has to provide.

use std::sync::Arc;

use kube::api::{ApiResource, GroupVersionKind};
use policy::{Event, Id, Interner, Kind, Name};
use serde::de::DeserializeOwned;

use super::Metadata;
use crate::fault::Fault;

pub const DEFAULT_NAMESPACE: Name = arcstr::literal!("default");

pub trait Object: DeserializeOwned + Send + 'static {
    type Model: AsRef<Id> + PartialEq + Send + Sync;

    const KIND: Kind;
    const API_VERSION: &str;
    /// Every version that has the same fields, the newest first.
    const API_VERSIONS: &[&str] = &[Self::API_VERSION];
    const NAMESPACED: bool = false;
    /// Whether the API server knows the kind only while a CRD is installed.
    const CUSTOM: bool = false;

    fn metadata(&self) -> &Metadata;

    /// `None` if the object has no place in the model.
    fn convert(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>>;

    /// The same for an object that a tenant may have written to use up the agent's memory.
    fn convert_within_limits(self, id: &Id) -> Result<Option<Self::Model>, Rejected<Self::Model>> {
        self.convert(id)
    }

    /// What a model takes of the quota for its kind, if there is one.
    fn bytes(_: &Self::Model) -> usize {
        0
    }

    /// What fails closed in place of a model that there is no room for.
    fn evicted(_: &Self::Model, _reason: String) -> Option<Self::Model> {
        None
    }

    fn event(id: Id, model: Option<Arc<Self::Model>>) -> Event;

    /// Has the model share what it can with others of its kind.
    fn intern(model: &mut Self::Model, interner: &mut Interner);

    /// What is valid in the object, and still not enforced as written.
    fn unsupported(_: &Self::Model) -> Option<&str> {
        None
    }

    fn resource() -> ApiResource {
        Self::resource_at(Self::API_VERSION)
    }

    fn resource_at(api_version: &str) -> ApiResource {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, Self::KIND.into_str()))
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
    pub fallback: Option<Box<M>>,
}

impl<M> From<Fault> for Rejected<M> {
    fn from(fault: Fault) -> Self {
        Self { fault, fallback: None }
    }
}
