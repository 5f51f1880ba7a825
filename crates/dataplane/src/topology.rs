//! Puts the node's links, its routes and its pods' veths together for the compiler.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use compiler::{Overlay, PodBridges, Topology, Veth, inspect};
use engine::Engine;
use ipnet::IpNet;
use netlink::{Error, Link, LinkKind, Links, Routes, Tunnel};
use nft::{Match, Table, Transport, protocol};

use crate::{
    PodInterfaces,
    bindings::{Bindings, Location, Search},
};

pub struct TopologyReader {
    socket: Links,
    links: BTreeMap<u32, Link>,
    /// Any change to a link brings new routes, so the links are as current as these.
    routes: Option<Arc<Routes>>,
    bindings: Bindings,
    /// The addresses that are still to be looked for, since the links could not be read.
    new: BTreeSet<std::net::IpAddr>,
    from_files: bool,
    /// These outlast their reason. The bridge of a node that has just booted is not there yet, and an uplink that
    /// has lost its routes needs router advertisements to get them back.
    bridge_names: Vec<String>,
    host_interfaces: BTreeSet<u32>,
}

impl TopologyReader {
    pub fn open(from_files: bool) -> Result<Self, Error> {
        let (links, routes, bindings, new, bridge_names, host_interfaces) = Default::default();
        Ok(Self {
            socket: Links::open()?,
            links,
            routes,
            bindings,
            new,
            from_files,
            bridge_names,
            host_interfaces,
        })
    }

    /// Takes what an earlier agent or the boot unit knew.
    pub fn adopt(&mut self, table: &Table) {
        (self.bridge_names, self.host_interfaces) = inspect::known_links(table);
    }

    /// Whether it is to be read again in a while, though nothing is seen to change.
    pub fn is_incomplete(&self) -> bool {
        self.bindings.is_incomplete
    }

    /// It asks the kernel only if a link or a claim is new, or with `retry`.
    pub fn read(
        &mut self,
        interfaces: &PodInterfaces,
        engine: &Engine,
        retry: bool,
    ) -> Result<Topology, Error> {
        self.new.extend(self.bindings.claim(engine));
        let is_current = self.routes.as_ref().is_some_and(|routes| Arc::ptr_eq(routes, &interfaces.routes));
        if retry || !is_current || !self.new.is_empty() {
            self.links = self.socket.list()?;
            self.routes = Some(interfaces.routes.clone());
            let wanted =
                &std::mem::take(&mut self.new) | &self.bindings.unsettled(&self.links, self.from_files);
            let mut search =
                Search { socket: &mut self.socket, links: &self.links, interfaces, peers: BTreeMap::new() };
            self.bindings.locate(wanted, &mut search);
            self.bindings.is_incomplete = !self.bindings.unsettled(&self.links, self.from_files).is_empty();
        }
        let topology = self.assemble(interfaces, engine.pod_ranges());
        (self.bridge_names, self.host_interfaces) =
            (topology.bridge_names.clone(), topology.host_interfaces.clone());
        Ok(topology)
    }

    fn assemble(&self, interfaces: &PodInterfaces, ranges: &[IpNet]) -> Topology {
        let (links, routes) = (&self.links, &interfaces.routes);
        let bridges = &interfaces.found & &of_kind(links, LinkKind::Bridge).map(|(index, _)| index).collect();
        let mut topology = Topology { pod_interfaces: interfaces.get(), ..Topology::default() };
        for (address, location) in self.bindings.iter() {
            let veth = match location {
                Location::Unknown => continue,
                Location::Missing => None,
                Location::Veth(index, mac) => links.get(&index).map(|link| Veth {
                    index,
                    bridge: link.master,
                    mac,
                    is_router: routes.is_gateway(address),
                }),
            };
            // A port of any other device belongs to a second network, or to a switch that has no hooks.
            if veth.and_then(|veth| veth.bridge).is_none_or(|master| bridges.contains(&master)) {
                topology.bindings.insert(address, veth);
            }
        }
        let bound = BTreeSet::from_iter(topology.bindings.values().flatten().map(|veth| veth.index));
        let others = of_kind(links, LinkKind::Veth).filter(|(index, _)| !bound.contains(index));

        // A pod's new veth has no route yet.
        let uplinks = routes.uplinks(&[]);
        let leads_elsewhere = |index: u32| {
            self.host_interfaces.contains(&index)
                || uplinks.contains(&index)
                || routes.networks_on(index).any(|net| !ranges.iter().any(|range| range.contains(&net)))
        };
        topology.host_interfaces = (others.clone().map(|(index, _)| index))
            .filter(|index| !topology.pod_interfaces.contains(index) && leads_elsewhere(*index))
            .collect();
        let leads_away = |bridge: u32| {
            links.values().any(|link| {
                link.master == Some(bridge) && !matches!(link.kind, LinkKind::Veth | LinkKind::Tap)
            })
        };
        let local = bridges.intersection(&topology.pod_interfaces).filter(|index| !leads_away(**index));
        topology.bridge_names = local.map(|index| links[index].name.clone()).collect();
        // The routes may be older than the links.
        if !interfaces.found.iter().any(|index| links.contains_key(index)) {
            topology.bridge_names.clone_from(&self.bridge_names);
        }
        let is_for_pods = |index: u32| {
            bridges.contains(&index)
                || links.get(&index).is_some_and(|link| topology.bridge_names.contains(&link.name))
        };
        let host_ports = ports(others, |bridge| !is_for_pods(bridge));
        topology.bridges = (!bridges.is_empty() || !topology.bridge_names.is_empty()).then(|| PodBridges {
            host_ports,
            node_addresses: bridges.iter().flat_map(|index| routes.addresses_on(*index)).collect(),
            networks: BTreeSet::from_iter(bridges.iter().flat_map(|index| routes.networks_on(*index)))
                .into_iter()
                .collect(),
            indexes: bridges,
        });
        topology.overlays = links.values().filter_map(overlay).collect();
        topology.unspellable = unspellable(links);
        topology
    }
}

/// Names that are not text may come out alike.
fn unspellable(links: &BTreeMap<u32, Link>) -> BTreeMap<String, BTreeSet<u32>> {
    let mut indexes = BTreeMap::<_, BTreeSet<_>>::new();
    for (index, link) in links.iter().filter(|(_, link)| !Topology::can_spell(&link.name)) {
        indexes.entry(link.name.clone()).or_default().insert(*index);
    }
    indexes
}

/// The topology before any agent has run. Every veth that is there and leads to no pod range is the host's.
pub(crate) fn at_boot(ranges: &[IpNet], bridge_names: &[String]) -> Result<Topology, Error> {
    let (links, to_pods) = (Links::open()?.list()?, Routes::read()?.interfaces_within(ranges));
    let veths = of_kind(&links, LinkKind::Veth).filter(|(index, _)| !to_pods.contains(index));
    let is_for_pods = |index: u32| {
        to_pods.contains(&index) || links.get(&index).is_some_and(|link| bridge_names.contains(&link.name))
    };
    let has_bridge =
        !bridge_names.is_empty() || of_kind(&links, LinkKind::Bridge).any(|(index, _)| is_for_pods(index));
    Ok(Topology {
        bridge_names: bridge_names.into(),
        unspellable: unspellable(&links),
        host_interfaces: veths
            .clone()
            .filter(|(_, link)| link.master.is_none())
            .map(|(index, _)| index)
            .collect(),
        bridges: has_bridge.then(|| PodBridges {
            host_ports: ports(veths, |bridge| !is_for_pods(bridge)),
            ..PodBridges::default()
        }),
        ..Topology::default()
    })
}

fn of_kind(links: &BTreeMap<u32, Link>, kind: LinkKind) -> impl Iterator<Item = (u32, &Link)> + Clone {
    links.iter().filter(move |(_, link)| link.kind == kind).map(|(index, link)| (*index, link))
}

fn ports<'a>(links: impl Iterator<Item = (u32, &'a Link)>, of: impl Fn(u32) -> bool) -> BTreeSet<u32> {
    links.filter(|(_, link)| link.master.is_some_and(&of)).map(|(index, _)| index).collect()
}

fn overlay(link: &Link) -> Option<Overlay> {
    let LinkKind::Tunnel(tunnel) = link.kind else { return None };
    let packets = match tunnel {
        Tunnel::Udp { port, vni } => {
            [Match::Port(Transport::Udp, port..=port)].into_iter().chain(vni.map(Match::Vni)).collect()
        }
        Tunnel::Ipip => vec![Match::Protocol(protocol::IPIP)],
    };
    Some(Overlay { name: link.name.clone(), packets })
}

/// What an agent that started now would find, with this inet table and no CNI results.
pub fn read_topology(engine: &Engine, found: &Table) -> Result<Topology, Error> {
    let mut interfaces = PodInterfaces::default();
    interfaces.set_routes(Routes::read()?.into());
    interfaces.refresh(engine);
    let mut reader = TopologyReader::open(false)?;
    reader.adopt(found);
    reader.read(&interfaces, engine, false)
}
