//! The addresses that each end's node sees, where kube-proxy or the pod network changes them on the way.
//!
//! Policy is evaluated after a node has translated the destination, and before it masquerades the source.

use std::{iter, net::IpAddr};

use policy::{FlowEndpoint, Id, Location, Name};

use super::endpoint::Endpoint;
use crate::{
    addressing::Family,
    inventory::{Inventory, ObjectRef},
    ports::FlowPort,
};

/// An address and a port that a node translates to a backend's.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub kind: EntryKind,
    /// The node that has the address. Without one, a load balancer picks any.
    pub node: Option<Endpoint<'a>>,
    pub port: FlowPort,
    /// The traffic policy for this kind of address is `Local`.
    pub is_local: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryKind {
    ClusterIp,
    /// Also a load balancer's.
    ExternalIp,
    NodePort,
    HostPort,
}

impl Entry<'_> {
    /// Whether pods on different nodes can take different ways through it.
    pub fn depends_on_the_node(&self) -> bool {
        self.kind != EntryKind::ClusterIp || self.is_local
    }
}

/// One way that a connection can take.
#[derive(Clone, Copy, Default)]
pub(crate) struct Route<'a> {
    /// The destination that the source's node sees, where another node translates it.
    pub first_destination: Option<(Endpoint<'a>, FlowPort)>,
    /// The source that the destination's node sees, where that is a node's address in place of its own.
    pub last_source: Option<Endpoint<'a>>,
}

/// A node by its name. `None` is one that the input does not name.
type Place<'a> = Option<&'a Name>;

/// There are several where the input leaves open which node a pod is on, or which one a load balancer picks.
/// There is none to a backend that the traffic policy leaves out.
pub(super) fn routes<'a>(
    inventory: &'a Inventory,
    [from, to]: [&Endpoint<'a>; 2],
    entry: Option<&Entry<'a>>,
) -> Vec<Route<'a>> {
    let (family, backend) = (from.family, to.home().flatten());
    let is_at = |node: Place<'_>| backend.zip(node).map(|(backend, node)| backend == node);
    let masqueraded = |node| to.flow_end.pod.map(|_| towards_pods(inventory, node, family));
    // A node's own packet has the address of the interface by which it leaves.
    let direct = || {
        let sender = from.node.filter(|node| is_at(Some(node)) != Some(true) && has_tunnel(inventory, node));
        Route { last_source: sender.and_then(|node| masqueraded(Some(node))), ..Route::default() }
    };
    let Some(entry) = entry else { return vec![direct()] };

    let mut routes = Vec::new();
    for Arrival { node, is_own, route } in arrivals(inventory, from, entry) {
        // kube-proxy applies the external policy only to what comes from elsewhere.
        let (masquerades, stays) = match entry.kind {
            EntryKind::HostPort => (false, true),
            EntryKind::ClusterIp => (!is_own, entry.is_local),
            EntryKind::ExternalIp | EntryKind::NodePort => (!entry.is_local, entry.is_local && !is_own),
        };
        if stays && is_at(node) == Some(false) {
            continue;
        }
        if is_own && from.flow_end.pod.is_none() {
            routes.push(direct());
            continue;
        }
        if !masquerades || stays || is_at(node) != Some(false) {
            routes.push(route);
        }
        if masquerades && !stays && is_at(node) != Some(true) {
            routes.push(Route { last_source: masqueraded(node), ..route });
        }
    }
    routes
}

/// A packet at the node that translates its destination.
struct Arrival<'a> {
    node: Place<'a>,
    /// That is the client's own node.
    is_own: bool,
    route: Route<'a>,
}

fn arrivals<'a>(inventory: &'a Inventory, from: &Endpoint<'a>, entry: &Entry<'a>) -> Vec<Arrival<'a>> {
    let at = |node, is_own| Arrival { node, is_own, route: Route::default() };
    let nodes = || inventory.cluster.nodes.keys();
    let any = |is_own| Vec::from_iter(or_unnamed(nodes()).into_iter().map(|node| at(node, is_own)));
    let is_on_one_node = matches!(entry.kind, EntryKind::NodePort | EntryKind::HostPort);
    match (from.home(), entry.node) {
        (None, None) => any(false),
        (None, Some(node)) => vec![at(node.node, false)],
        (Some(home), Some(node)) if is_on_one_node => {
            let others = or_unnamed(nodes().filter(|other| Some(*other) != node.node));
            let homes =
                if home.is_some() { vec![home] } else { iter::once(node.node).chain(others).collect() };
            // The pod network masquerades what leaves it.
            let from_afar = |home| Route {
                first_destination: Some((node, entry.port)),
                last_source: from.flow_end.pod.map(|_| towards_nodes(inventory, home, from.family)),
            };
            let arrival = |home| match home == node.node {
                true => at(home, true),
                false => Arrival { route: from_afar(home), ..at(node.node, false) },
            };
            homes.into_iter().map(arrival).collect()
        }
        (Some(None), _) if entry.kind == EntryKind::ExternalIp && !entry.is_local => any(true),
        (Some(home), _) => vec![at(home, true)],
    }
}

fn or_unnamed<'a>(nodes: impl Iterator<Item = &'a Name>) -> Vec<Place<'a>> {
    let nodes = Vec::from_iter(nodes.map(Some));
    if nodes.is_empty() { vec![None] } else { nodes }
}

pub(super) fn has_tunnel(inventory: &Inventory, node: &Name) -> bool {
    let written = inventory.details.objects.get(&ObjectRef::new("Node", &Id::new("", node)));
    written.is_some_and(|written| written.has_flannel_tunnel)
}

/// A node as another node sees it.
fn towards_nodes<'a>(inventory: &'a Inventory, node: Place<'a>, family: Family) -> Endpoint<'a> {
    let known = node.and_then(|name| inventory.cluster.nodes.get(name));
    host(node, family, known.into_iter().flat_map(|node| inventory.own_addresses(node)))
}

/// A node as another node's pods see it. flannel gives its tunnel the first address of the node's pod range.
fn towards_pods<'a>(inventory: &'a Inventory, node: Place<'a>, family: Family) -> Endpoint<'a> {
    match node.filter(|node| has_tunnel(inventory, node)).and_then(|name| inventory.cluster.nodes.get(name)) {
        Some(known) => host(node, family, known.pod_ranges.iter().map(|range| range.network())),
        None => towards_nodes(inventory, node, family),
    }
}

fn host(node: Place<'_>, family: Family, mut addresses: impl Iterator<Item = IpAddr>) -> Endpoint<'_> {
    let address = addresses.find(|address| Family::of(*address) == family);
    let at = address.map_or(Location::Within(family.everywhere()), Location::Address);
    Endpoint { flow_end: FlowEndpoint { pod: None, at, names: &[] }, family, member: None, node }
}
