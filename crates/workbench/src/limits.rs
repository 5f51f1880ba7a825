//! Makes the policies that are past a limit fail closed, as the agent's own engine finds them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    slice,
    sync::Arc,
};

use engine::Engine;
use itertools::Itertools;
use k8s::{
    objects::{NetworkPolicy, Object, past_a_limit},
    watch::Quota,
};
use loader::repository::State;
use policy::{Event, Id, Name, Pod, Policy};

use crate::inventory::{Field, Gap, GapSource, Inventory};

const LOCAL: &str = "local";
/// Pods with no address are given these, which no cluster uses.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(240, 0, 0, 0);

/// The pods of a node. A workload that has no node yet is taken to get one of its own.
type Node = Vec<Pod>;
type Reasons = BTreeMap<Id, String>;

/// It returns a warning for each policy that it has closed. One that fails closed only on some nodes becomes unknown.
pub fn close_past_limits(inventory: &mut Inventory) -> Vec<String> {
    let mut warnings = close_past_quota(inventory);
    let pods = inventory.workloads.iter().flat_map(|each| each.pods.iter().map(|pod| (&each.field, pod)));
    let unkept = pods.filter(|(_, instance)| !instance.host_network).filter_map(|(field, instance)| {
        let cause = format!("the agent closes {}: {}", instance.pod.id, past_a_limit(&instance.pod)?);
        Some(gap("Pod", &instance.pod.id, field, cause))
    });
    inventory.gaps.extend(Vec::from_iter(unkept));
    warnings.extend(close_past_budgets(inventory, Vec::new()));
    warnings
}

/// The same for the budgets of a node, with some pods that the input does not have.
pub(crate) fn close_past_budgets(inventory: &mut Inventory, absent: Vec<Pod>) -> Vec<String> {
    let (nodes, mut warnings) = (nodes(inventory, absent), Vec::new());
    let suspected = suspended(inventory, &nodes, &nodes, None);
    if suspected.is_empty() {
        return warnings;
    }
    // What does not fit by itself fits on no node, and need not be tried on each.
    for id in suspected.keys() {
        let policy = inventory.cluster.policies[id].clone();
        let Some(node) = nodes.iter().find(|node| selects_any(inventory, &policy, node)) else { continue };
        let pod = node.iter().find(|pod| selects_any(inventory, &policy, slice::from_ref(pod)));
        let alone = suspended(inventory, &nodes, &[Vec::from_iter(pod.cloned())], Some(id));
        warnings.extend(alone.into_values().map(|reason| close(inventory, policy.closed(reason))));
    }
    for (id, reasons) in
        on_each_node(inventory, &nodes, &nodes).into_iter().into_group_map().into_iter().sorted()
    {
        let policy = inventory.cluster.policies[&id].clone();
        let selecting = nodes.iter().filter(|node| selects_any(inventory, &policy, node)).count();
        if reasons.len() == selecting {
            warnings.push(close(inventory, policy.closed(reasons[0].clone())));
        } else {
            let cause =
                format!("{id} fails closed on {} of its {selecting} nodes: {}", reasons.len(), reasons[0]);
            inventory.gaps.push(gap(policy.kind().into_str(), &id, &inventory.sources[&id].subject, cause));
        }
    }
    warnings
}

fn close(inventory: &mut Inventory, closed: Policy) -> String {
    let reason = closed.fault.as_deref().unwrap_or_default();
    let warning = format!("{} {} fails closed: {reason}", closed.kind(), closed.id);
    inventory.cluster.policies.insert(closed.id.clone(), closed.into());
    warning
}

fn close_past_quota(inventory: &mut Inventory) -> Vec<String> {
    let mut quota = Quota::new(inventory.agent.memory_limit.for_policies());
    let reason =
        format!("the cluster's policies need more than {} MiB of the agent's memory", quota.budget >> 20);
    let policies = &inventory.cluster.policies;
    let namespaced = policies.values().filter(|policy| !policy.id.is_cluster_scoped());
    let evicted = namespaced.flat_map(|policy| quota.put(&policy.id, NetworkPolicy::bytes(policy)));
    let closed =
        Vec::from_iter(evicted.filter_map(|id| NetworkPolicy::evicted(&policies[&id], reason.clone())));
    closed.into_iter().map(|policy| close(inventory, policy)).collect()
}

fn gap(kind: &'static str, id: &Id, field: &Field, cause: String) -> Gap {
    let (Id { namespace, name }, file) = (id.clone(), field.file.clone().unwrap_or_default());
    let source = GapSource {
        namespace,
        name,
        file,
        line: field.line,
        state: State::Ambiguous,
        message: cause.clone(),
    };
    Gap { kind, except: BTreeSet::new(), cause, source: Some(source) }
}

fn nodes(inventory: &Inventory, absent: Vec<Pod>) -> Vec<Node> {
    let present = inventory.workloads.iter().map(|workload| {
        Vec::from_iter(workload.pods.iter().filter(|each| !each.host_network).map(|each| each.pod.clone()))
    });
    let workloads = present.chain(absent.into_iter().map(|pod| vec![pod])).enumerate();
    let pods = workloads.flat_map(|(index, pods)| pods.into_iter().map(move |pod| (index, pod)));
    let mut nodes = BTreeMap::<Result<Name, usize>, Node>::new();
    for ((workload, mut pod), number) in pods.zip(0_u32..) {
        // Workloads of different kinds can have one name.
        pod.id.name = number.to_string().into();
        if pod.addresses.is_empty() {
            pod.addresses.push(IpAddr::V4((FIRST_ADDRESS.to_bits() + number).into()));
        }
        nodes
            .entry(if pod.node.is_empty() { Err(workload) } else { Ok(pod.node.clone()) })
            .or_default()
            .push(pod);
    }
    nodes.into_values().collect()
}

fn selects_any(inventory: &Inventory, policy: &Policy, pods: &[Pod]) -> bool {
    pods.iter().any(|pod| {
        let namespace = inventory.cluster.namespaces.get(&pod.id.namespace);
        namespace.is_some_and(|namespace| policy.subject.matches(&namespace.labels, &pod.labels))
    })
}

/// If the pods of many nodes fit on one, those of each do.
fn on_each_node(inventory: &Inventory, all: &[Node], local: &[Node]) -> Vec<(Id, String)> {
    let together = suspended(inventory, all, local, None);
    if together.is_empty() || local.len() == 1 {
        return together.into_iter().collect();
    }
    let halves = local.chunks(local.len().div_ceil(2));
    halves.flat_map(|half| on_each_node(inventory, all, half)).collect()
}

/// What a node with the `local` pods would not enforce, of all policies or of `only` one.
fn suspended(inventory: &Inventory, all: &[Node], local: &[Node], only: Option<&Id>) -> Reasons {
    let Inventory { cluster, agent, .. } = inventory;
    let mut engine = Engine::new(LOCAL.into(), Vec::new()).with_budget(agent.memory_limit.for_table());
    for (name, namespace) in &cluster.namespaces {
        engine.apply(Event::Namespace(name.clone(), Some(namespace.clone())));
    }
    for (name, node) in &cluster.nodes {
        engine.apply(Event::Node(name.clone(), Some(node.clone())));
    }
    // Each policy that came after the pods would be tested against all of them.
    for (id, policy) in &cluster.policies {
        if !policy.audited && only.is_none_or(|only| only == id) {
            engine.apply(Event::Policy(id.clone(), Some(policy.clone())));
        }
    }
    let local = BTreeSet::from_iter(local.iter().flatten().map(|pod| &pod.id));
    for pod in all.iter().flatten() {
        let node = if local.contains(&pod.id) { LOCAL } else { "" };
        engine.apply(Event::Pod(pod.id.clone(), Some(Arc::new(Pod { node: node.into(), ..pod.clone() }))));
    }
    engine.changes();
    engine.suspensions().map(|(id, reason)| (id.clone(), reason.into())).collect()
}
