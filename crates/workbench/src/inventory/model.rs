//! A cluster as its users think of it: workloads, Services and routes, and where each was written.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    ops::Range,
};

use itertools::Itertools;
use k8s::objects::{ClusterNetworkPolicy, Object};
use loader::ObjectRef;
use policy::{
    Cluster, Direction, Id, Labels, Name, NamedPort, PerDirection, Phase, Pod, Protocol, Selector,
    names::deployment_of,
};
use serde::Serialize;

use super::unknown::GapSource;

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// The namespaces, nodes and policies. The pods are those of the workloads.
    pub cluster: Cluster,
    /// Sorted.
    pub workloads: Vec<Workload>,
    /// One for each policy.
    pub sources: BTreeMap<Id, PolicySource>,
    pub services: BTreeMap<Id, Service>,
    /// Ingresses, gateways, routes, and the objects that they refer to apart from Services.
    pub routing: BTreeMap<ObjectRef, RoutingObject>,
    pub details: Details,
    pub gaps: Vec<Gap>,
    /// The kinds that were not asked for, on purpose.
    pub unread: Vec<&'static str>,
    /// The version in which a live cluster has listed each kind.
    pub served: BTreeMap<&'static str, String>,
}

impl Inventory {
    /// The `apiVersion` for a ClusterNetworkPolicy that is to be applied to this cluster.
    pub fn cluster_policy_version(&self) -> &str {
        self.served
            .get(ClusterNetworkPolicy::KIND.into_str())
            .map_or(ClusterNetworkPolicy::API_VERSION, String::as_str)
    }

    pub fn workloads_in(&self, namespace: &str) -> &[Workload] {
        &self.workloads[self.indexes_in(namespace)]
    }

    /// The indexes of those in [`Self::workloads`].
    pub(crate) fn indexes_in(&self, namespace: &str) -> Range<usize> {
        let first = self.workloads.partition_point(|workload| *workload.id.namespace < *namespace);
        first..self.workloads.partition_point(|workload| *workload.id.namespace <= *namespace)
    }

    pub(crate) fn index_of(&self, id: &ObjectRef) -> Option<usize> {
        self.workloads.binary_search_by(|workload| workload.id.cmp(id)).ok()
    }

    /// Shows the ReplicaSets whose Deployment only `other` has as that, so that the two can be compared.
    pub fn align_names(&mut self, other: &Self) {
        for workload in &mut self.workloads {
            let Some(name) = workload.deployment() else { continue };
            let id = ObjectRef::new("Deployment", &Id::new(&workload.id.namespace, name));
            if other.index_of(&id).is_some() {
                workload.id = id;
            }
        }
        self.workloads.sort_by(|one, other| one.id.cmp(&other.id));
        self.workloads.dedup_by(|next, kept| {
            let is_same = next.id == kept.id;
            if is_same {
                kept.pods.append(&mut next.pods);
            }
            is_same
        });
    }

    /// Why objects of a kind may be missing from a namespace, or from any.
    pub fn gap(&self, kind: &str, namespace: Option<&str>) -> Option<&Gap> {
        let hides = |gap: &Gap| {
            namespace.is_none_or(|namespace| {
                !gap.except.contains(namespace)
                    && gap.source.as_ref().is_none_or(|source| source.may_be_in(namespace))
            })
        };
        self.gaps.iter().find(|gap| gap.kind == kind && hides(gap))
    }
}

/// A place in an object. What comes from an API server has no file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Field {
    /// Such as `spec.ingress[0].from[1]`, or empty for the whole object.
    #[serde(rename = "field", skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

/// Objects that could not be read. They are unknown, which is not the same as absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub kind: &'static str,
    /// The namespaces in which they could.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub except: BTreeSet<Name>,
    pub cause: String,
    /// `None` for what an API server refuses.
    #[serde(flatten)]
    pub source: Option<GapSource>,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} objects", self.kind)?;
        if !self.except.is_empty() {
            write!(f, " outside {}", self.except.iter().join(", "))?;
        }
        if let Some(source) = self.source.as_ref().filter(|source| !source.namespace.is_empty()) {
            write!(f, " in {}", source.namespace)?;
        }
        write!(f, " are unknown: {}", self.cause)
    }
}

/// A controller with its pods, or a pod that has none.
#[derive(Clone, Debug)]
pub struct Workload {
    pub id: ObjectRef,
    pub field: Field,
    /// There is at least one. Where none exists yet, the controller's template stands for them.
    pub pods: Vec<Instance>,
}

impl Workload {
    /// For a ReplicaSet whose Deployment was not read, the name of that.
    pub fn deployment(&self) -> Option<&str> {
        deployment_of(&self.id.kind, &self.id.name, self.pods.first()?.pod.labels.get("pod-template-hash")?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub pod: Pod,
    /// Then its addresses are its node's, and no selector matches it.
    pub host_network: bool,
    /// The container ports, with a name or without.
    pub declared: Vec<(Protocol, u16)>,
    /// Each port of its node that leads to it, and then its own.
    pub host_ports: Vec<(Protocol, u16, u16)>,
}

/// Labels that differ between a workload's pods, or between its rollouts.
pub(crate) const VOLATILE_LABELS: [&str; 14] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "batch.kubernetes.io/job-name",
    "chart",
    "controller-revision-hash",
    "controller-uid",
    "helm.sh/chart",
    "job-name",
    "pod-template-generation",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "service.istio.io/canonical-revision",
    "statefulset.kubernetes.io/pod-name",
];

/// A running pod that has no node and no address.
pub(crate) fn new_pod(id: Id, labels: Labels, ports: Vec<(NamedPort, u16)>) -> Pod {
    Pod { id, labels, phase: Phase::Running, ports: ports.into(), ..Pod::default() }
}

impl Instance {
    /// Two pods of a workload that agree in these get the same selector in a draft.
    pub(crate) fn stable_labels(&self) -> Vec<&(Name, Name)> {
        self.pod.labels.iter().filter(|(key, _)| !VOLATILE_LABELS.contains(&&**key)).collect()
    }
}

/// How a policy was written.
#[derive(Clone, Debug, Default)]
pub struct PolicySource {
    pub subject: Field,
    pub priority: Field,
    pub rules: PerDirection<Vec<RuleSource>>,
    /// Lists of rules whose direction `policyTypes` leaves out.
    pub ignored: Vec<(Direction, Field)>,
    /// Each CIDR as it was spelt.
    pub cidrs: Vec<(String, Field)>,
}

/// Its peers and ports stand at the same indexes as in the model's rule.
#[derive(Clone, Debug, Default)]
pub struct RuleSource {
    pub field: Field,
    pub peers: Vec<(PeerForm, Field)>,
    pub ports: Vec<Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerForm {
    OnlyNamespaceSelector,
    OnlyPodSelector,
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Service {
    pub field: Field,
    pub selector: Option<Selector>,
    pub ports: Vec<ServicePort>,
    /// Cluster, external and load-balancer addresses.
    pub addresses: Vec<IpAddr>,
    /// Its ClusterIPs alone.
    pub cluster_addresses: Vec<IpAddr>,
    /// Clients outside the cluster reach it through a node: it is a NodePort or a LoadBalancer.
    pub is_published: bool,
    pub external_name: Option<Name>,
    /// Its clients connect to the pods themselves, so no port is translated.
    pub headless: bool,
    /// A node port leads only to the backends on its own node.
    pub local_traffic: bool,
    /// What EndpointSlices give a Service that has no selector.
    pub endpoints: Vec<SliceEndpoint>,
}

#[derive(Clone, Debug)]
pub struct ServicePort {
    pub name: Name,
    pub protocol: Protocol,
    pub number: u16,
    pub target: PortName,
    pub node_port: Option<u16>,
}

impl ServicePort {
    /// A pod that lacks a named target port is no backend for it.
    pub(crate) fn target_on(&self, pod: &Pod) -> Option<u16> {
        match &self.target {
            PortName::Number(number) => Some(*number),
            PortName::Name(name) => {
                pod.resolve(&NamedPort { protocol: self.protocol, name: name.clone() }).next()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum PortName {
    Number(u16),
    #[display("{}", _0.escape_debug())]
    Name(Name),
}

#[derive(Clone, Debug)]
pub struct SliceEndpoint {
    pub address: IpAddr,
    /// That of the Service's port.
    pub port_name: Name,
    pub port: u16,
}

#[derive(Clone, Debug, Default)]
pub struct RoutingObject {
    pub field: Field,
    pub references: Vec<Reference>,
    /// A route's.
    pub hostnames: Vec<Name>,
    /// A Gateway's.
    pub listeners: Vec<Listener>,
    /// A ReferenceGrant's: the kinds that may refer, each with its namespace as the name,
    pub grantees: Vec<ObjectRef>,
    /// and what they may refer to. An empty name is any.
    pub granted: Vec<ObjectRef>,
    /// An IngressClass that serves the Ingresses that name none.
    pub is_default: bool,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub role: Role,
    /// A kind of a group that is not known is `Kind.group`. An empty name is the default class.
    pub to: ObjectRef,
    /// A Service's port, or a Gateway's.
    pub port: Option<PortName>,
    /// A Gateway's listener.
    pub section: Option<Name>,
    pub field: Field,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Role {
    Class,
    Parent,
    Backend,
    Tls,
    /// The Service of a BackendTLSPolicy.
    TlsTarget,
    /// Its certificate authority.
    TlsCa,
}

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: Name,
    pub port: Option<u16>,
    pub hostname: Option<Name>,
    /// The routes that may attach. `None` is those of no namespace.
    pub namespaces: Option<Selector>,
    pub kinds: Vec<Name>,
}

/// What changes no verdict, and matters to lints.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub objects: BTreeMap<ObjectRef, Written>,
    /// The kinds whose pods a chart or an operator makes, by namespace. An empty name is any.
    pub installers: BTreeMap<Name, BTreeSet<&'static str>>,
}

impl Details {
    /// The kinds that may put pods in a namespace which the input does not show, as text.
    pub fn installer_in(&self, namespace: &str) -> Option<String> {
        [namespace, ""].into_iter().find_map(|name| Some(self.installers.get(name)?.iter().join(" or ")))
    }

    /// Without `metadata.namespace`, kustomize or kubectl may put an object anywhere.
    pub fn names_namespace(&self, object: &ObjectRef) -> bool {
        self.objects.get(object).is_none_or(|written| written.names_namespace)
    }
}

/// How one object was written.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub names_namespace: bool,
    pub(super) layer: usize,
    /// Another manifest of its layer has its name, as where a folder has several projects or overlays.
    pub is_repeated: bool,
    /// The ids in its `podfence/lint-ignore`.
    pub ignored_lints: BTreeSet<Name>,
    /// Where a string is needed, and kubectl reads a boolean or a number.
    pub unquoted: Vec<Unquoted>,
    /// By the direction and index of the rule.
    pub empty_peers: BTreeMap<(Direction, usize), EmptyPeers>,
    /// The `egress` of a NetworkPolicy that has neither `policyTypes` nor `ingress`.
    pub lone_egress: Option<Field>,
    pub webhooks: Vec<Webhook>,
    /// It is a Node whose own traffic to other nodes' pods leaves through flannel's VXLAN or WireGuard interface.
    pub has_flannel_tunnel: bool,
}

#[derive(Clone, Debug)]
pub struct Unquoted {
    pub field: Field,
    pub text: Name,
    pub is_boolean: bool,
}

/// A `from` or `to` that is there, and has no entry.
#[derive(Clone, Debug)]
pub struct EmptyPeers {
    pub field: Field,
    pub is_null: bool,
}

/// An admission webhook behind a Service.
#[derive(Clone, Debug)]
pub struct Webhook {
    pub field: Field,
    pub service: Id,
    pub port: u16,
    pub fails_closed: bool,
}
