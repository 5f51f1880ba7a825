//! The names of namespaces, nodes and pods, for a workstation's filters and its completion.

use std::{collections::BTreeSet, mem, pin::pin};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use policy::{Id, names::is_dns_subdomain};

use crate::{RequestError, client::with_timeout};

/// Objects of one kind in the core group. What is `None` narrows nothing.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub kind: &'static str,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
    /// A label selector, which the API server reads.
    pub labels: Option<&'a str>,
}

impl Names<'_> {
    pub fn of(kind: &'static str) -> Self {
        Self { kind, namespace: None, name: None, labels: None }
    }

    pub async fn list(self, client: &Client) -> Result<BTreeSet<Id>, RequestError> {
        let Some((api, watcher::Config { label_selector, field_selector, .. })) = self.request(client) else {
            return Ok(BTreeSet::new());
        };
        let params = ListParams { label_selector, field_selector, ..ListParams::default() };
        Ok(with_timeout(api.list_metadata(&params)).await?.iter().map(id).collect())
    }

    /// Gives `on_change` all the names after each change. It tries again after an error, and never ends.
    pub async fn watch(self, client: &Client, mut on_change: impl FnMut(Result<&BTreeSet<Id>, String>)) {
        let Some((api, config)) = self.request(client) else { return std::future::pending().await };
        let mut events = pin!(watcher(api, config).default_backoff());
        let (mut names, mut listed) = (BTreeSet::new(), BTreeSet::new());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => _ = listed.insert(id(&object)),
                Ok(Event::InitDone) => {
                    names = mem::take(&mut listed);
                    on_change(Ok(&names));
                }
                Ok(Event::Apply(object)) if names.insert(id(&object)) => on_change(Ok(&names)),
                Ok(Event::Delete(object)) if names.remove(&id(&object)) => on_change(Ok(&names)),
                Ok(_) => {}
                Err(error) => on_change(Err(error.to_string())),
            }
        }
    }

    /// Text that is no name finds nothing, and must not become part of a path or a field selector.
    fn request(self, client: &Client) -> Option<(Api<DynamicObject>, watcher::Config)> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", self.kind));
        let api = match self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        let config = watcher::Config {
            label_selector: self.labels.map(Into::into),
            field_selector: self.name.map(|name| format!("metadata.name={name}")),
            ..watcher::Config::default()
        };
        self.namespace.into_iter().chain(self.name).all(is_dns_subdomain).then_some((api, config))
    }
}

fn id(object: &impl ResourceExt) -> Id {
    Id::new(&*object.namespace().unwrap_or_default(), &*object.name_any())
}
