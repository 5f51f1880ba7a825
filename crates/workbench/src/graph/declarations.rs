//! The graph of what policies and Services select, and of what Ingresses and routes refer to.

use std::collections::BTreeSet;

use policy::{Direction, Name, Peer, PodSelector, Policy, Selector};

use super::{
    builder::{Builder, Group},
    model::{Edge, Graph, Node, Status},
    references,
};
use crate::{
    citation::{Citation, object_of},
    describe,
    inventory::{Field, Gap, ObjectRef},
    matrix::Matrix,
};

struct Drawing<'a> {
    matrix: &'a Matrix<'a>,
    /// Only edges with an end in it are wanted.
    namespace: Option<&'a str>,
    builder: Builder,
}

pub fn declarations<'a>(matrix: &'a Matrix<'a>, namespace: Option<&'a str>, budget: usize) -> Graph {
    let (inventory, mut drawing) =
        (matrix.classes.inventory, Drawing { matrix, namespace, builder: Builder::new(budget) });
    let workloads = inventory.workloads.iter().map(|workload| &workload.id);
    let objects = workloads.chain(inventory.routing.keys().filter(|id| id.kind != "ConfigMap"));
    objects
        .filter(|id| namespace.is_none_or(|namespace| id.namespace == namespace))
        .for_each(|id| drawing.builder.node(Node::of(id)));
    for (from, to, edge) in references::all(inventory) {
        drawing.edge(&from, Node::of(&to), edge);
    }
    drawing.services();
    matrix.policies.iter().for_each(|compiled| drawing.policy(compiled.policy));
    drawing.builder.finish("declarations")
}

fn is_wanted(namespace: Option<&str>, from: &ObjectRef, to: &str) -> bool {
    namespace.is_none_or(|namespace| from.namespace == namespace || to == namespace)
}

fn group(namespace: &Name, kind: &Name) -> Group {
    if namespace.is_empty() { Err(kind.clone()) } else { Ok(namespace.clone()) }
}

fn absent(gap: Option<&Gap>) -> Status {
    if gap.is_some() { Status::Unknown } else { Status::NotFound }
}

fn cited(from: &ObjectRef, mut edge: Edge) -> Edge {
    edge.explanation.push(Citation::of(from, &edge.field).to_string());
    edge
}

impl Drawing<'_> {
    fn edge(&mut self, from: &ObjectRef, to: Node, edge: Edge) {
        if is_wanted(self.namespace, from, &to.namespace) {
            let groups = [group(&from.namespace, &from.kind), group(&to.namespace, &to.kind)];
            self.builder.edge(groups, edge.r#type, edge.status, || (Node::of(from), to, cited(from, edge)));
        }
    }

    /// An edge to each workload, or to the selector itself if there is none.
    fn fan_out(
        &mut self,
        from: &ObjectRef,
        selector: &PodSelector,
        workloads: Vec<&ObjectRef>,
        edge: impl Fn() -> Edge,
    ) {
        let inventory = self.matrix.classes.inventory;
        if workloads.is_empty() {
            let gap = inventory.gap("Pod", selector.namespaces.named_namespace().map(|name| &**name));
            let mut edge = Edge { status: Some(absent(gap)), ..edge() };
            edge.explanation.push(gap.map_or("No workload matches.".into(), ToString::to_string));
            self.edge(from, Node::other("Selector", describe::pods(selector)), edge);
        }
        let r#type = edge().r#type;
        for workload in workloads.into_iter().filter(|to| is_wanted(self.namespace, from, &to.namespace)) {
            let groups = [from, workload].map(|end| group(&end.namespace, &end.kind));
            self.builder.edge(groups, r#type, Some(Status::Resolved), || {
                (Node::of(from), Node::of(workload), cited(from, edge()))
            });
        }
    }

    fn services(&mut self) {
        let inventory = self.matrix.classes.inventory;
        for (id, service) in &inventory.services {
            let from = ObjectRef::new("Service", id);
            let ports = service
                .ports
                .iter()
                .map(|port| format!("{}/{} → {}", port.protocol, port.number, port.target));
            let label = describe::first_few(ports);
            let edge = |status, path: &str, explanation: &str| Edge {
                r#type: "endpoints",
                label: label.clone(),
                status: Some(status),
                field: Field { path: path.into(), ..service.field.clone() },
                explanation: vec![explanation.into()],
                ..Edge::default()
            };
            if let Some(name) = &service.external_name {
                let edge = edge(Status::Unsupported, "spec.externalName", "Names are not looked up.");
                self.edge(&from, Node::other("Addresses", name.to_string()), edge);
            } else if let Some(pods) = &service.selector {
                let selector =
                    PodSelector { namespaces: Selector::namespace(id.namespace.clone()), pods: pods.clone() };
                let backends = inventory.workloads_in(&id.namespace).iter();
                let backends =
                    backends.filter(|each| each.pods.iter().any(|each| pods.matches(&each.pod.labels)));
                let text = format!("The Service leads to {}.", describe::pods(&selector));
                let edge = || edge(Status::Resolved, "spec.selector", &text);
                self.fan_out(&from, &selector, backends.map(|workload| &workload.id).collect(), edge);
            } else {
                let addresses =
                    BTreeSet::from_iter(service.endpoints.iter().map(|endpoint| endpoint.address));
                let (status, name) = match inventory.gap("EndpointSlice", Some(&id.namespace)) {
                    gap if addresses.is_empty() => (absent(gap), format!("the endpoints of {id}")),
                    _ => (Status::Resolved, describe::first_few(addresses)),
                };
                let text = "The Service has no selector, so EndpointSlices give its endpoints.";
                self.edge(&from, Node::other("Addresses", name), edge(status, "", text));
            }
        }
    }

    fn policy(&mut self, policy: &Policy) {
        let (matrix, inventory) = (self.matrix, self.matrix.classes.inventory);
        let selected = |selector: &PodSelector| {
            let classes = matrix.sets.selected(selector).iter();
            let indexes = BTreeSet::from_iter(classes.flat_map(|class| &matrix.classes[*class].workloads));
            Vec::from_iter(indexes.into_iter().map(|index| &inventory.workloads[*index].id))
        };
        let (from, subjects, shown) = (object_of(policy), selected(&policy.subject), self.namespace);
        // All that a policy says matters to a namespace in which it selects a pod.
        let shown_for_peers =
            shown.filter(|shown| !subjects.iter().any(|subject| subject.namespace == *shown));
        let directions = describe::list(Direction::ALL.iter().filter(|each| policy.rules[**each].is_some()));
        let audited = if policy.audited { " It is audited, and so not enforced." } else { "" };
        self.fan_out(&from, &policy.subject, subjects, || Edge {
            r#type: "selects",
            label: format!("selects: {directions}"),
            field: inventory.cite_subject(policy).field,
            explanation: vec![format!(
                "It selects {} for {directions}.{audited}",
                describe::pods(&policy.subject)
            )],
            ..Edge::default()
        });
        self.namespace = shown_for_peers;
        for (origin, rule) in Direction::ALL.into_iter().flat_map(|direction| policy.rules(direction)) {
            let (action, direction, ports) = (rule.action, origin.direction, describe::ports(&rule.ports));
            let way = if direction == Direction::Egress { "to" } else { "from" };
            let edge = |status, index: Option<usize>, peer: &str| Edge {
                r#type: "policy-peer",
                label: format!("{action:?} {direction} {ports}"),
                status: Some(status),
                field: inventory.rule_ref(policy, direction, origin.rule).peer(index).field,
                explanation: vec![format!("{action:?} {direction} {way} {peer}, on {ports}.{audited}")],
                ..Edge::default()
            };
            if rule.peers.is_empty() {
                let edge = edge(Status::Resolved, None, "all peers");
                self.edge(&from, Node::other("AllPeers", "all peers".into()), edge);
            }
            for (index, peer) in rule.peers.iter().enumerate() {
                let (text, mut nodes) = (describe::peer(peer), inventory.cluster.nodes.values());
                let edge = |status| edge(status, Some(index), &text);
                let (kind, status) = match peer {
                    Peer::Pods(selector) => {
                        self.fan_out(&from, selector, selected(selector), || edge(Status::Resolved));
                        continue;
                    }
                    Peer::Block(_) => ("Addresses", Status::Resolved),
                    Peer::Nodes(selector) if nodes.any(|node| selector.matches(&node.labels)) => {
                        ("Nodes", Status::Resolved)
                    }
                    Peer::Nodes(_) => ("Nodes", absent(inventory.gap("Node", None))),
                    Peer::Domain(_) => ("DomainName", Status::Resolved),
                    Peer::Nobody => ("Selector", Status::Unsupported),
                };
                self.edge(&from, Node::other(kind, text.clone()), edge(status));
            }
        }
        self.namespace = shown;
    }
}
