//! Finds the pods, nodes or Service that a name or an address means.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use loader::kinds::{KINDS, is_controller};
use policy::{Cluster, FlowEndpoint, Id, Location, Name, Node, parse_address, step};

use super::{
    endpoint::{Endpoint, Member},
    nat::has_tunnel,
};
use crate::{
    addressing::Family,
    describe,
    inventory::{Gap, Instance, Inventory, Service, Workload},
    pod_classes::PodClasses,
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(pub(crate) String);

pub(crate) enum Resolved<'a> {
    Endpoints(Vec<Endpoint<'a>>),
    Service(&'a Id, &'a Service),
}

/// The namespace and the labels of an end that is given by those. The prefix of a label's key has a dot, and a namespace has none.
pub(super) fn split_labels(text: &str) -> Option<(Option<&str>, &str)> {
    let (head, _) = text.split_once('=').filter(|_| !text.contains("://"))?;
    Some(match head.split_once('/').filter(|(first, _)| !first.contains('.')) {
        Some((namespace, _)) => (Some(namespace), &text[namespace.len() + 1..]),
        None => (None, text),
    })
}

/// The short names and plurals that kubectl takes.
fn is_kind(word: &str, kind: &str) -> bool {
    let short = [
        ("po", "Pod"),
        ("svc", "Service"),
        ("deploy", "Deployment"),
        ("rs", "ReplicaSet"),
        ("sts", "StatefulSet"),
        ("ds", "DaemonSet"),
        ("cj", "CronJob"),
        ("no", "Node"),
    ];
    let word = word.split('.').next().unwrap_or_default();
    short.contains(&(word, kind))
        || [word, word.strip_suffix('s').unwrap_or(word)].iter().any(|word| word.eq_ignore_ascii_case(kind))
}

/// Looks endpoints up, and keeps what is worth saying about them.
pub(crate) struct Resolver<'a> {
    pub classes: &'a PodClasses<'a>,
    pub inventory: &'a Inventory,
    /// That of names that have none.
    pub(super) namespace: &'a str,
    /// The workload and the place in it of the pod that each address belongs to.
    holders: HashMap<IpAddr, (usize, usize)>,
    pub notes: Vec<String>,
    /// What was assumed of an end, and may be otherwise.
    pub guesses: Vec<String>,
    /// What was not read, and might have given an endpoint another meaning.
    pub gaps: Vec<&'a Gap>,
}

impl<'a> Resolver<'a> {
    pub fn new(classes: &'a PodClasses<'a>, namespace: &'a str) -> Self {
        let (workloads, mut holders) = (&classes.inventory.workloads, HashMap::new());
        for (index, workload) in workloads.iter().enumerate() {
            for (place, Instance { pod, host_network, .. }) in workload.pods.iter().enumerate() {
                for address in pod.addresses.iter().filter(|_| !host_network) {
                    let holder = holders.entry(*address).or_insert((index, place));
                    if pod.cmp_claim(&workloads[holder.0].pods[holder.1].pod).is_gt() {
                        *holder = (index, place);
                    }
                }
            }
        }
        let (notes, guesses, gaps) = Default::default();
        Self { classes, inventory: classes.inventory, namespace, holders, notes, guesses, gaps }
    }

    pub fn find(&mut self, text: &str) -> Result<Resolved<'a>, NoAnswer> {
        let cluster = self.classes.cluster;
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(address) = parse_address(bracketed.unwrap_or(text)) {
            return Ok(Resolved::Endpoints(Vec::from_iter(self.at(address))));
        }
        if let Some((namespace, labels)) = split_labels(text) {
            return self.labelled(namespace, labels).map(Resolved::Endpoints);
        }
        let is_kind_here = |word: &str| {
            let kinds = self.inventory.workloads_in(self.namespace).iter().map(|workload| &*workload.id.kind);
            !cluster.namespaces.contains_key(word)
                && kinds.chain(["Pod", "Service"]).any(|kind| is_kind(word, kind))
        };
        match text.split('/').collect::<Vec<_>>()[..] {
            [name] if let Some(node) = cluster.nodes.get(name) => Ok(self.node(node)),
            [name] => {
                self.named(self.namespace, None, name).or_else(|error| self.in_cluster_dns(name).ok_or(error))
            }
            [kind, name]
                if is_kind(kind, "Node")
                    && (cluster.nodes.contains_key(name) || !cluster.namespaces.contains_key(kind)) =>
            {
                let missing = || self.missing(&["Node"], None, format!("node {name:?}"));
                Ok(self.node(cluster.nodes.get(name).ok_or_else(missing)?))
            }
            [address, _] if parse_address(address).is_ok() => {
                Err(NoAnswer(format!("{text:?} is a range: give one address, or see `reach`")))
            }
            [kind, name] if is_kind_here(kind) => self.named(self.namespace, Some(kind), name),
            [namespace, name] => self.named(namespace, None, name),
            [namespace, kind, name] => self.named(namespace, Some(kind), name),
            _ => Err(NoAnswer(format!(
                "{text:?} is not NAMESPACE/NAME, NAMESPACE/KIND/NAME, NAMESPACE/LABEL=VALUE, a node or an address"
            ))),
        }
    }

    /// With no kind, a workload comes before a pod of one, and that before a Service.
    pub fn named(
        &mut self,
        namespace: &str,
        kind: Option<&str>,
        name: &str,
    ) -> Result<Resolved<'a>, NoAnswer> {
        let inventory = self.inventory;
        let may_be = |other: &str| kind.is_none_or(|kind| is_kind(kind, other));

        let here = inventory.workloads_in(namespace).iter().zip(inventory.indexes_in(namespace));
        let exact = Vec::from_iter(
            here.clone().filter(|(workload, _)| workload.id.name == name && may_be(&workload.id.kind)),
        );
        let service =
            inventory.services.get_key_value(&Id::new(namespace, name)).filter(|_| may_be("Service"));
        if let [(workload, index)] = exact[..] {
            if service.is_some() {
                self.notes.push(format!(
                    "{namespace}/{name} is taken as the {}; the Service is {namespace}/service/{name}",
                    workload.id.kind
                ));
            }
            return Ok(Resolved::Endpoints(self.members(index, workload.id.kind == "Pod", |_| true)));
        } else if !exact.is_empty() {
            let choices = describe::first_few(exact.iter().map(|(workload, _)| &workload.id));
            return Err(NoAnswer(format!("{namespace}/{name} is ambiguous: it could be {choices}")));
        }
        let pods = |alone, keep: &dyn Fn(&Workload, &Instance) -> bool| {
            Vec::from_iter(here.clone().flat_map(|(workload, index)| {
                self.members(index, alone, |instance| keep(workload, instance))
            }))
        };
        let mut endpoints = pods(true, &|_, instance| may_be("Pod") && instance.pod.id.name == name);
        // A Deployment that was not read is known by its ReplicaSets' names.
        endpoints
            .extend(pods(false, &|workload, _| may_be("Deployment") && workload.deployment() == Some(name)));
        match service {
            _ if !endpoints.is_empty() => Ok(Resolved::Endpoints(endpoints)),
            Some((id, service)) => Ok(Resolved::Service(id, service)),
            None => {
                let mut near = Vec::from_iter(here.map(|(workload, _)| &workload.id));
                near.sort_by_cached_key(|id| strsim::levenshtein(&id.name, name));
                let hint = if near.is_empty() {
                    "no workload".into()
                } else {
                    describe::first_few(near.iter().map(|id| format!("{}/{}", id.kind, id.name)))
                };
                let kind = kind.unwrap_or("pod, workload or Service");
                let what = format!("{kind} {name:?} in the namespace {namespace:?}, which has {hint}");
                let controllers = KINDS.iter().map(|known| known.kind).filter(|kind| is_controller(kind));
                let others = ["Service"].into_iter().chain(controllers).filter(|kind| may_be(kind));
                Err(self.missing(&Vec::from_iter(["Pod"].into_iter().chain(others)), Some(namespace), what))
            }
        }
    }

    pub(super) fn missing(&self, kinds: &[&str], namespace: Option<&str>, what: String) -> NoAnswer {
        NoAnswer(match kinds.iter().find_map(|kind| self.inventory.gap(kind, namespace)) {
            Some(gap) => format!("cannot tell what is meant, since {gap}"),
            None => format!("there is no {what}"),
        })
    }

    /// Some of the pods of a workload.
    pub fn members(
        &self,
        workload: usize,
        alone: bool,
        keep: impl Fn(&Instance) -> bool,
    ) -> Vec<Endpoint<'a>> {
        let (own, workload) = (&self.classes.by_workload[workload], &self.inventory.workloads[workload]);
        let endpoint = |instance: &'a Instance, class: usize| {
            let member = Member { workload, instance, class, alone };
            Endpoint::of(member, self.classes[class].family, self.classes.addressing)
        };
        let pods = workload.pods.iter().zip(&own.pods).filter(|(instance, _)| keep(instance));
        let classes =
            pods.flat_map(|(pod, by_family)| by_family.iter().flatten().map(move |class| (pod, *class)));
        classes.filter_map(|(instance, class)| endpoint(instance, class)).collect()
    }

    /// `None` if its family is left out.
    pub fn at(&mut self, address: IpAddr) -> Option<Endpoint<'a>> {
        let Some(&(workload, place)) = self.holders.get(&address) else { return self.outside(address) };
        let holder = &self.inventory.workloads[workload].pods[place];
        let endpoints = self.members(workload, true, |instance| std::ptr::eq(instance, holder));
        endpoints.into_iter().find(|endpoint| endpoint.family == Family::of(address))
    }

    /// An address that is not a pod's.
    pub fn outside(&mut self, address: IpAddr) -> Option<Endpoint<'a>> {
        let has_it =
            |node: &&Arc<Node>| node.status_addresses.contains(&address) || node.addresses.contains(&address);
        let Cluster { nodes, policies, .. } = self.classes.cluster;
        let in_range = nodes.values().find_map(|node| {
            Some((node, node.pod_ranges.iter().find(|range| range.contains(&address))?.network()))
        });
        // The first address of a pod range is the tunnel's, and the second is the gateway's.
        let own = in_range.filter(|(node, first)| {
            step(*first, 1) == Some(address) || *first == address && has_tunnel(self.inventory, &node.id.name)
        });
        let node = nodes.values().find(has_it).or(own.map(|(node, _)| node));
        if node.is_none() {
            if let Some((node, _)) = in_range.filter(|_| !policies.is_empty()) {
                self.guesses.push(format!(
                    "{address} is in the pod range of {}, and no pod of the input has it: it is taken for an outside host, though the agent closes an address that no pod has",
                    node.id
                ));
            }
            self.gaps.extend(["Pod", "Node"].iter().filter_map(|kind| self.inventory.gap(kind, None)));
        }
        self.host(Family::of(address), Location::Address(address), node.map(|node| &node.id.name))
    }

    fn host(&self, family: Family, at: Location<'a>, node: Option<&'a Name>) -> Option<Endpoint<'a>> {
        let endpoint =
            Endpoint { flow_end: FlowEndpoint { pod: None, at, names: &[] }, family, member: None, node };
        self.classes.addressing.includes(family).then_some(endpoint)
    }

    fn node(&self, node: &'a Node) -> Resolved<'a> {
        let known = self.inventory.own_addresses(node).into_iter();
        let known = known.map(|address| (Family::of(address), Location::Address(address)));
        let anywhere = Family::ALL.map(|family| (family, Location::Within(family.everywhere())));
        let places = known.chain(anywhere.into_iter().filter(|_| node.addresses.is_empty()));
        Resolved::Endpoints(
            places.filter_map(|(family, at)| self.host(family, at, Some(&node.id.name))).collect(),
        )
    }
}
