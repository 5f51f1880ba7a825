//! The cluster's DNS pods, and whether a pod can ask any of them.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr};

use itertools::Itertools;
use loader::implied_namespace;
use policy::{
    Block, Cluster, Decision, Direction, Id, Labels, NamedPort, Pod, PodSelector, Policy, Protocol,
    ResolvedFlow, Verdict,
};

use super::query::{PORT, Query, Terms, ask, may_be_cache, query, through_cache, through_named_server};
use crate::{
    addressing::Family,
    citation::Citation,
    cluster_names::SYSTEM,
    draft::Drafter,
    endpoints::{Endpoint, Member},
    inventory::{Inventory, Workload, new_pod},
    pod_classes::PodClasses,
};

fn dns_labels() -> Labels {
    BTreeMap::from([("k8s-app".into(), "kube-dns".into())]).into()
}

/// Whether a selector asks for the label of the DNS pods, and not just for any pod.
pub(crate) fn selects_dns(selector: &PodSelector) -> bool {
    selector.pods.matches(&dns_labels()) && !selector.pods.requirements().is_empty()
}

/// What is assumed where the input has no DNS pod.
pub(crate) fn usual_server() -> Pod {
    let port = NamedPort { protocol: Protocol::Udp, name: "dns".into() };
    new_pod(Id::new(SYSTEM, "kube-dns"), dns_labels(), vec![(port, PORT)])
}

/// The cluster with a namespace for that pod.
pub(crate) fn with_system(cluster: &Cluster) -> Cow<'_, Cluster> {
    let mut cluster = Cow::Borrowed(cluster);
    if !cluster.namespaces.contains_key(SYSTEM) {
        cluster.to_mut().namespaces.entry(SYSTEM.into()).or_insert_with_key(implied_namespace);
    }
    cluster
}

pub(crate) fn is_server(pod: &Pod) -> bool {
    pod.labels.get("k8s-app").is_some_and(|app| ["kube-dns", "coredns"].contains(&&**app))
}

/// Whether the agent opens the addresses in its answers.
fn is_trusted(pod: &Pod) -> bool {
    PodSelector::cluster_dns().matches(&implied_namespace(&pod.id.namespace).labels, &pod.labels)
}

pub(crate) struct Servers<'a> {
    classes: &'a PodClasses<'a>,
    known: Vec<Member<'a>>,
    usual: Workload,
    /// The one that pods ask in comes first.
    families: [Family; 2],
}

pub(crate) struct Lookup {
    /// Of the query that comes closest to passing.
    pub verdict: Verdict,
    pub doubt: Option<Doubt>,
    /// The input has no server, so the usual one was asked.
    pub is_assumed: bool,
    /// The pod's own servers answer, and the agent opens nothing for that.
    pub is_untrusted: bool,
}

pub(crate) enum Doubt {
    /// A block may or may not hold a pod that has no address yet.
    NoAddress,
    /// Only a node's cache in this block answers.
    Cache(Block),
    /// The server is on its node's network, where the agent does not know it as a pod.
    HostNetwork,
    /// The pod asks the servers of its node's `resolv.conf`.
    NodeResolver,
}

impl<'a> Servers<'a> {
    pub fn new(classes: &'a PodClasses<'a>) -> Self {
        let inventory = classes.inventory;
        let members = inventory.workloads.iter().zip(&classes.by_workload).flat_map(|(workload, own)| {
            let pods = workload.pods.iter().zip(&own.pods).filter(|(instance, _)| is_server(&instance.pod));
            pods.unique_by(|(_, by_family)| **by_family).filter_map(move |(instance, by_family)| {
                Some(Member { workload, instance, class: *by_family.iter().flatten().next()?, alone: false })
            })
        });
        let usual = Workload::assumed("Pod", usual_server());
        let service = inventory.services.get(&Id::new(SYSTEM, "kube-dns"));
        let mut families = Family::ALL;
        if service.and_then(|service| service.addresses.first()).is_some_and(IpAddr::is_ipv6) {
            families.reverse();
        }
        Self { classes, known: members.collect(), usual, families }
    }

    /// Those that have a say in what reaches a server.
    pub fn ingress_policies<'c>(&self, cluster: &'c Cluster) -> Vec<&'c Policy> {
        let instances = self.known.iter().map(|member| member.instance).chain(&self.usual.pods);
        instances.flat_map(|each| cluster.policies_of(&each.pod, Direction::Ingress, false)).collect()
    }

    /// `None` if the pod and the servers have no address family in common.
    pub fn look_up(&self, member: Member<'_>, terms: Terms<'_>) -> Option<Lookup> {
        let pairs = self.pairs(member, terms).into_iter();
        let queries = Vec::from_iter(pairs.map(|ends| query(terms, ends, Protocol::Udp)));
        let rank = |query: &&Query<'_>| (query.verdict.allowed(), query.verdict.allowed() == query.is_sure);
        let best = queries.iter().rev().max_by_key(rank)?;
        match member.instance.nameservers.as_deref() {
            Some([]) => {
                let verdict = Verdict::from_fn(|_| Decision::Open);
                return Some(Lookup {
                    verdict,
                    doubt: Some(Doubt::NodeResolver),
                    is_assumed: false,
                    is_untrusted: false,
                });
            }
            Some(servers) if self.are_bypassed_by(member) => {
                return Some(through_own_servers(terms, &best.flow, servers));
            }
            _ => {}
        }
        let is_assumed = self.known_to(terms).next().is_none();
        let may_be_named = !terms.needs_trust || terms.agent.dns_servers.is_none();
        let (verdict, doubt) = match (best.verdict.allowed(), through_cache(terms, &best.flow)) {
            _ if let Some(verdict) = through_named_server(terms, &best.flow) => (verdict, None),
            (false, Some((block, verdict))) if may_be_named => {
                (verdict, terms.needs_trust.then_some(Doubt::Cache(block)))
            }
            _ if terms.needs_trust && best.verdict.allowed() && best.flow.destination.pod.is_none() => {
                (best.verdict.clone(), Some(Doubt::HostNetwork))
            }
            _ => (best.verdict.clone(), (!best.is_sure).then_some(Doubt::NoAddress)),
        };
        Some(Lookup { verdict, doubt, is_assumed, is_untrusted: false })
    }

    /// Drafts what lets a pod ask every server. It returns whether the drafts have grown.
    pub fn allow<'d>(&'d self, drafter: &mut Drafter<'d>, member: Member<'d>, terms: Terms<'_>) -> bool {
        let mut has_grown = false;
        // A long answer is asked for again over TCP.
        for protocol in [Protocol::Udp, Protocol::Tcp] {
            for [from, to] in self.pairs(member, terms) {
                let Query { flow, verdict, .. } = query(terms, [from, to], protocol);
                for direction in Direction::ALL.into_iter().filter(|each| !verdict[*each].passes()) {
                    let decision = &verdict[direction];
                    has_grown |= drafter.allow(direction, [&from, &to], &flow, decision, terms.with_audited);
                }
            }
        }
        if has_grown {
            drafter.note(format!("{} must look names up, so DNS is allowed too", member.workload.id));
        }
        has_grown
    }

    /// Whether a pod asks only public servers, or a node's cache.
    pub fn are_bypassed_by(&self, member: Member<'_>) -> bool {
        let is_outside = |server: &IpAddr| {
            self.classes.addressing.public.contains(*server)
                || may_be_cache(&Block { cidr: (*server).into(), except: Vec::new() })
        };
        member.instance.nameservers.as_ref().is_some_and(|servers| servers.iter().all(is_outside))
    }

    fn known_to(&self, Terms { needs_trust, .. }: Terms<'_>) -> impl Iterator<Item = Member<'a>> {
        self.known.iter().copied().filter(move |server| !needs_trust || is_trusted(&server.instance.pod))
    }

    /// A pod with each server, in the first family that they share.
    fn pairs<'s>(&'s self, member: Member<'s>, terms: Terms<'_>) -> Vec<[Endpoint<'s>; 2]> {
        let mut servers = Vec::from_iter(self.known_to(terms));
        let usual = Member { workload: &self.usual, instance: &self.usual.pods[0], ..member };
        servers.extend(servers.is_empty().then_some(usual));
        let in_family = |family| {
            let end = |member| Endpoint::of(member, family, self.classes.addressing);
            Vec::from_iter(servers.iter().filter_map(|server| Some([end(member)?, end(*server)?])))
        };
        self.families.into_iter().map(in_family).find(|pairs| !pairs.is_empty()).unwrap_or_default()
    }
}

fn through_own_servers(terms: Terms<'_>, flow: &ResolvedFlow<'_>, servers: &[IpAddr]) -> Lookup {
    let lookup = |server: &IpAddr| {
        let is_named = terms.agent.dns_servers.as_ref().map(|named| named.contains(server));
        let cache = Block { cidr: (*server).into(), except: Vec::new() };
        let is_unsure = terms.needs_trust && is_named.is_none();
        let is_untrusted = terms.needs_trust && is_named == Some(false);
        Lookup {
            verdict: ask(terms, flow, *server),
            doubt: is_unsure.then_some(Doubt::Cache(cache)),
            is_assumed: false,
            is_untrusted,
        }
    };
    servers.iter().map(lookup).find(|each| each.verdict.allowed()).unwrap_or_else(|| lookup(&servers[0]))
}

impl Lookup {
    /// The end that denies the query, with the rule or the first policy that does.
    pub fn denial(&self, inventory: &Inventory) -> Option<(Direction, Option<Citation>)> {
        let direction = Direction::ALL.into_iter().find(|each| !self.verdict[*each].passes())?;
        Some((direction, inventory.cite_decision(&self.verdict[direction])))
    }
}
