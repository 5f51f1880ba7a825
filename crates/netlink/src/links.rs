//! The node's links, and what is at the other end of a veth.
//!
//! Only the few attributes that matter are read, so that nothing odd on another program's link can get in the way.

use std::{collections::BTreeMap, net::IpAddr};

use netlink_packet_core::{DecodeError, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage};
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    address::{AddressAttribute, AddressMessage},
    link::{LinkAttribute, LinkExtentMask, LinkMessage},
    neighbour::{NeighbourAttribute, NeighbourMessage},
};
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};
use nft::Mac;
use nix::errno::Errno;
use nix::libc::{
    IFA_ADDRESS, IFA_LOCAL, IFF_UP, IFLA_ADDRESS, IFLA_IFALIAS, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND,
    IFLA_LINK, IFLA_LINK_NETNSID, IFLA_LINKINFO, IFLA_MASTER,
};

use crate::{
    Error,
    nftables::element::address,
    socket::{Netfilter, attribute, number, text, word},
};

const DUMP_ATTEMPTS: usize = 20;
/// A link's alternative names alone can take 64 KiB.
const LARGEST_MESSAGE: usize = 256 * 1024;
const LINK_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
// In the data of a VXLAN or Geneve link.
const VNI: u16 = 1;
const VXLAN_PORT: u16 = 15;
const VXLAN_EXTERNAL: u16 = 25;
const GENEVE_PORT: u16 = 5;
const GENEVE_EXTERNAL: u16 = 6;
// In the data of a bridge.
const CALLS_NETFILTER: [u16; 2] = [36, 37];
const BOOLEAN_OPTIONS: u16 = 46;
const NO_LINK_LOCAL_LEARNING: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub name: String,
    pub alias: Option<String>,
    pub kind: LinkKind,
    /// The bridge, or the like, of which it is a port.
    pub master: Option<u32>,
    /// It is a bridge with the flags that [`crate::Bridges`] sets.
    pub(crate) is_filtered: bool,
    mac: Option<Mac>,
    /// The id of the namespace that holds its other end, and the index there.
    peer: Option<(i32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    Veth,
    Bridge,
    Tap,
    /// One that is up.
    Tunnel(Tunnel),
    Other,
}

/// The packets that a link unwraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tunnel {
    /// VXLAN or Geneve. Without an identifier it takes any.
    Udp {
        port: u16,
        vni: Option<u32>,
    },
    Ipip,
}

/// The other end of a veth. A pod that has NET_ADMIN chooses all of this.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    pub mac: Option<Mac>,
    pub addresses: Vec<IpAddr>,
}

pub struct Links {
    socket: Netfilter,
}

impl Links {
    pub fn open() -> Result<Self, Error> {
        let socket = Socket::new(NETLINK_ROUTE)?;
        // Without it a dump of addresses ignores the namespace that it is asked about.
        socket.set_netlink_get_strict_chk(true)?;
        Ok(Self { socket: Netfilter::on(socket)?.receiving(LARGEST_MESSAGE) })
    }

    /// Every link, by its index.
    pub fn list(&mut self) -> Result<BTreeMap<u32, Link>, Error> {
        let mut request = LinkMessage::default();
        request.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
        self.ask(&RouteNetlinkMessage::GetLink(request), NLM_F_DUMP, link).map(BTreeMap::from_iter)
    }

    /// One link, if it is still there.
    pub(crate) fn get(&mut self, index: u32) -> Result<Option<Link>, Error> {
        let mut request = LinkMessage::default();
        request.header.index = index;
        match self.ask(&RouteNetlinkMessage::GetLink(request), NLM_F_ACK, link) {
            Err(error) if error.is_refusal(Errno::ENODEV) => Ok(None),
            answers => Ok(Some(answers?.pop().ok_or(DecodeError::from("a link has no name"))?.1)),
        }
    }

    /// It is empty if the other end is in this namespace, or has gone.
    pub fn peer(&mut self, veth: &Link) -> Peer {
        let Some((namespace, index)) = veth.peer else { return Peer::default() };
        let (mut of_link, mut of_addresses) = (LinkMessage::default(), AddressMessage::default());
        of_link.header.index = index;
        of_link.attributes.push(LinkAttribute::IfNetnsId(namespace));
        of_addresses.attributes.push(AddressAttribute::TargetNetNsId(namespace));
        let links = self.ask(&RouteNetlinkMessage::GetLink(of_link), NLM_F_ACK, link).unwrap_or_default();
        let addresses = self.ask(&RouteNetlinkMessage::GetAddress(of_addresses), NLM_F_DUMP, address_of);
        let own = addresses.into_iter().flatten().filter(|(link, _)| *link == index);
        Peer {
            mac: links.first().and_then(|(_, link)| link.mac),
            addresses: own.map(|(_, each)| each).collect(),
        }
    }

    /// Drops what the node knows of a neighbour, with the packets that wait for its MAC address.
    pub fn forget_neighbour(&mut self, interface: u32, address: IpAddr) -> Result<(), Error> {
        let mut request = NeighbourMessage::default();
        request.header.ifindex = interface;
        request.header.family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        request.attributes.push(NeighbourAttribute::Destination(address.into()));
        match self.ask(&RouteNetlinkMessage::DelNeighbour(request), NLM_F_ACK, |_| None::<()>) {
            Err(error) if !error.is_missing_object() && !error.is_refusal(Errno::ENODEV) => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn ask<T>(
        &mut self,
        request: &RouteNetlinkMessage,
        flags: u16,
        parse: fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let mut message = NetlinkMessage::new(NetlinkHeader::default(), request.clone().into());
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        for _ in 0..DUMP_ATTEMPTS {
            let mut answers = Vec::new();
            self.socket.send(&bytes)?;
            match self
                .socket
                .receive(|payload| answers.extend(parse(payload)))?
                .check("answer about links and routes")
            {
                Err(Error::DumpInterrupted) => {}
                outcome => return outcome.map(|()| answers),
            }
        }
        Err(Error::DumpInterrupted)
    }
}

pub(crate) fn link(payload: &[u8]) -> Option<(u32, Link)> {
    let (index, flags, attributes) = (word(payload, 4)?, word(payload, 8)?, payload.get(LINK_HEADER..)?);
    let info = attribute(attributes, IFLA_LINKINFO).unwrap_or_default();
    let data = attribute(info, IFLA_INFO_DATA).unwrap_or_default();
    let udp = |port, is_external: bool| {
        let vni = number(data, VNI).map(u32::from_ne_bytes).filter(|_| !is_external);
        Some(LinkKind::Tunnel(Tunnel::Udp { port: u16::from_be_bytes(number(data, port)?), vni }))
    };
    let kind = match &*text(attribute(info, IFLA_INFO_KIND).unwrap_or_default()) {
        "veth" => LinkKind::Veth,
        "bridge" => LinkKind::Bridge,
        "tun" => LinkKind::Tap,
        _ if flags & IFF_UP.cast_unsigned() == 0 => LinkKind::Other,
        "vxlan" => udp(VXLAN_PORT, number(data, VXLAN_EXTERNAL) == Some([1]))?,
        "geneve" => udp(GENEVE_PORT, attribute(data, GENEVE_EXTERNAL).is_some())?,
        "ipip" => LinkKind::Tunnel(Tunnel::Ipip),
        _ => LinkKind::Other,
    };
    let index_in = |kind| number(attributes, kind).map(u32::from_ne_bytes);
    let link = Link {
        alias: attribute(attributes, IFLA_IFALIAS).map(text),
        name: text(attribute(attributes, IFLA_IFNAME)?),
        kind,
        master: index_in(IFLA_MASTER),
        is_filtered: kind == LinkKind::Bridge
            && CALLS_NETFILTER.iter().all(|flag| number(data, *flag) == Some([1]))
            && attribute(data, BOOLEAN_OPTIONS)
                .and_then(|options| word(options, 0))
                .is_none_or(|options| options & NO_LINK_LOCAL_LEARNING != 0),
        mac: number(attributes, IFLA_ADDRESS),
        peer: index_in(IFLA_LINK_NETNSID).map(u32::cast_signed).zip(index_in(IFLA_LINK).or(Some(index))),
    };
    Some((index, link))
}

/// With the index of its link.
pub(crate) fn address_of(payload: &[u8]) -> Option<(u32, IpAddr)> {
    let attributes = payload.get(ADDRESS_HEADER..)?;
    let octets = attribute(attributes, IFA_LOCAL).or(attribute(attributes, IFA_ADDRESS))?;
    Some((word(payload, 4)?, address(octets)?))
}
