//! The kinds that podfence reads, and how it tells a misspelt policy from an object of no interest.

use std::slice;

use k8s::{
    fault::Fault,
    objects::{ClusterNetworkPolicy, NetworkPolicy, Object},
};
use k8s_openapi::{
    ClusterResourceScope, NamespaceResourceScope, Resource,
    api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core, discovery, networking::v1 as networking},
    apiextensions_apiserver::pkg::apis::apiextensions,
    kube_aggregator::pkg::apis::apiregistration,
};
use policy::Kind;

use crate::{error::Error, manifest::Manifest, yaml::Tree};

pub struct KnownKind {
    pub kind: &'static str,
    /// For a custom kind the version is only the first guess.
    pub api_version: &'static str,
    pub namespaced: bool,
}

pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
const GATEWAY_VERSION: &str = "gateway.networking.k8s.io/v1";

pub const KINDS: [KnownKind; 25] = [
    cluster_scoped::<core::Namespace>(),
    cluster_scoped::<core::Node>(),
    namespaced::<core::Pod>(),
    namespaced::<networking::NetworkPolicy>(),
    KnownKind {
        kind: "ClusterNetworkPolicy",
        api_version: ClusterNetworkPolicy::API_VERSION,
        namespaced: false,
    },
    namespaced::<apps::Deployment>(),
    namespaced::<apps::ReplicaSet>(),
    namespaced::<apps::StatefulSet>(),
    namespaced::<apps::DaemonSet>(),
    namespaced::<batch::Job>(),
    namespaced::<batch::CronJob>(),
    namespaced::<core::Service>(),
    namespaced::<discovery::v1::EndpointSlice>(),
    namespaced::<networking::Ingress>(),
    cluster_scoped::<networking::IngressClass>(),
    KnownKind { kind: "GatewayClass", api_version: GATEWAY_VERSION, namespaced: false },
    KnownKind { kind: "Gateway", api_version: GATEWAY_VERSION, namespaced: true },
    KnownKind { kind: "HTTPRoute", api_version: GATEWAY_VERSION, namespaced: true },
    KnownKind { kind: "GRPCRoute", api_version: GATEWAY_VERSION, namespaced: true },
    KnownKind { kind: "ReferenceGrant", api_version: GATEWAY_VERSION, namespaced: true },
    KnownKind { kind: "BackendTLSPolicy", api_version: GATEWAY_VERSION, namespaced: true },
    cluster_scoped::<k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration>(),
    cluster_scoped::<k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration>(),
    cluster_scoped::<apiextensions::v1::CustomResourceDefinition>(),
    cluster_scoped::<apiregistration::v1::APIService>(),
];

/// Each kind of policy, with its versions and the fields of `spec` that only it has.
const POLICIES: [(Kind, &[&str], &[&str]); 2] = [
    (Kind::ClusterNetworkPolicy, ClusterNetworkPolicy::API_VERSIONS, &["tier", "subject"]),
    (Kind::NetworkPolicy, NetworkPolicy::API_VERSIONS, &["podSelector"]),
];
/// A kind this few edits away from a policy's is taken for a typo.
const MAX_EDITS: usize = 3;

const fn namespaced<R: Resource<Scope = NamespaceResourceScope>>() -> KnownKind {
    KnownKind { kind: R::KIND, api_version: R::API_VERSION, namespaced: true }
}

const fn cluster_scoped<R: Resource<Scope = ClusterResourceScope>>() -> KnownKind {
    KnownKind { kind: R::KIND, api_version: R::API_VERSION, namespaced: false }
}

impl KnownKind {
    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }

    /// Those in which it can be read as it is meant, the newest first.
    pub fn api_versions(&self) -> &[&'static str] {
        let policy = POLICIES.iter().find(|(kind, ..)| kind.into_str() == self.kind);
        policy.map_or(slice::from_ref(&self.api_version), |(_, versions, _)| versions)
    }

    /// Whether an API server knows it only while a CRD is installed.
    pub fn is_custom(&self) -> bool {
        self.group().ends_with(".networking.k8s.io")
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

pub fn is_controller(kind: &str) -> bool {
    KINDS.iter().any(|known| known.kind == kind && matches!(known.group(), "apps" | "batch"))
}

/// Whether it tells the API server to call a Service.
pub fn is_extension(kind: &str) -> bool {
    kind.ends_with("WebhookConfiguration") || ["CustomResourceDefinition", "APIService"].contains(&kind)
}

/// Any object that has one counts as a controller, as an Argo Rollout does.
pub fn pod_template<'a>(object: &'a Tree<'a>) -> Option<&'a Tree<'a>> {
    let spec = object["spec"].get("jobTemplate").unwrap_or(object);
    Some(&spec["spec"]["template"]).filter(|template| template["spec"].get("containers").is_some())
}

/// The kind as the API spells it, and whether it is namespaced. `None` for a kind that is not read.
pub(crate) fn recognise<'a>(manifest: &Manifest<'a>) -> Result<Option<(&'a str, bool)>, Error> {
    let Manifest { tree, api_version, kind, .. } = *manifest;
    let refuse = |message: String| Err(manifest.fault(Fault::at("kind", message)));
    if kind.is_empty() {
        let mut fields = Vec::from_iter(tree.fields().iter().map(|(key, _)| key));
        fields.sort_unstable();
        return refuse(format!("missing among the fields {fields:?}, so this is not a Kubernetes object"));
    }
    if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return refuse(format!("{kind:?} must be ASCII letters and digits"));
    }
    let watched = Kind::ALL.into_iter().find(|known| known.into_str().eq_ignore_ascii_case(kind));
    let is_upstream = !api_version.contains('.')
        || api_version.to_ascii_lowercase().trim_start_matches("policy.").starts_with("networking.k8s.io");
    let is_watched = watched.is_some() && is_upstream;
    if let Some(watched) = watched.filter(|watched| is_upstream && watched.into_str() != kind) {
        return refuse(format!("{kind:?} is spelt {watched}"));
    }
    for (meant, versions, fields) in POLICIES.into_iter().filter(|_| !is_watched) {
        let is_close =
            watched.is_some() || versions.contains(&api_version) || !is_upstream && is_like(kind, meant);
        if is_close && fields.iter().all(|field| tree["spec"].get(field).is_some()) {
            return refuse(format!("{kind:?} of {api_version:?} is not {meant} of {}", versions[0]));
        }
    }
    // Built-in kinds have moved between groups, as from `extensions`.
    let group = group_of(api_version);
    let is_meant = |known: &&KnownKind| {
        let has_moved = !known.is_custom() && known.kind != "NetworkPolicy" && !group.contains('.');
        known.kind.eq_ignore_ascii_case(kind) && (is_watched || group == known.group() || has_moved)
    };
    let other =
        (kind == "ConfigMap" || watched.is_none() && pod_template(tree).is_some()).then_some((kind, true));
    Ok(KINDS.iter().find(is_meant).map(|known| (known.kind, known.namespaced)).or(other))
}

/// For an object that was not recognised: an error where a policy may be lost, and a warning where pods
/// may be, or where it is another API's policy.
pub(crate) fn check_skipped(manifest: &Manifest<'_>) -> Result<Option<Error>, Error> {
    let Manifest { tree, api_version, kind, .. } = *manifest;
    let is_upstream = !api_version.contains('.') || api_version.contains("networking.k8s.io");
    let meant = POLICIES.into_iter().map(|(meant, ..)| meant).find(|meant| is_like(kind, *meant));
    let mut inner = ["items", "objects"].into_iter().flat_map(|key| tree[key].items());
    let error = match meant {
        Some(meant) if is_upstream => format!("{kind:?} of {api_version:?} is not a kind: is {meant} meant?"),
        _ if inner.any(|item| item["kind"].text().is_some_and(|kind| kind.ends_with("NetworkPolicy"))) => {
            format!("the policies in a {kind} are not read: give them in a List, or render it first")
        }
        _ if kind == "Status" && tree["status"].text() == Some("Failure") => {
            format!("this is an API server's refusal: {}", tree["message"].text().unwrap_or_default())
        }
        _ if has_containers(tree) => {
            let message = format!("the pods of a {kind} of {api_version:?} are not known, and are left out");
            return Ok(Some(manifest.error(message)));
        }
        _ => {
            let is_policy = meant.is_some() || kind.ends_with("NetworkPolicy");
            return Ok(is_policy.then(|| manifest.error(format!("{kind} of {api_version} is not enforced"))));
        }
    };
    Err(manifest.error(error))
}

/// The kind of policy that this is, or is a typo of.
pub(crate) fn policy_like(kind: &str) -> Option<&'static str> {
    POLICIES
        .into_iter()
        .map(|(meant, ..)| meant)
        .find(|meant| is_like(kind, *meant))
        .map(|meant| meant.into_str())
}

fn is_like(kind: &str, meant: Kind) -> bool {
    strsim::levenshtein(kind, meant.into_str()) <= MAX_EDITS
}

fn has_containers(tree: &Tree<'_>) -> bool {
    tree["containers"].items().iter().any(|container| container.get("image").is_some())
        || tree.children().any(has_containers)
}
