//! The graph of what policies and Services select, and of the ways in.

use std::collections::BTreeSet;

use policy::{
    Direction, Name, Peer, PodSelector, Selector,
    inventory::{Field, Object},
};

use super::{Builder, Graph, Group, Link, Node, Status, references};
use crate::{Citation, Matrix, words};

struct Drawing<'a> {
    matrix: &'a Matrix<'a>,
    /// Only edges with an end in it are wanted.
    namespace: Option<&'a str>,
    builder: Builder,
}

pub fn declarations<'a>(matrix: &'a Matrix<'a>, namespace: Option<&'a str>, budget: usize) -> Graph {
    let (inventory, mut drawing) =
        (matrix.scene.inventory, Drawing { matrix, namespace, builder: Builder::new(budget) });
    let objects = inventory
        .workloads
        .iter()
        .map(|workload| &workload.id)
        .chain(inventory.entrances.keys().filter(|id| id.kind != "ConfigMap"));
    objects
        .filter(|id| namespace.is_none_or(|namespace| id.namespace == namespace))
        .for_each(|id| drawing.builder.node(Node::of(id)));
    for (from, to, link) in references::all(inventory) {
        drawing.link(&from, Node::of(&to), link);
    }
    drawing.services();
    drawing.policies();
    drawing.builder.finish("declarations")
}

fn is_wanted(namespace: Option<&str>, from: &Object, to: &str) -> bool {
    namespace.is_none_or(|namespace| from.namespace == namespace || to == namespace)
}

fn group(namespace: &Name, kind: &Name) -> Group {
    if namespace.is_empty() { Err(kind.clone()) } else { Ok(namespace.clone()) }
}

fn cited(from: &Object, mut link: Link) -> Link {
    link.explanation.push(Citation::of(from, &link.field).to_string());
    link
}

impl Drawing<'_> {
    fn link(&mut self, from: &Object, to: Node, link: Link) {
        if is_wanted(self.namespace, from, &to.namespace) {
            let groups = [group(&from.namespace, &from.kind), group(&to.namespace, &to.kind)];
            self.builder.edge(groups, link.r#type, link.status, || (Node::of(from), to, cited(from, link)));
        }
    }

    /// An edge to each workload, or to the selector itself if there is none.
    fn fan_out(
        &mut self,
        from: &Object,
        selector: &PodSelector,
        workloads: Vec<&Object>,
        link: impl Fn() -> Link,
    ) {
        let inventory = self.matrix.scene.inventory;
        if workloads.is_empty() {
            let gap = inventory.gap("Pod", words::named_namespace(&selector.namespaces).map(|name| &**name));
            let mut link = Link {
                status: Some(if gap.is_some() { Status::Unknown } else { Status::NotFound }),
                ..link()
            };
            link.explanation.push(gap.map_or("No workload matches.".into(), ToString::to_string));
            self.link(from, Node::other("Selector", words::pods(selector)), link);
        }
        let r#type = link().r#type;
        for workload in workloads.into_iter().filter(|to| is_wanted(self.namespace, from, &to.namespace)) {
            let groups = [from, workload].map(|end| group(&end.namespace, &end.kind));
            self.builder.edge(groups, r#type, Some(Status::Resolved), || {
                (Node::of(from), Node::of(workload), cited(from, link()))
            });
        }
    }

    fn services(&mut self) {
        let inventory = self.matrix.scene.inventory;
        for (id, service) in &inventory.services {
            let from = Object::new("Service", id);
            let label = words::some(
                service
                    .ports
                    .iter()
                    .map(|port| format!("{}/{} → {}", port.protocol, port.number, port.target)),
            );
            let link = |path: &str, explanation: String| {
                let field = Field { path: path.into(), ..service.field.clone() };
                Link {
                    r#type: "endpoints",
                    label: label.clone(),
                    field,
                    explanation: vec![explanation],
                    status: Some(Status::Resolved),
                }
            };
            if let Some(name) = &service.external_name {
                let link = Link {
                    status: Some(Status::Unsupported),
                    ..link("spec.externalName", "Names are not looked up.".into())
                };
                self.link(&from, Node::other("Addresses", name.to_string()), link);
            } else if let Some(pods) = &service.selector {
                let selector =
                    PodSelector { namespaces: Selector::namespace(id.namespace.clone()), pods: pods.clone() };
                let backends = inventory
                    .workloads_in(&id.namespace)
                    .iter()
                    .filter(|workload| workload.pods.iter().any(|each| pods.matches(&each.pod.labels)));
                let said =
                    || link("spec.selector", format!("The Service leads to {}.", words::pods(&selector)));
                self.fan_out(&from, &selector, backends.map(|workload| &workload.id).collect(), said);
            } else {
                let addresses =
                    BTreeSet::from_iter(service.endpoints.iter().map(|endpoint| endpoint.address));
                let (status, name) = match inventory.gap("EndpointSlice", Some(&id.namespace)) {
                    _ if !addresses.is_empty() => (Status::Resolved, words::some(addresses)),
                    gap => (
                        if gap.is_some() { Status::Unknown } else { Status::NotFound },
                        format!("the endpoints of {id}"),
                    ),
                };
                let link = Link {
                    status: Some(status),
                    ..link("", "The Service has no selector, so EndpointSlices give its endpoints.".into())
                };
                self.link(&from, Node::other("Addresses", name), link);
            }
        }
    }

    fn policies(&mut self) {
        let (matrix, scene) = (self.matrix, self.matrix.scene);
        let selected = |selector: &PodSelector| {
            let indexes = BTreeSet::from_iter(
                matrix.sets.selected(selector).iter().flat_map(|class| &scene.classes[*class].workloads),
            );
            Vec::from_iter(indexes.into_iter().map(|index| &scene.inventory.workloads[*index].id))
        };
        for policy in matrix.policies.iter().map(|compiled| compiled.policy) {
            let (from, subjects, wanted) =
                (words::object_of(policy), selected(&policy.subject), self.namespace);
            // All that a policy says matters to a namespace in which it selects a pod.
            let peers_wanted =
                wanted.filter(|namespace| !subjects.iter().any(|subject| subject.namespace == *namespace));
            let directions = words::listed(
                Direction::ALL.into_iter().filter(|direction| policy.rules[*direction].is_some()),
            );
            let audited = if policy.audited { " It is audited, and so not enforced." } else { "" };
            self.fan_out(&from, &policy.subject, subjects, || Link {
                r#type: "selects",
                label: format!("selects: {directions}"),
                field: scene.cite_subject(policy).field,
                explanation: vec![format!(
                    "It selects {} for {directions}.{audited}",
                    words::pods(&policy.subject)
                )],
                status: None,
            });
            self.namespace = peers_wanted;
            for (origin, rule) in Direction::ALL.into_iter().flat_map(|direction| policy.rules(direction)) {
                let (direction, ports) = (origin.direction, words::ports(&rule.ports));
                let link = |index: Option<usize>, peer: &str| Link {
                    r#type: "policy-peer",
                    label: format!("{:?} {direction} {ports}", rule.action),
                    field: scene.site(policy, direction, origin.rule).peer(index).field,
                    explanation: vec![format!(
                        "{:?} {direction} {} {peer}, on {ports}.{audited}",
                        rule.action,
                        if direction == Direction::Egress { "to" } else { "from" }
                    )],
                    status: Some(Status::Resolved),
                };
                if rule.peers.is_empty() {
                    self.link(&from, Node::other("AllPeers", "all peers".into()), link(None, "all peers"));
                }
                for (index, peer) in rule.peers.iter().enumerate() {
                    let (text, index) = (words::peer(peer), Some(index));
                    let (kind, status) = match peer {
                        Peer::Pods(selector) => {
                            self.fan_out(&from, selector, selected(selector), || link(index, &text));
                            continue;
                        }
                        Peer::Block(_) => ("Addresses", Status::Resolved),
                        Peer::Nodes(selector)
                            if scene.cluster.nodes.values().any(|node| selector.matches(&node.labels)) =>
                        {
                            ("Nodes", Status::Resolved)
                        }
                        Peer::Nodes(_) if scene.inventory.gap("Node", None).is_some() => {
                            ("Nodes", Status::Unknown)
                        }
                        Peer::Nodes(_) => ("Nodes", Status::NotFound),
                        Peer::Nobody => ("Selector", Status::Unsupported),
                    };
                    self.link(
                        &from,
                        Node::other(kind, text.clone()),
                        Link { status: Some(status), ..link(index, &text) },
                    );
                }
            }
            self.namespace = wanted;
        }
    }
}
