//! The kinds that a survey reads.

use policy::Kind;

use crate::yaml::Tree;

use crate::files::Found;

/// How much is asked of an API server. Each scope includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Workloads,
    Services,
    Entrances,
}

pub(crate) struct Known {
    pub kind: &'static str,
    /// For a custom kind the version is only the first guess.
    pub api: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    pub scope: Scope,
}

pub(super) const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
const GATEWAY: &str = "gateway.networking.k8s.io/v1";
const NETWORKING: &str = "networking.k8s.io/v1";

pub(crate) const KINDS: [Known; 21] = {
    const fn kind(
        kind: &'static str,
        api: &'static str,
        plural: &'static str,
        namespaced: bool,
        scope: Scope,
    ) -> Known {
        Known { kind, api, plural, namespaced, scope }
    }
    use Scope::{Entrances, Services, Workloads};
    [
        kind("Namespace", "v1", "namespaces", false, Workloads),
        kind("Node", "v1", "nodes", false, Workloads),
        kind("Pod", "v1", "pods", true, Workloads),
        kind("NetworkPolicy", NETWORKING, "networkpolicies", true, Workloads),
        kind(
            "ClusterNetworkPolicy",
            "policy.networking.k8s.io/v1alpha2",
            "clusternetworkpolicies",
            false,
            Workloads,
        ),
        kind("Deployment", "apps/v1", "deployments", true, Workloads),
        kind("ReplicaSet", "apps/v1", "replicasets", true, Workloads),
        kind("StatefulSet", "apps/v1", "statefulsets", true, Workloads),
        kind("DaemonSet", "apps/v1", "daemonsets", true, Workloads),
        kind("Job", "batch/v1", "jobs", true, Workloads),
        kind("CronJob", "batch/v1", "cronjobs", true, Workloads),
        kind("Service", "v1", "services", true, Services),
        kind("EndpointSlice", "discovery.k8s.io/v1", "endpointslices", true, Services),
        kind("Ingress", NETWORKING, "ingresses", true, Entrances),
        kind("IngressClass", NETWORKING, "ingressclasses", false, Entrances),
        kind("GatewayClass", GATEWAY, "gatewayclasses", false, Entrances),
        kind("Gateway", GATEWAY, "gateways", true, Entrances),
        kind("HTTPRoute", GATEWAY, "httproutes", true, Entrances),
        kind("GRPCRoute", GATEWAY, "grpcroutes", true, Entrances),
        kind("ReferenceGrant", GATEWAY, "referencegrants", true, Entrances),
        kind("BackendTLSPolicy", GATEWAY, "backendtlspolicies", true, Entrances),
    ]
};

impl Known {
    pub fn group(&self) -> &'static str {
        group_of(self.api)
    }

    /// Whether an API server knows it only while a CRD is installed.
    pub fn is_custom(&self) -> bool {
        self.group().ends_with(".networking.k8s.io")
    }
}

fn group_of(version: &str) -> &str {
    version.split_once('/').map_or("", |(group, _)| group)
}

/// The kind under which an object is kept, and whether it has a namespace. `None` if it does not matter.
pub(super) fn classify<'a>(found: &Found<'a>, modelled: Option<Kind>) -> Option<(&'a str, bool)> {
    // Built-in kinds have moved between groups, as from `extensions`.
    let group = group_of(found.version);
    let is_meant = |known: &&Known| {
        known.kind.eq_ignore_ascii_case(found.kind)
            && (modelled.is_some() || group == known.group() || !known.is_custom() && !group.contains('.'))
    };
    match KINDS.iter().find(is_meant) {
        Some(known) => Some((known.kind, known.namespaced)),
        None => {
            (found.kind == "ConfigMap" || pod_template(found.tree).is_some()).then_some((found.kind, true))
        }
    }
}

pub(super) fn is_controller(kind: &str) -> bool {
    KINDS.iter().any(|known| known.kind == kind && matches!(known.group(), "apps" | "batch"))
}

/// Any object that has one counts as a controller, as an Argo Rollout does.
pub(super) fn pod_template<'a>(object: &'a Tree<'a>) -> Option<&'a Tree<'a>> {
    let spec = object["spec"].get("jobTemplate").unwrap_or(object);
    Some(&spec["spec"]["template"]).filter(|template| template["spec"].get("containers").is_some())
}
