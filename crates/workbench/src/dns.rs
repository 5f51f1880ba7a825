//! Whether a pod can look a name up.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
};

use itertools::Itertools;
use loader::implied_namespace;
use policy::{
    Action, AddressSet, Block, Cluster, Decision, Direction, FlowEndpoint, Id, Labels, Location, NamedPort,
    Peer, PerDirection, Pod, Policy, Protocol, ResolvedFlow, Verdict,
};

use crate::{
    addressing::Family,
    citation::Citation,
    cluster_names::SYSTEM,
    draft::Drafter,
    endpoints::{Endpoint, Member},
    inventory::{Field, Instance, Inventory, ObjectRef, Workload, new_pod},
    pod_classes::PodClasses,
    samples::decisions,
};

pub(crate) const PORT: u16 = 53;
/// The link-local address that clouds use for something else.
const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);

pub(crate) fn dns_labels() -> Labels {
    BTreeMap::from([("k8s-app".into(), "kube-dns".into())]).into()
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
    pod.id.namespace == SYSTEM && pod.labels.get("k8s-app").is_some_and(|app| app == "kube-dns")
}

/// A node's cache listens on a link-local address.
pub(crate) fn may_be_cache(block: &Block) -> bool {
    matches!(block.cidr.addr(), IpAddr::V4(address) if address.is_link_local() && address != METADATA)
}

/// The cluster's DNS pods.
pub(crate) struct Servers<'a> {
    classes: &'a PodClasses<'a>,
    known: Vec<Member<'a>>,
    usual: Workload,
    /// The one that pods ask in comes first.
    families: [Family; 2],
}

/// The terms on which a pod asks.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    /// It must be [`with_system`].
    pub cluster: &'a Cluster,
    pub with_audited: bool,
    /// Only a domain rule can allow the connection, so only an answer that the agent trusts will do.
    pub needs_trust: bool,
}

pub(crate) struct Lookup {
    /// Of the query that comes closest to passing.
    pub verdict: Verdict,
    pub doubt: Option<Doubt>,
    /// The input has no server, so the usual one was asked.
    pub is_assumed: bool,
}

pub(crate) enum Doubt {
    /// A block may or may not hold a pod that has no address yet.
    NoAddress,
    /// Only a node's cache in this block answers.
    Cache(Block),
}

struct Query<'a> {
    flow: ResolvedFlow<'a>,
    verdict: Verdict,
    is_sure: bool,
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
        let pod = usual_server();
        let id = ObjectRef::new("Pod", &pod.id);
        let instance = Instance { pod, host_network: false, declared: Vec::new(), host_ports: Vec::new() };
        let usual = Workload { id, field: Field::default(), pods: vec![instance] };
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
        let is_assumed = self.known_to(terms).next().is_none();
        let (verdict, doubt) = match (best.verdict.allowed(), through_cache(terms, &best.flow)) {
            (false, Some((block, verdict))) => (verdict, terms.needs_trust.then_some(Doubt::Cache(block))),
            _ => (best.verdict.clone(), (!best.is_sure).then_some(Doubt::NoAddress)),
        };
        Some(Lookup { verdict, doubt, is_assumed })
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

impl<'a> Terms<'a> {
    /// For the source of a flow to a name.
    pub fn of(cluster: &'a Cluster, flow: &ResolvedFlow<'_>, with_audited: bool) -> Self {
        let unnamed = ResolvedFlow { destination: FlowEndpoint { names: &[], ..flow.destination }, ..*flow };
        let needs_trust = !cluster.evaluate_resolved(&unnamed, with_audited).egress.passes();
        Self { cluster, with_audited, needs_trust }
    }
}

impl Lookup {
    /// The end that denies the query, with the rule or the first policy that does.
    pub fn denial(&self, inventory: &Inventory) -> Option<(Direction, Option<Citation>)> {
        let direction = Direction::ALL.into_iter().find(|each| !self.verdict[*each].passes())?;
        Some((direction, inventory.cite_decision(&self.verdict[direction])))
    }
}

/// A pod that has no address yet is tried at each that it could get, since the usual Deny of the private ranges
/// holds all of them in no single block.
fn query<'a>(terms: Terms<'_>, [from, to]: [Endpoint<'a>; 2], protocol: Protocol) -> Query<'a> {
    let Terms { cluster, with_audited, .. } = terms;
    let flow = from.flow(&to, Some((protocol, PORT)));
    let mut verdict = cluster.evaluate_resolved(&flow, with_audited);
    let mut varies = PerDirection::<bool>::default();
    for direction in Direction::ALL {
        let Location::Within(ranges) = flow.subject(direction.opposite()).at else { continue };
        let blocks = Vec::from_iter(ranges.iter().map(|cidr| Block { cidr: *cidr, except: Vec::new() }));
        let each =
            decisions(cluster, &flow, direction, with_audited, (to.family, &AddressSet::union(&blocks)));
        let each = each.into_iter().filter(|(sample, _)| sample.likely > 0).map(|(_, decision)| decision);
        let (passing, denying): (Vec<_>, Vec<_>) = each.partition(Decision::passes);
        varies[direction] = !passing.is_empty() && !denying.is_empty();
        let passes = if varies[direction] { verdict[direction].passes() } else { denying.is_empty() };
        // A draft must come before the earliest Deny.
        let order = |decision: &Decision| match decision {
            Decision::Denied(origin) => Ok(cluster.policies[&origin.policy].rank()),
            _ => Err(()),
        };
        if let Some(decision) = if passes { passing } else { denying }.into_iter().min_by_key(order) {
            verdict[direction] = decision;
        }
    }
    let is_sure = match verdict.allowed() {
        true => !varies.egress && !varies.ingress,
        false => Direction::ALL.into_iter().any(|each| !verdict[each].passes() && !varies[each]),
    };
    Query { flow, verdict, is_sure }
}

fn through_cache(terms: Terms<'_>, flow: &ResolvedFlow<'_>) -> Option<(Block, Verdict)> {
    let policies = terms.cluster.policies_of(flow.source.pod?, Direction::Egress, terms.with_audited);
    let rules = policies.into_iter().flat_map(|policy| policy.rules.egress.iter().flatten());
    rules.filter(|rule| rule.action == Action::Accept).flat_map(|rule| &*rule.peers).find_map(|peer| {
        let Peer::Block(block) = peer else { return None };
        let destination = FlowEndpoint { pod: None, at: Location::Address(block.cidr.addr()), names: &[] };
        let ask =
            || terms.cluster.evaluate_resolved(&ResolvedFlow { destination, ..*flow }, terms.with_audited);
        may_be_cache(block).then(ask).filter(Verdict::allowed).map(|verdict| (block.clone(), verdict))
    })
}
