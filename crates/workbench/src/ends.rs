//! Finds what the ends of a question mean.

mod actor;
mod services;
mod wanted;

use std::{collections::HashMap, net::IpAddr};

pub(crate) use actor::{Actor, Member, Port};
use policy::{
    FlowEndpoint, Id, Location, Node,
    inventory::{Gap, Instance, Service, Workload},
    parse_address,
};
pub(crate) use services::target_port;
pub use wanted::Wanted;

use crate::{Family, Scene, words};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(pub(crate) String);

pub(crate) enum Named<'a> {
    Actors(Vec<Actor<'a>>),
    Service(&'a Id, &'a Service),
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

/// Looks ends up, and keeps what is worth saying about them.
pub(crate) struct Finder<'a> {
    pub scene: &'a Scene<'a>,
    /// The workload and the place in it of the pod that each address belongs to.
    holders: HashMap<IpAddr, (usize, usize)>,
    pub notes: Vec<String>,
    /// What was not read, and might have given an end another meaning.
    pub doubts: Vec<&'a Gap>,
}

impl<'a> Finder<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        let (workloads, mut holders) = (&scene.inventory.workloads, HashMap::new());
        for (index, workload) in workloads.iter().enumerate() {
            for (place, Instance { pod, .. }) in
                workload.pods.iter().enumerate().filter(|(_, each)| !each.host_network)
            {
                for address in &pod.addresses {
                    let holder = holders.entry(*address).or_insert((index, place));
                    if pod.cmp_claim(&workloads[holder.0].pods[holder.1].pod).is_gt() {
                        *holder = (index, place);
                    }
                }
            }
        }
        Self { scene, holders, notes: Vec::new(), doubts: Vec::new() }
    }

    /// `home` is the namespace of a name that has none.
    pub fn find(&mut self, text: &str, home: &str) -> Result<Named<'a>, NoAnswer> {
        let cluster = self.scene.cluster;
        if let Ok(address) =
            parse_address(text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text))
        {
            return Ok(Named::Actors(Vec::from_iter(self.at(address))));
        }
        let is_kind_here = |word: &str| {
            let kinds = self.scene.inventory.workloads_in(home).iter().map(|workload| &*workload.id.kind);
            !cluster.namespaces.contains_key(word)
                && kinds.chain(["Pod", "Service"]).any(|kind| is_kind(word, kind))
        };
        match text.split('/').collect::<Vec<_>>()[..] {
            [name] if let Some(node) = cluster.nodes.get(name) => Ok(self.node(node)),
            [name] => self.named(home, None, name),
            [kind, name]
                if is_kind(kind, "Node")
                    && (cluster.nodes.contains_key(name) || !cluster.namespaces.contains_key(kind)) =>
            {
                let node = cluster
                    .nodes
                    .get(name)
                    .ok_or_else(|| self.missing(&["Node"], None, format!("node {name:?}")))?;
                Ok(self.node(node))
            }
            [address, _] if parse_address(address).is_ok() => {
                Err(NoAnswer(format!("{text:?} is a range: give one address, or see `reach`")))
            }
            [kind, name] if is_kind_here(kind) => self.named(home, Some(kind), name),
            [namespace, name] => self.named(namespace, None, name),
            [namespace, kind, name] => self.named(namespace, Some(kind), name),
            _ => Err(NoAnswer(format!(
                "{text:?} is not NAMESPACE/NAME, NAMESPACE/KIND/NAME, a node or an address"
            ))),
        }
    }

    /// With no kind, a workload comes before a pod of one, and that before a Service.
    pub fn named(&mut self, namespace: &str, kind: Option<&str>, name: &str) -> Result<Named<'a>, NoAnswer> {
        let (inventory, may_be) =
            (self.scene.inventory, |other: &str| kind.is_none_or(|kind| is_kind(kind, other)));
        let first = inventory.workloads.partition_point(|workload| *workload.id.namespace < *namespace);
        let here = inventory.workloads_in(namespace).iter().zip(first..);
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
            return Ok(Named::Actors(self.members(index, workload.id.kind == "Pod", |_| true)));
        } else if !exact.is_empty() {
            let choices = words::some(exact.iter().map(|(workload, _)| &workload.id));
            return Err(NoAnswer(format!("{namespace}/{name} is ambiguous: it could be {choices}")));
        }
        let pods = |alone, keep: &dyn Fn(&Workload, &Instance) -> bool| {
            Vec::from_iter(here.clone().flat_map(|(workload, index)| {
                self.members(index, alone, |instance| keep(workload, instance))
            }))
        };
        let mut actors = pods(true, &|_, instance| may_be("Pod") && instance.pod.id.name == name);
        // A Deployment that was not read is known by its ReplicaSets' names.
        actors
            .extend(pods(false, &|workload, _| may_be("Deployment") && workload.deployment() == Some(name)));
        match service {
            _ if !actors.is_empty() => Ok(Named::Actors(actors)),
            Some((id, service)) => Ok(Named::Service(id, service)),
            None => {
                let mut near = Vec::from_iter(here.map(|(workload, _)| &workload.id));
                near.sort_by_cached_key(|id| strsim::levenshtein(&id.name, name));
                let hint = if near.is_empty() {
                    "no workload".into()
                } else {
                    words::some(near.iter().map(|id| format!("{}/{}", id.kind, id.name)))
                };
                let what = format!(
                    "{} {name:?} in the namespace {namespace:?}, which has {hint}",
                    kind.unwrap_or("pod, workload or Service")
                );
                let kinds = [
                    "Pod",
                    "Service",
                    "Deployment",
                    "ReplicaSet",
                    "StatefulSet",
                    "DaemonSet",
                    "Job",
                    "CronJob",
                ];
                Err(self.missing(
                    &Vec::from_iter(kinds.into_iter().filter(|kind| *kind == "Pod" || may_be(kind))),
                    Some(namespace),
                    what,
                ))
            }
        }
    }

    fn missing(&self, kinds: &[&str], namespace: Option<&str>, what: String) -> NoAnswer {
        NoAnswer(match kinds.iter().find_map(|kind| self.scene.inventory.gap(kind, namespace)) {
            Some(gap) => format!("cannot tell what is meant, since {gap}"),
            None => format!("there is no {what}"),
        })
    }

    /// Some of the pods of a workload.
    pub fn members(&self, workload: usize, alone: bool, keep: impl Fn(&Instance) -> bool) -> Vec<Actor<'a>> {
        let (scene, cast, workload) =
            (self.scene, &self.scene.casts[workload], &self.scene.inventory.workloads[workload]);
        let pods = workload.pods.iter().zip(&cast.pods).filter(|(instance, _)| keep(instance));
        let actors = pods.flat_map(|(instance, classes)| {
            classes.iter().flatten().filter_map(move |&class| {
                let (family, pod) = (scene.classes[class].family, &instance.pod);
                Some(Actor {
                    party: FlowEndpoint {
                        pod: (!instance.host_network).then_some(pod),
                        at: scene.addressing.locate(instance, family)?,
                    },
                    family,
                    member: Some(Member { workload, instance, class, alone }),
                    node: (instance.host_network && !pod.node.is_empty()).then_some(&pod.node),
                })
            })
        });
        actors.collect()
    }

    /// `None` if its family is left out.
    pub fn at(&mut self, address: IpAddr) -> Option<Actor<'a>> {
        let Some(&(workload, place)) = self.holders.get(&address) else { return self.outside(address) };
        let holder = &self.scene.inventory.workloads[workload].pods[place];
        let actors = self.members(workload, true, |instance| std::ptr::eq(instance, holder));
        actors.into_iter().find(|actor| actor.family == Family::of(address))
    }

    /// An address that is not a pod's.
    pub fn outside(&mut self, address: IpAddr) -> Option<Actor<'a>> {
        let node = self
            .scene
            .cluster
            .nodes
            .values()
            .find(|node| node.status_addresses.contains(&address) || node.addresses.contains(&address));
        self.doubts.extend(
            ["Pod", "Node"]
                .into_iter()
                .filter_map(|kind| self.scene.inventory.gap(kind, None))
                .filter(|_| node.is_none()),
        );
        let (party, family) =
            (FlowEndpoint { pod: None, at: Location::Address(address) }, Family::of(address));
        self.scene.addressing.includes(family).then_some(Actor {
            party,
            family,
            member: None,
            node: node.map(|node| &node.id.name),
        })
    }

    fn node(&self, node: &'a Node) -> Named<'a> {
        let known = node.addresses.iter().map(|address| (Family::of(*address), Location::Address(*address)));
        let unknown = Family::ALL
            .into_iter()
            .filter(|_| node.addresses.is_empty())
            .map(|family| (family, Location::Within(family.everywhere())));
        let places = known.chain(unknown).filter(|(family, _)| self.scene.addressing.includes(*family));
        Named::Actors(
            places
                .map(|(family, at)| Actor {
                    party: FlowEndpoint { pod: None, at },
                    family,
                    member: None,
                    node: Some(&node.id.name),
                })
                .collect(),
        )
    }
}
