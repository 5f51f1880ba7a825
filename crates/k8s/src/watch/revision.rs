//! Notices that etcd has gone back to an older revision, as after a restore.
//!
//! A watch does not show it. The API server accepts one from a version that it has not reached, and
//! sends nothing until it has.

use kube::api::{ApiResource, ListParams};

use crate::{Api, RequestError, client::with_timeout, objects::Object};

/// A list of one name in one namespace costs etcd a single key, whether or not there is such an object.
const NAME: &str = "podfence";

/// Versions that are not numbers cannot be compared.
pub(super) fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u64>(), than.parse::<u64>()), (Ok(version), Ok(than)) if version < than)
}

/// Completes only if etcd is behind a version that was seen before. Whether the server can be reached
/// is for the watch to say.
pub(super) async fn went_back<O: Object>(api: &Api, resource: &ApiResource, seen: &str) -> RequestError {
    match version::<O>(api, resource, ListParams::default()).await {
        Ok(current) if is_older(&current, seen) => return RequestError::Restored,
        Ok(_) => {}
        Err(error) => tracing::debug!(kind = %O::KIND, "cannot read etcd's revision: {error}"),
    }
    std::future::pending().await
}

/// Fails if the API server's watch cache is ahead of etcd, as when the server has run through a
/// restore. A watch would then bring back what the restore took away.
pub(super) async fn check_cache<O: Object>(api: &Api, resource: &ApiResource) -> Result<(), RequestError> {
    let cached = version::<O>(api, resource, ListParams::default().match_any()).await?;
    let current = version::<O>(api, resource, ListParams::default()).await?;
    if is_older(&current, &cached) { Err(RequestError::StaleCache) } else { Ok(()) }
}

/// Each kind is asked for its own, since it may have an etcd to itself.
async fn version<O: Object>(
    api: &Api,
    resource: &ApiResource,
    params: ListParams,
) -> Result<String, RequestError> {
    let objects = api.dynamic(resource, if O::NAMESPACED { NAME } else { "" });
    let list = with_timeout(objects.list_metadata(&params.fields(&format!("metadata.name={NAME}")))).await?;
    Ok(list.metadata.resource_version.unwrap_or_default())
}
