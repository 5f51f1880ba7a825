//! Which versions of a custom kind the API server serves.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::{
    Client,
    api::{ApiResource, ListParams},
};

use crate::{Api, RequestError, client::with_timeout, objects::Object};

impl Api {
    /// The newest version of a custom kind that discovery shows. It is an error if that shows only unknown ones.
    pub(crate) async fn discover<O: Object>(&self) -> Result<Option<ApiResource>, RequestError> {
        let served = served_versions(&self.client(), &O::resource().group, O::KIND.into_str()).await?;
        match (O::API_VERSIONS.iter().find(|known| served.iter().any(|each| each == *known)), served.last()) {
            (Some(version), _) => Ok(Some(O::resource_at(version))),
            (None, Some(other)) => Err(RequestError::Version(other.escape_debug().to_string())),
            (None, None) => Ok(None),
        }
    }

    /// The same by asking for the objects, since discovery lags. Each version is asked for again after the
    /// others, so that a CRD which changes its version meanwhile is not missed.
    pub(crate) async fn probe<O: Object>(&self) -> Result<Option<ApiResource>, RequestError> {
        for version in O::API_VERSIONS.iter().chain(O::API_VERSIONS.iter().rev().skip(1)) {
            let (resource, one) = (O::resource_at(version), ListParams::default().limit(1));
            match with_timeout(self.dynamic(&resource, "").list_metadata(&one)).await {
                Err(error) if error.code() == Some(404) => {}
                outcome => return outcome.map(|_| Some(resource)),
            }
        }
        Ok(None)
    }

    /// Fails while the API server says that it is not ready. Until then its discovery may lack CRDs.
    pub(crate) async fn check_started(&self) -> Result<(), RequestError> {
        match with_timeout(self.client().request_text(get("/readyz")?)).await {
            // A proxy may refuse the path.
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(()),
            response => response.map(drop),
        }
    }
}

/// The versions of a group, such as `example.com/v1`, that have a kind. The preferred one is first.
///
/// Every agent repeats this while a CRD is absent, so it asks for the one group.
/// `kube::discovery::group` would fetch all groups each time.
pub async fn served_versions(client: &Client, group: &str, kind: &str) -> Result<Vec<String>, RequestError> {
    let group: APIGroup = or_empty(client.request(get(&format!("/apis/{group}"))?)).await?;
    let mut versions = Vec::new();
    for version in group.versions {
        let list = or_empty(client.list_api_group_resources(&version.group_version)).await?;
        if list.resources.iter().any(|resource| resource.kind == kind) {
            versions.push(version.group_version);
        }
    }
    Ok(versions)
}

fn get(path: &str) -> kube::Result<http::Request<Vec<u8>>> {
    http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)
}

async fn or_empty<T: Default>(request: impl Future<Output = kube::Result<T>>) -> Result<T, RequestError> {
    match with_timeout(request).await {
        Err(error) if error.code() == Some(404) => Ok(T::default()),
        response => response,
    }
}
