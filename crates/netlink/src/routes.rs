//! The node's routes, as far as they show which interfaces lead to pods.
//!
//! As with links, only the few attributes that matter are read.

use std::{
    collections::{BTreeSet, HashSet},
    fmt, io, iter,
    net::IpAddr,
};

use ipnet::IpNet;
use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage, route::RouteMessage};
use netlink_sys::{AsyncSocket, AsyncSocketExt, Socket, TokioSocket, protocols::NETLINK_ROUTE};
use nft::AddressType;
use nix::libc::{
    AF_INET, AF_INET6, ENOBUFS, RT_TABLE_LOCAL, RT_TABLE_MAIN, RTA_DST, RTA_GATEWAY, RTA_MULTIPATH, RTA_OIF,
    RTN_BROADCAST, RTN_LOCAL, RTN_UNICAST, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE, RTNLGRP_LINK,
};

use crate::{
    Error, Links,
    nftables::element::address,
    socket::{attribute, word},
};

const DUMP_ATTEMPTS: usize = 3;
/// More than the socket can queue.
const MOST_EVENTS: usize = 4096;
const ROUTE_HEADER: usize = 12;
const NEXT_HOP_HEADER: usize = 8;
/// A gateway of the other family.
const RTA_VIA: u16 = 18;

pub(crate) struct Route {
    kind: u8,
    table: u8,
    /// `None` for a default route.
    destination: Option<IpNet>,
    gateway: Option<IpAddr>,
    interfaces: Vec<u32>,
    is_direct: bool,
}

impl Route {
    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        let (&[family, length, _, _, table, _, _, kind, ..], attributes) =
            payload.split_first_chunk::<ROUTE_HEADER>()?;
        let find = |kind| attribute(attributes, kind);
        let hops = iter::successors(find(RTA_MULTIPATH), |hop| {
            let length = usize::from(u16::from_ne_bytes(*hop.first_chunk()?));
            hop.get(length.max(NEXT_HOP_HEADER).next_multiple_of(4)..)
        });
        let interface = find(RTA_OIF).and_then(|index| word(index, 0));
        [AF_INET, AF_INET6].contains(&family.into()).then(|| Self {
            kind,
            table,
            destination: find(RTA_DST).and_then(|octets| IpNet::new(address(octets)?, length).ok()),
            gateway: find(RTA_GATEWAY).and_then(address),
            interfaces: interface.into_iter().chain(hops.filter_map(|hop| word(hop, 4))).collect(),
            is_direct: [RTA_GATEWAY, RTA_VIA, RTA_MULTIPATH].into_iter().all(|kind| find(kind).is_none()),
        })
    }
}

/// A snapshot of the routing tables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    /// The routes without a gateway, each with its interface.
    direct: Vec<(IpNet, u32)>,
    /// The node's own addresses.
    own: HashSet<IpNet>,
    /// The same, by interface.
    assigned: BTreeSet<(u32, IpAddr)>,
    /// The next hops of all routes.
    gateways: HashSet<IpAddr>,
    /// Such as 127.0.0.0/8.
    own_ranges: Vec<IpNet>,
    broadcast: HashSet<IpAddr>,
    /// The default routes of the main table: interface and gateway.
    defaults: Vec<(u32, Option<IpAddr>)>,
}

impl Routes {
    /// Reads them once.
    pub fn read() -> Result<Self, Error> {
        let mut events = Socket::new(NETLINK_ROUTE)?;
        subscribe(&mut events)?;
        read(&mut Links::open()?, &events)
    }

    /// The interfaces with a direct route to somewhere inside the ranges.
    pub fn interfaces_within(&self, ranges: &[IpNet]) -> BTreeSet<u32> {
        let inside = |(net, _): &&(IpNet, u32)| ranges.iter().any(|range| range.contains(net));
        self.pod_routes().filter(inside).map(|(_, interface)| *interface).collect()
    }

    pub fn is_own(&self, address: IpAddr) -> bool {
        self.own.contains(&address.into()) || self.own_ranges.iter().any(|range| range.contains(&address))
    }

    pub fn addresses_on(&self, interface: u32) -> impl Iterator<Item = IpAddr> {
        self.assigned.iter().filter(move |(index, _)| *index == interface).map(|(_, address)| *address)
    }

    /// Where an interface's direct routes lead, apart from link-local addresses.
    pub fn networks_on(&self, interface: u32) -> impl Iterator<Item = IpNet> {
        let is_link_local = |net: &IpNet| matches!(net.addr(), IpAddr::V6(v6) if v6.is_unicast_link_local());
        self.pod_routes()
            .filter(move |(net, index)| *index == interface && !is_link_local(net))
            .map(|(net, _)| *net)
    }

    pub fn is_gateway(&self, address: IpAddr) -> bool {
        self.gateways.contains(&address)
    }

    /// What `fib` says of an address.
    pub fn address_type(&self, address: IpAddr) -> Option<AddressType> {
        let broadcast = || self.broadcast.contains(&address).then_some(AddressType::Broadcast);
        self.is_own(address).then_some(AddressType::Local).or_else(broadcast)
    }

    /// The narrowest direct route to an address, with its interface.
    pub fn toward(&self, address: IpAddr) -> Option<(IpNet, u32)> {
        self.pod_routes()
            .filter(|(net, _)| net.contains(&address))
            .max_by_key(|(net, _)| net.prefix_len())
            .copied()
    }

    /// The interfaces that carry a default route, unless that leads to one of the pods.
    pub fn uplinks(&self, pods: &[IpAddr]) -> BTreeSet<u32> {
        let leaves =
            |(_, gateway): &&(u32, Option<IpAddr>)| gateway.is_none_or(|gateway| !pods.contains(&gateway));
        self.defaults.iter().filter(leaves).map(|(interface, _)| *interface).collect()
    }

    /// Fails inside a pod, where the table would decide nothing: there the uplink leads into the pod
    /// ranges, and none of the node's addresses is local.
    pub fn check_namespace(&self, ranges: &[IpNet], node: &[IpAddr]) -> Result<(), Error> {
        let elsewhere = !node.is_empty() && !node.iter().any(|address| self.is_own(*address));
        let among_pods = !self.interfaces_within(ranges).is_disjoint(&self.uplinks(&[]));
        if elsewhere && among_pods { Err(Error::InsidePod) } else { Ok(()) }
    }

    /// IPv6 makes a host route for an interface's own /128, such as flannel's on its VXLAN
    /// device. That leads to no pod.
    fn pod_routes(&self) -> impl Iterator<Item = &(IpNet, u32)> {
        self.direct
            .iter()
            .filter(|(net, _)| net.prefix_len() < net.max_prefix_len() || !self.is_own(net.addr()))
    }

    fn add(&mut self, Route { kind, table, destination, gateway, interfaces, is_direct }: Route) {
        self.gateways.extend(gateway);
        match (kind, destination) {
            (RTN_LOCAL, Some(net)) if net.prefix_len() == net.max_prefix_len() => {
                self.own.insert(net);
                self.assigned.extend(interfaces.iter().map(|index| (*index, net.addr())));
            }
            // Local ranges in other tables serve transparent proxies, and hold other hosts' addresses.
            (RTN_LOCAL, Some(net)) if table == RT_TABLE_LOCAL => self.own_ranges.push(net),
            (RTN_BROADCAST, Some(net)) => _ = self.broadcast.insert(net.addr()),
            (RTN_UNICAST, None) if table == RT_TABLE_MAIN => {
                self.defaults.extend(interfaces.iter().map(|index| (*index, gateway)))
            }
            (RTN_UNICAST, Some(net)) if is_direct => {
                self.direct.extend(interfaces.iter().map(|index| (net, *index)))
            }
            _ => {}
        }
    }
}

impl fmt::Display for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |index: u32| {
            nix::net::if_::if_indextoname(index)
                .map_or_else(|_| index.to_string(), |name| format!("{name:?} ({index})"))
        };
        for &(interface, gateway) in &self.defaults {
            let via = gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
            writeln!(f, "default{via} dev {}", name(interface))?;
        }
        self.direct.iter().try_for_each(|&(net, interface)| writeln!(f, "{net} dev {}", name(interface)))
    }
}

/// Follows the routes. It needs a running Tokio runtime.
pub struct RouteWatch {
    requests: Links,
    events: TokioSocket,
}

impl RouteWatch {
    pub fn open() -> Result<Self, Error> {
        let mut events = TokioSocket::new(NETLINK_ROUTE)?;
        subscribe(events.socket_mut())?;
        Ok(Self { requests: Links::open()?, events })
    }

    pub fn read(&mut self) -> Result<Routes, Error> {
        read(&mut self.requests, self.events.socket_ref())
    }

    /// Waits until a link or a route has changed since the last read.
    pub async fn changed(&mut self) -> Result<(), Error> {
        // Routes that never stop changing must not keep the runtime from its other tasks.
        tokio::task::yield_now().await;
        Ok(event(self.events.recv(&mut &mut [0][..]).await)?)
    }
}

fn subscribe(events: &mut Socket) -> io::Result<()> {
    events.bind_auto()?;
    events.set_non_blocking(true)?;
    // A link that goes down takes its IPv4 routes along without a route event.
    [RTNLGRP_LINK, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE]
        .into_iter()
        .try_for_each(|group| events.add_membership(group))
}

/// No event is decoded, so none can be misread. The loss of some counts as one.
fn event<T>(received: io::Result<T>) -> io::Result<()> {
    match received {
        Err(error) if error.raw_os_error() != Some(ENOBUFS) => Err(error),
        _ => Ok(()),
    }
}

/// Reads the routes, again if they change meanwhile: such a dump can skip an entry.
fn read(requests: &mut Links, events: &Socket) -> Result<Routes, Error> {
    let mut routes = Routes::default();
    for attempt in 0..DUMP_ATTEMPTS {
        let changes = (0..MOST_EVENTS).map_while(|_| event(events.recv(&mut &mut [0][..], 0)).ok()).count();
        if changes == 0 && attempt > 0 {
            break;
        }
        routes = Routes::default();
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let mut request = RouteMessage::default();
            request.header.address_family = family;
            let dump = requests.ask(&RouteNetlinkMessage::GetRoute(request), NLM_F_DUMP, Route::parse)?;
            dump.into_iter().for_each(|route| routes.add(route));
        }
    }
    Ok(routes)
}
