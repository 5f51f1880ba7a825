//! A cluster as its users think of it: workloads, Services and routes, and where each was written.

mod agent;
mod details;
mod field;
mod routing;
mod service;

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
    Cluster, Direction, Id, Labels, Name, NamedPort, Node, PerDirection, Phase, Pod, Protocol,
    names::deployment_of,
};
use serde::Serialize;

pub use self::{agent::*, details::*, field::Field, routing::*, service::*};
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
    /// Those that run the agent.
    pub daemon_sets: BTreeMap<ObjectRef, AgentContainer>,
    pub agent: AgentSettings,
    /// The same without the flags of the command.
    pub agent_as_written: AgentSettings,
    /// The Nodes' external addresses that are not their internal ones too. They may be behind NAT.
    pub external_addresses: BTreeSet<IpAddr>,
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

    /// Those that a node sends from.
    pub(crate) fn own_addresses(&self, node: &Node) -> Vec<IpAddr> {
        let all = node.addresses.iter().copied();
        let internal =
            Vec::from_iter(all.clone().filter(|address| !self.external_addresses.contains(address)));
        if internal.is_empty() { all.collect() } else { internal }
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
    /// For a pod that the input does not have.
    pub(crate) fn assumed(kind: &'static str, pod: Pod) -> Self {
        let id = ObjectRef::new(kind, &pod.id);
        let instance = Instance { pod, ..Instance::default() };
        Self { id, field: Field::default(), pods: vec![instance] }
    }

    /// For a ReplicaSet whose Deployment was not read, the name of that.
    pub fn deployment(&self) -> Option<&str> {
        deployment_of(&self.id.kind, &self.id.name, self.pods.first()?.pod.labels.get("pod-template-hash")?)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub pod: Pod,
    /// Then its addresses are its node's, and no selector matches it.
    pub host_network: bool,
    /// The container ports, with a name or without.
    pub declared: Vec<(Protocol, u16)>,
    /// Each port of its node that leads to it, and then its own.
    pub host_ports: Vec<(Protocol, u16, u16)>,
    /// Those that its `dnsPolicy` puts in place of the cluster's. An empty list is the node's.
    pub nameservers: Option<Vec<IpAddr>>,
    /// The names of its `hostAliases`, which it does not look up.
    pub aliases: Vec<Name>,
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
