//! The node's routes, as far as they show which interfaces lead to pods.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    net::IpAddr,
    panic::resume_unwind,
    thread,
};

use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use ipnet::IpNet;
use nft::AddressType;
use rtnetlink::{
    Handle, MulticastGroup,
    packet_route::{
        AddressFamily,
        route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType},
    },
};

use crate::Error;

const DUMP_ATTEMPTS: usize = 3;
/// Local ranges in other tables serve transparent proxies, and hold other hosts' addresses.
const LOCAL_TABLE: u8 = 255;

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
    /// Reads them once. It has a thread and a runtime of its own, so any caller may block on it.
    pub fn read() -> Result<Self, Error> {
        let read = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
            runtime.block_on(async { RouteWatch::open()?.read().await })
        };
        thread::scope(|scope| scope.spawn(read).join()).unwrap_or_else(|panic| resume_unwind(panic))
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

    fn add(&mut self, route: &RouteMessage) {
        let ip = |address: &RouteAddress| match address {
            RouteAddress::Inet(v4) => Some(IpAddr::V4(*v4)),
            RouteAddress::Inet6(v6) => Some(IpAddr::V6(*v6)),
            _ => None,
        };
        let (mut destination, mut gateway, mut interfaces, mut direct) = (None, None, Vec::new(), true);
        for attribute in &route.attributes {
            match attribute {
                RouteAttribute::Destination(address) => destination = ip(address),
                RouteAttribute::Oif(interface) => interfaces.push(*interface),
                RouteAttribute::Gateway(address) => (gateway, direct) = (ip(address), false),
                RouteAttribute::Via(_) => direct = false,
                RouteAttribute::MultiPath(hops) => {
                    direct = false;
                    interfaces.extend(hops.iter().map(|hop| hop.interface_index));
                }
                _ => {}
            }
        }
        let net =
            destination.and_then(|address| IpNet::new(address, route.header.destination_prefix_length).ok());
        self.gateways.extend(gateway);
        match (route.header.kind, net) {
            (RouteType::Local, Some(net)) if net.prefix_len() == net.max_prefix_len() => {
                self.own.insert(net);
                self.assigned.extend(interfaces.iter().map(|index| (*index, net.addr())));
            }
            (RouteType::Local, Some(net)) if route.header.table == LOCAL_TABLE => self.own_ranges.push(net),
            (RouteType::Broadcast, Some(net)) => _ = self.broadcast.insert(net.addr()),
            (RouteType::Unicast, None) if route.header.table == RouteHeader::RT_TABLE_MAIN => {
                self.defaults.extend(interfaces.iter().map(|index| (*index, gateway)))
            }
            (RouteType::Unicast, Some(net)) if direct => {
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
    handle: Handle,
    events: BoxStream<'static, ()>,
}

impl RouteWatch {
    pub fn open() -> Result<Self, Error> {
        // A link that goes down takes its IPv4 routes along without a route event.
        let groups = [MulticastGroup::Link, MulticastGroup::Ipv4Route, MulticastGroup::Ipv6Route];
        let (listener, _, events) = rtnetlink::new_multicast_connection(&groups)?;
        tokio::spawn(listener);
        Ok(Self { handle: connect()?, events: events.map(drop).boxed() })
    }

    /// Reads the routes, again if they change meanwhile: such a dump can skip an entry.
    pub async fn read(&mut self) -> Result<Routes, Error> {
        let mut routes = Routes::default();
        for attempt in 0..DUMP_ATTEMPTS {
            if !self.take_events() && attempt > 0 {
                break;
            }
            routes = Routes::default();
            for family in [AddressFamily::Inet, AddressFamily::Inet6] {
                let mut request = RouteMessage::default();
                request.header.address_family = family;
                let mut dump = self.handle.route().get(request).execute();
                while let Some(route) = dump.try_next().await? {
                    routes.add(&route);
                }
            }
        }
        Ok(routes)
    }

    /// Waits until a link or a route has changed since the last read.
    pub async fn changed(&mut self) -> Result<(), Error> {
        self.events.next().await.ok_or_else(|| std::io::Error::other("the route events have ended").into())
    }

    fn take_events(&mut self) -> bool {
        std::iter::from_fn(|| self.events.next().now_or_never().flatten()).count() > 0
    }
}

/// A request socket, served by a task of the current runtime.
pub(crate) fn connect() -> Result<Handle, Error> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    Ok(handle)
}
