//! Lists each kind of a live cluster once. It only reads, and never a Secret or a ConfigMap.

use std::{collections::BTreeSet, path::Path, time::Duration};

use k8s::{
    RequestError,
    fault::decode,
    objects::{self, ClusterNetworkPolicy, NetworkPolicy},
    served_versions,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use loader::{
    Error, Loader, Manifest, Object,
    kinds::{GATEWAY_GROUP, KINDS, KnownKind, is_extension},
};
use policy::{Name, Policy};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{builder::InventoryBuilder, model::Gap};

const PAGE: u32 = 500;
const TIMEOUT: Duration = Duration::from_secs(60);
const UNAUTHORIZED: u16 = 401;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
/// The others repeat what selectors say.
const UNMANAGED_SLICES: &str = "endpointslice.kubernetes.io/managed-by!=endpointslice-controller.k8s.io";

/// How much is asked of an API server. Each scope includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Workloads,
    Services,
    Routing,
    Webhooks,
}

impl Scope {
    fn of(known: &KnownKind) -> Self {
        match (known.kind, known.group()) {
            ("Service" | "EndpointSlice", _) => Self::Services,
            ("Ingress" | "IngressClass", _) | (_, GATEWAY_GROUP) => Self::Routing,
            (kind, _) if is_extension(kind) => Self::Webhooks,
            _ => Self::Workloads,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error("cannot list {0}: {1}")]
    Request(String, RequestError),
    #[error(transparent)]
    Object(#[from] Error),
}

/// What the server refuses becomes a gap. A kind that may not be listed everywhere is listed in
/// `namespaces`. `progress` is told each plural and how many have come.
pub struct Lister<'a> {
    pub client: Client,
    pub namespaces: &'a BTreeSet<Name>,
    pub progress: &'a dyn Fn(&str, usize),
    pub builder: InventoryBuilder,
}

impl Lister<'_> {
    pub async fn list(mut self, scope: Scope) -> Result<InventoryBuilder, ListingError> {
        for known in KINDS.iter().filter(|known| Scope::of(known) <= scope) {
            let gap = self.list_kind(known).await?;
            self.builder.gaps.extend(gap);
        }
        self.builder.unread.extend((scope == Scope::Routing).then_some("ConfigMap"));
        Ok(self.builder)
    }

    async fn list_kind(&mut self, known: &KnownKind) -> Result<Option<Gap>, ListingError> {
        let plural = resource(known, known.api_version).plural;
        (self.progress)(&plural, 0);
        let gap = |error: RequestError, except| match error.code() {
            None | Some(UNAUTHORIZED) if !matches!(error, RequestError::Version(_)) => {
                Err(ListingError::Request(plural, error))
            }
            _ => Ok(Some(Gap { kind: known.kind, except, cause: error.to_string(), source: None })),
        };
        let served = match known.is_custom() {
            true => served_versions(&self.client, known.group(), known.kind).await,
            false => Ok(vec![known.api_version.into()]),
        };
        let served = match served {
            Ok(served) => served,
            Err(error) => return gap(error, BTreeSet::new()),
        };
        let readable = known.api_versions().iter().find(|version| served.iter().any(|each| each == *version));
        let versions = match (readable, served.first()) {
            (Some(version), _) => vec![*version],
            (None, Some(other)) if Scope::of(known) == Scope::Workloads => {
                return gap(RequestError::Version(other.clone()), BTreeSet::new());
            }
            (None, Some(other)) => vec![other.as_str()],
            // Discovery lags while a server starts, so a kind that it lacks is asked for all the same.
            (None, None) => known.api_versions().into(),
        };
        for version in versions {
            let resource = resource(known, version);
            let Err(error) = self.list_pages(&resource, None).await? else {
                self.builder.served.insert(known.kind, resource.api_version);
                break;
            };
            if served.is_empty() && matches!(error.code(), Some(FORBIDDEN | NOT_FOUND)) {
                continue;
            }
            let mut except = BTreeSet::new();
            let is_forbidden = known.namespaced && error.code() == Some(FORBIDDEN);
            for namespace in self.namespaces.iter().filter(|_| is_forbidden) {
                if self.list_pages(&resource, Some(namespace)).await?.is_ok() {
                    except.insert(namespace.clone());
                }
            }
            return gap(error, except);
        }
        Ok(None)
    }

    async fn list_pages(
        &mut self,
        resource: &ApiResource,
        namespace: Option<&str>,
    ) -> Result<Result<(), RequestError>, Error> {
        let api: Api<DynamicObject> = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        };
        let (mut params, mut count) = (ListParams::default().limit(PAGE), 0);
        params.label_selector = (resource.kind == "EndpointSlice").then(|| UNMANAGED_SLICES.into());
        loop {
            let page = match async { Ok(timeout(TIMEOUT, api.list(&params)).await??) }.await {
                Ok(page) => page,
                Err(error) => return Ok(Err(error)),
            };
            page.iter()
                .try_for_each(|item| self.add(resource, &json!(item), item.metadata.namespace.is_some()))?;
            count += page.items.len();
            (self.progress)(&resource.plural, count);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(Ok(()));
            }
        }
    }

    fn add(&mut self, resource: &ApiResource, item: &Value, namespaced: bool) -> Result<(), Error> {
        let ApiResource { api_version, kind, .. } = resource;
        let manifest = Manifest { file: Path::new("the cluster"), tree: &item.into(), api_version, kind };
        let mut object = Object::new(manifest, kind, namespaced.then_some(&self.builder.namespace()));
        object.policy = match &**kind {
            "NetworkPolicy" => Some(policy::<NetworkPolicy>(&object, item)?),
            "ClusterNetworkPolicy" => Some(policy::<ClusterNetworkPolicy>(&object, item)?),
            _ => None,
        };
        self.builder.insert(&object, None)?;
        self.builder.warnings.extend(object.check_audit_annotation());
        Ok(())
    }
}

fn resource(known: &KnownKind, api_version: &str) -> ApiResource {
    let version = api_version.rsplit('/').next().unwrap_or_default();
    ApiResource::from_gvk(&GroupVersionKind::gvk(known.group(), version, known.kind))
}

/// A policy that is not understood fails closed, as it does in the agent.
fn policy<O: objects::Object<Model = Policy>>(object: &Object<'_>, item: &Value) -> Result<Policy, Error> {
    let Object { manifest, id, .. } = object;
    let policy = decode::<O>(item).map_err(|fault| manifest.fault(fault))?.convert(&id.id());
    let policy = policy.unwrap_or_else(|rejected| rejected.fallback.map(|policy| *policy));
    policy.ok_or_else(|| manifest.error(format!("{id} is not understood")))
}
