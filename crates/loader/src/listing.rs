//! Lists each kind once for a survey. It only reads, and never a Secret or a ConfigMap.

use std::{collections::BTreeSet, path::Path, time::Duration};

use kube::{Client, api::ListParams, core::Request};
use policy::{Name, inventory::Gap};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    files::{self, Found},
    survey::{KINDS, Known, Scope, Survey},
};
use k8s::{ConnectError, RequestError, served_versions, workstation_client};

const PAGE: u32 = 500;
const TIMEOUT: Duration = Duration::from_secs(60);
const UNAUTHORIZED: u16 = 401;
const FORBIDDEN: u16 = 403;
const NOT_FOUND: u16 = 404;
/// The others repeat what selectors say.
const UNMANAGED_SLICES: &str = "endpointslice.kubernetes.io/managed-by!=endpointslice-controller.k8s.io";

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error("cannot list {0}: {1}")]
    Request(&'static str, RequestError),
    #[error(transparent)]
    Object(#[from] files::Error),
}

pub struct Lister {
    client: Client,
}

impl Lister {
    pub async fn connect(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Self, ConnectError> {
        Ok(Self { client: workstation_client(kubeconfig, context).await? })
    }

    /// That of the kubeconfig's context.
    pub fn namespace(&self) -> Name {
        self.client.default_namespace().into()
    }

    /// What the server refuses becomes a gap. A kind that may not be listed everywhere is listed in
    /// `namespaces`. `progress` is told each plural and how many have come.
    pub async fn fill(
        &self,
        survey: &mut Survey,
        scope: Scope,
        namespaces: &BTreeSet<Name>,
        progress: &dyn Fn(&str, usize),
    ) -> Result<(), ListingError> {
        for known in KINDS.iter().filter(|known| known.scope <= scope) {
            progress(known.plural, 0);
            if let Some(gap) = self.kind(survey, known, namespaces, progress).await? {
                survey.gaps.push(gap);
            }
        }
        if scope == Scope::Entrances {
            survey.unread.push("ConfigMap");
        }
        Ok(())
    }

    async fn kind(
        &self,
        survey: &mut Survey,
        known: &'static Known,
        namespaces: &BTreeSet<Name>,
        progress: &dyn Fn(&str, usize),
    ) -> Result<Option<Gap>, ListingError> {
        let gap = |error: RequestError, except| match error.code() {
            None | Some(UNAUTHORIZED) if !matches!(error, RequestError::Version(_)) => {
                Err(ListingError::Request(known.plural, error))
            }
            _ => Ok(Some(Gap { kind: known.kind, except, cause: error.to_string() })),
        };
        let served = match known.is_custom() {
            true => served_versions(&self.client, known.group(), known.kind).await,
            false => Ok(vec![known.api.into()]),
        };
        let served = match served {
            Ok(served) => served,
            Err(error) => return gap(error, BTreeSet::new()),
        };
        let version = match served.first().filter(|_| !served.iter().any(|version| version == known.api)) {
            Some(other) if known.scope == Scope::Workloads => {
                return gap(RequestError::Version(other.clone()), BTreeSet::new());
            }
            other => other.map_or(known.api, String::as_str),
        };
        // Discovery lags while a server starts, so a kind that it lacks is asked for all the same.
        let error = match self.list(survey, known, version, None, progress).await? {
            Ok(()) => return Ok(None),
            Err(error) if served.is_empty() && matches!(error.code(), Some(FORBIDDEN | NOT_FOUND)) => {
                return Ok(None);
            }
            Err(error) => error,
        };
        let mut except = BTreeSet::new();
        for namespace in namespaces.iter().filter(|_| known.namespaced && error.code() == Some(FORBIDDEN)) {
            if self.list(survey, known, version, Some(namespace), progress).await?.is_ok() {
                except.insert(namespace.clone());
            }
        }
        gap(error, except)
    }

    async fn list(
        &self,
        survey: &mut Survey,
        known: &Known,
        version: &str,
        namespace: Option<&str>,
        progress: &dyn Fn(&str, usize),
    ) -> Result<Result<(), RequestError>, files::Error> {
        let root = if known.group().is_empty() { "api" } else { "apis" };
        let within = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let request = Request::new(format!("/{root}/{version}{within}/{}", known.plural));
        let mut params = ListParams::default().limit(PAGE);
        params.label_selector = (known.kind == "EndpointSlice").then(|| UNMANAGED_SLICES.into());
        let mut count = 0;
        loop {
            let page =
                async { Ok(timeout(TIMEOUT, self.client.request::<Value>(request.list(&params)?)).await??) };
            let page = match page.await {
                Ok(page) => page,
                Err(error) => return Ok(Err(error)),
            };
            for item in page["items"].as_array().into_iter().flatten() {
                survey.add(
                    Found { file: Path::new("the cluster"), tree: &item.into(), version, kind: known.kind },
                    None,
                )?;
                count += 1;
            }
            progress(known.plural, count);
            params.continue_token =
                page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()).map(Into::into);
            if params.continue_token.is_none() {
                return Ok(Ok(()));
            }
        }
    }
}
