//! Ethernet frames that only a pod with NET_RAW can send.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
    time::Duration,
};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, EtherType, Icmpv6Type, IpHeaders, PacketBuilder, PacketBuilderStep,
};
use netns::{Host, POD_LINK};
use nft::Mac;
use nix::{
    ifaddrs::getifaddrs,
    sys::socket::{AddressFamily, LinkAddr, MsgFlags, SockFlag, SockType, sendto, socket},
};

use crate::traffic::bind;

pub const BROADCAST: Mac = [0xff; 6];
pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
/// A frame that is let through has arrived long before this.
const GRACE: Duration = Duration::from_millis(40);

fn link_address(link: &str) -> LinkAddr {
    let own = getifaddrs().unwrap().filter(|each| each.interface_name == link);
    own.filter_map(|each| each.address?.as_link_addr().copied()).next().expect("no such link")
}

pub fn mac(host: &Host, link: &str) -> Mac {
    host.netns.enter(|| Ok(link_address(link).addr().unwrap())).unwrap()
}

/// A frame as it is put together, from its payload outwards.
#[derive(Clone)]
pub struct Frame {
    pub source: Option<Mac>,
    pub destination: Mac,
    /// The EtherTypes of the VLAN tags, each with the identifier 0.
    pub tags: Vec<u16>,
    kind: EtherType,
    payload: Vec<u8>,
}

impl Frame {
    fn new(destination: Mac, kind: EtherType, payload: Vec<u8>) -> Self {
        Self { source: None, destination, tags: Vec::new(), kind, payload }
    }

    pub fn udp(destination: Mac, from: IpAddr, to: SocketAddr, payload: &[u8]) -> Self {
        let mut packet = Vec::new();
        ip(from, to.ip()).udp(4000, to.port()).write(&mut packet, payload).unwrap();
        Self::new(destination, if from.is_ipv4() { EtherType::IPV4 } else { EtherType::IPV6 }, packet)
    }

    /// Tells everyone that an address is at this MAC address, in a way that overrides what they knew.
    pub fn announcement(from: IpAddr, address: IpAddr, at: Mac) -> Self {
        match address {
            IpAddr::V4(v4) => Self::arp(v4, at),
            IpAddr::V6(v6) => {
                const OVERRIDE: u8 = 0x20;
                Self::discovery(from, 136, [OVERRIDE, 0, 0, 0], &[&v6.octets()[..], &[2, 1], &at].concat())
            }
        }
    }

    fn arp(address: Ipv4Addr, at: Mac) -> Self {
        let packet = ArpEthIpv4Packet {
            operation: ArpOperation::REQUEST,
            sender_mac: at,
            sender_ipv4: address.octets(),
            target_mac: [0; 6],
            target_ipv4: address.octets(),
        };
        Self::new(BROADCAST, EtherType::ARP, packet.to_bytes().into())
    }

    /// A message of neighbour discovery, to all nodes.
    pub fn discovery(from: IpAddr, kind: u8, header: [u8; 4], body: &[u8]) -> Self {
        let (mut packet, message) =
            (Vec::new(), Icmpv6Type::Unknown { type_u8: kind, code_u8: 0, bytes5to8: header });
        ip(from, ALL_NODES.into()).icmpv6(message).write(&mut packet, body).unwrap();
        Self::new([0x33, 0x33, 0, 0, 0, 1], EtherType::IPV6, packet)
    }

    /// An IPv6 packet as two fragments, of which the first holds eight bytes.
    pub fn fragments(&self) -> [Self; 2] {
        const FRAGMENT: u8 = 44;
        let (header, payload) = self.payload.split_at(40);
        [(&payload[..8], 1), (&payload[8..], 8)].map(|(part, offset_and_more)| {
            let mut packet = [header, &[header[6], 0, 0, offset_and_more, 0, 0, 0, 1], part].concat();
            packet.splice(4..7, [0, part.len() as u8 + 8, FRAGMENT]);
            Self { payload: packet, ..self.clone() }
        })
    }

    pub fn bytes(&self, own: Mac) -> Vec<u8> {
        let tags =
            self.tags.iter().flat_map(|kind| [*kind, 0]).chain([self.kind.0]).flat_map(u16::to_be_bytes);
        [&self.destination[..], &self.source.unwrap_or(own), &Vec::from_iter(tags), &self.payload].concat()
    }

    pub fn send(&self, pod: &Host) {
        let send = || {
            let (link, flags) = (link_address(POD_LINK), SockFlag::SOCK_CLOEXEC);
            let socket = socket(AddressFamily::Packet, SockType::Raw, flags, None)?;
            Ok(sendto(socket.as_raw_fd(), &self.bytes(link.addr().unwrap()), &link, MsgFlags::empty())?)
        };
        pod.netns.enter(send).unwrap();
    }
}

fn ip(from: IpAddr, to: IpAddr) -> PacketBuilderStep<IpHeaders> {
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 255),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 255),
        _ => panic!("{from} and {to} are of two families"),
    }
}

/// Whether a datagram reaches a host's address and port while `send` runs.
pub fn arrives(host: &Host, at: SocketAddr, send: impl FnOnce()) -> bool {
    let socket = bind(host, at.ip(), at.port());
    socket.set_nonblocking(false).and(socket.set_read_timeout(Some(GRACE))).unwrap();
    send();
    socket.recv(&mut [0]).is_ok()
}
