//! Asks the API server what RBAC allows the agent.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::api::{ApiResource, PostParams};

use crate::{
    Api, RequestError,
    client::with_timeout,
    objects::{ClusterNetworkPolicy, Namespace, NetworkPolicy, Node, Object, Pod},
};

impl Api {
    /// What the watches need in this cluster and are not allowed, such as `list pods`.
    pub async fn missing_permissions(&self) -> Result<Vec<String>, RequestError> {
        let built_in = [Namespace::resource(), Node::resource(), Pod::resource(), NetworkPolicy::resource()];
        let custom = self.discover::<ClusterNetworkPolicy>().await?;
        let mut missing = Vec::new();
        for resource in built_in.into_iter().chain(custom) {
            for verb in ["list", "watch"] {
                if !self.is_allowed(verb, &resource).await? {
                    missing.push(format!("{verb} {}", resource.plural));
                }
            }
        }
        Ok(missing)
    }

    pub async fn may_patch_nodes(&self) -> Result<bool, RequestError> {
        self.is_allowed("patch", &Node::resource()).await
    }

    async fn is_allowed(&self, verb: &str, resource: &ApiResource) -> Result<bool, RequestError> {
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(resource.group.clone()),
            resource: Some(resource.plural.clone()),
            ..ResourceAttributes::default()
        });
        let review =
            with_timeout(kube::Api::all(self.client()).create(&PostParams::default(), &review)).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
