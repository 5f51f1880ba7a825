//! Finds the pods of any selector or Service, those on the host's network too, without a scan of them all.

use std::collections::HashMap;

use itertools::Itertools;
use policy::{Id, Labels, PodSelector, Protocol, Selector};

use crate::{
    inventory::{Instance, Service, Workload},
    label_index::LabelIndex,
    pod_classes::PodClasses,
};

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub workload: &'a Workload,
    pub instance: &'a Instance,
    /// The labels of its namespace.
    pub namespace: &'a Labels,
    /// In the first family that it has.
    pub class: usize,
}

/// A port of the nodes that leads to a pod.
pub struct Published<'a> {
    pub member: Member<'a>,
    /// `None` for a host port.
    pub service: Option<(&'a Id, &'a Service)>,
    /// `None` until the API server has chosen it.
    pub outer: Option<u16>,
    pub target: (Protocol, u16),
}

#[derive(Default)]
pub struct Pods<'a> {
    members: Vec<Member<'a>>,
    by_label: LabelIndex<'a>,
    published: HashMap<usize, Vec<Published<'a>>>,
}

impl<'a> Pods<'a> {
    pub fn new(classes: &PodClasses<'a>) -> Self {
        let (inventory, mut pods) = (classes.inventory, Self::default());
        for (workload, own) in inventory.workloads.iter().zip(&classes.by_workload) {
            let Some(namespace) = inventory.cluster.namespaces.get(&workload.id.namespace) else { continue };
            for (instance, by_family) in workload.pods.iter().zip(&own.pods) {
                let Some(&class) = by_family.iter().flatten().next() else { continue };
                pods.add(Member { workload, instance, namespace: &namespace.labels, class });
            }
        }
        let mut published = Vec::new();
        for (id, service) in inventory.services.iter().filter(|(_, service)| service.is_published) {
            for (member, port) in pods.backends(id, service).into_iter().cartesian_product(&service.ports) {
                let target = port.target_on(&member.instance.pod).map(|target| (port.protocol, target));
                let service = Some((id, service));
                published.extend(target.map(|target| Published {
                    member,
                    service,
                    outer: port.node_port,
                    target,
                }));
            }
        }
        for &member in pods.members.iter().unique_by(|each| (each.class, &each.instance.host_ports)) {
            published.extend(member.instance.host_ports.iter().map(|&(protocol, outer, own)| Published {
                member,
                service: None,
                outer: Some(outer),
                target: (protocol, own),
            }));
        }
        pods.published = published.into_iter().into_group_map_by(|each| each.member.class);
        pods
    }

    fn add(&mut self, member: Member<'a>) {
        self.by_label.add(member.namespace, &member.instance.pod.labels, self.members.len());
        self.members.push(member);
    }

    pub fn all(&self) -> &[Member<'a>] {
        &self.members
    }

    pub fn matching<'s>(&'s self, selector: &'s PodSelector) -> impl Iterator<Item = Member<'a>> + 's {
        let fewest = self.by_label.candidates(selector);
        let every = 0..if fewest.is_none() { self.members.len() } else { 0 };
        let candidates = fewest.into_iter().flatten().flatten().copied().chain(every);
        candidates
            .map(|index| self.members[index])
            .filter(|each| selector.matches(each.namespace, &each.instance.pod.labels))
    }

    /// One of each class.
    pub fn backends(&self, id: &Id, service: &Service) -> Vec<Member<'a>> {
        let Some(pods) = service.selector.clone() else { return Vec::new() };
        let selector = PodSelector { namespaces: Selector::namespace(id.namespace.clone()), pods };
        self.matching(&selector).unique_by(|member| member.class).collect()
    }

    pub fn published(&self, class: usize) -> &[Published<'a>] {
        self.published.get(&class).map_or(&[], Vec::as_slice)
    }
}
