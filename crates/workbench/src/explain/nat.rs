//! The addresses that each end's node sees, where kube-proxy or the pod network changes them on the way.
//!
//! Policy is evaluated after a node has translated the destination, and before it masquerades the source.

use std::{iter, net::IpAddr};

use policy::{FlowEndpoint, Id, Location, Name};

use crate::{
    addressing::Family,
    endpoints::{Endpoint, Entry},
    inventory::{Inventory, ObjectRef},
    ports::FlowPort,
};

/// One way that a connection can take.
#[derive(Clone, Copy, Default)]
pub(super) struct Route<'a> {
    /// The destination that the source's node sees, where another node translates it.
    pub first_destination: Option<(Endpoint<'a>, FlowPort)>,
    /// The source that the destination's node sees, where that is a node's address in place of its own.
    pub last_source: Option<Endpoint<'a>>,
}

/// A node by its name. `None` is one that the input does not name.
type Place<'a> = Option<&'a Name>;

/// There are several where the input leaves open which node a pod is on, or which one a load balancer picks.
pub(super) fn routes<'a>(
    inventory: &'a Inventory,
    [from, to]: [&Endpoint<'a>; 2],
    entry: Option<&Entry<'a>>,
) -> Vec<Route<'a>> {
    let (family, backend) = (from.family, to.flow_end.pod.map(|pod| named(&pod.node)));
    let direct = || {
        let sender = from.node.filter(|node| backend.is_some_and(|backend| backend != Some(node)));
        let last_source = sender.filter(|node| has_tunnel(inventory, node));
        Route {
            last_source: last_source.map(|node| towards_pods(inventory, Some(node), family)),
            ..Route::default()
        }
    };
    let Some(entry) = entry else { return vec![direct()] };
    // `None` for a client outside the cluster.
    let home = from.member.map(|member| named(&member.instance.pod.node)).or(from.node.map(Some));
    let all = || or_unnamed(inventory.cluster.nodes.keys());

    // The node that translates the destination, and what a node that it comes from makes of the packet.
    let mut arrivals = Vec::<(Place<'a>, Route<'a>)>::new();
    match (home, entry.node) {
        (None, None) => arrivals.extend(all().into_iter().map(|node| (node, Route::default()))),
        (None, Some(node)) => arrivals.push((node.node, Route::default())),
        (Some(home), Some(node)) if !entry.is_on_every_node => {
            let homes = match home {
                Some(home) => vec![Some(home)],
                None => iter::once(node.node)
                    .chain(or_unnamed(
                        inventory.cluster.nodes.keys().filter(|other| Some(*other) != node.node),
                    ))
                    .collect(),
            };
            arrivals.extend(homes.into_iter().map(|home| {
                let far = Route {
                    first_destination: Some((node, entry.port)),
                    last_source: from.flow_end.pod.map(|_| towards_nodes(inventory, home, family)),
                };
                (node.node, if home == node.node { Route::default() } else { far })
            }));
        }
        (Some(_), _) if !entry.masquerades => return vec![direct()],
        (Some(None), _) => arrivals.extend(all().into_iter().map(|node| (node, Route::default()))),
        (Some(home), _) => arrivals.push((home, Route::default())),
    }

    let mut routes = Vec::new();
    for (node, route) in arrivals {
        let is_there = backend.flatten().zip(node).map(|(backend, node)| backend == node);
        let masquerades = entry.masquerades && backend.is_some();
        if !masquerades || is_there != Some(false) {
            routes.push(route);
        }
        if masquerades && is_there != Some(true) {
            routes.push(Route { last_source: Some(towards_pods(inventory, node, family)), ..route });
        }
    }
    routes
}

fn named(node: &Name) -> Place<'_> {
    Some(node).filter(|node| !node.is_empty())
}

fn or_unnamed<'a>(nodes: impl Iterator<Item = &'a Name>) -> Vec<Place<'a>> {
    let nodes = Vec::from_iter(nodes.map(Some));
    if nodes.is_empty() { vec![None] } else { nodes }
}

fn has_tunnel(inventory: &Inventory, node: &Name) -> bool {
    let written = inventory.details.objects.get(&ObjectRef::new("Node", &Id::new("", node)));
    written.is_some_and(|written| written.has_flannel_tunnel)
}

/// A node as another node sees it.
fn towards_nodes<'a>(inventory: &'a Inventory, node: Place<'a>, family: Family) -> Endpoint<'a> {
    let known = node.and_then(|name| inventory.cluster.nodes.get(name));
    host(node, family, known.into_iter().flat_map(|node| node.addresses.iter().copied()))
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
