//! A conntrack entry, as a dump shows it and as a request names it.

use std::net::IpAddr;

use netlink_packet_core::{DefaultNla, Emitable, NLA_F_NESTED, NlasIterator};
use netlink_packet_netfilter::{
    NetfilterMessage,
    NetfilterProtoFamily::{IPv4, IPv6},
    conntrack::{ConntrackAttribute, ConntrackMessage},
};
use nft::{Family, Side};

use crate::{
    nftables::element::address,
    socket::{attribute, message, number},
};

pub(super) const TUPLE_ORIGINAL: u16 = 1;
pub(super) const TUPLE_REPLY: u16 = 2;
pub(super) const STATUS: u16 = 3;
const PROTOCOL_INFO: u16 = 4;
pub(super) const MARK: u16 = 8;
pub(super) const ID: u16 = 12;
const ZONE: u16 = 18;
pub(super) const MARK_MASK: u16 = 21;
pub(super) const LABELS: u16 = 22;
const STATUS_EXPECTED: u32 = 1;
const STATUS_SEEN_REPLY: u32 = 1 << 1;
const STATUS_OFFLOADED: u32 = 1 << 14;

// Inside the protocol's information: TCP's, its state, and the states TIME_WAIT and CLOSE.
const TCP_INFO: u16 = 1;
const TCP_STATE: u16 = 1;
const TCP_ENDED: [u8; 2] = [7, 8];

// Inside a tuple.
pub(super) const ADDRESSES: u16 = 1;
pub(super) const PROTOCOL: u16 = 2;
pub(super) const PROTOCOL_NUMBER: u16 = 1;
pub(super) const SOURCE_PORT: u16 = 2;
const ICMP_TYPE: u16 = 5;
const ICMPV6_TYPE: u16 = 8;

/// The source or the destination of a [`Flow`].
pub type End = (Side, IpAddr);

/// A connection, as its first packet was after DNAT and before SNAT.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    /// The destination port, or for ICMP the type.
    pub port: u16,
    /// DNAT has changed its destination.
    pub translated: bool,
    /// A helper expected it, as with FTP's data, so its first packet counted as related.
    pub expected: bool,
    /// Until then every packet of it is evaluated.
    pub is_answered: bool,
    /// TCP has closed it, and the entry only lingers.
    pub has_ended: bool,
    pub mark: u32,
    /// The kernel's own words for the entry.
    pub(super) tuple: Vec<u8>,
    zone: Option<[u8; 2]>,
    pub(super) id: Option<[u8; 4]>,
    pub(super) offload: Option<Box<Entry>>,
}

/// What a new entry needs, beyond the original tuple and the zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub reply: Vec<u8>,
    pub status: u32,
    pub labels: Option<Vec<u8>>,
}

impl Flow {
    pub fn ends(&self) -> [End; 2] {
        [(Side::Source, self.source), (Side::Destination, self.destination)]
    }

    pub fn source_port(&self) -> Option<u16> {
        number(attribute(&self.tuple, PROTOCOL)?, SOURCE_PORT).map(u16::from_be_bytes)
    }

    /// Whether a flowtable forwards its packets, past every chain.
    pub fn is_offloaded(&self) -> bool {
        self.offload.is_some()
    }

    /// Reads only the few attributes that matter, since a scan's time is spent here.
    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        let (mut tuple, mut reply, mut zone, mut id, mut mark, mut status) = (None, None, None, None, 0, 0);
        let mut tcp_state = None;
        for each in NlasIterator::new(payload.get(4..)?) {
            let each = each.ok()?;
            let (kind, length) = (each.kind(), each.length().into());
            let value = each.into_inner().get(4..length)?;
            match kind {
                TUPLE_ORIGINAL => tuple = Some(value),
                TUPLE_REPLY => reply = Some(value),
                STATUS => status = u32::from_be_bytes(value.try_into().ok()?),
                PROTOCOL_INFO => {
                    tcp_state = attribute(value, TCP_INFO).and_then(|tcp| number(tcp, TCP_STATE))
                }
                MARK => mark = u32::from_be_bytes(value.try_into().ok()?),
                ID => id = value.try_into().ok(),
                ZONE => zone = value.try_into().ok(),
                _ => {}
            }
        }
        let (tuple, reply) = (tuple?, reply?);
        let ([source, asked], [destination, _]) = (addresses(tuple)?, addresses(reply)?);
        let transport = attribute(tuple, PROTOCOL)?;
        let [protocol] = number(transport, PROTOCOL_NUMBER)?;
        let icmp =
            || number(transport, Family::of(source).pick(ICMP_TYPE, ICMPV6_TYPE)).map(|[kind]| kind.into());
        let port = number(attribute(reply, PROTOCOL)?, SOURCE_PORT).map(u16::from_be_bytes).or_else(icmp);
        let offload = (status & STATUS_OFFLOADED != 0).then(|| {
            let labels = payload.get(4..).and_then(|all| attribute(all, LABELS)).map(Into::into);
            Box::new(Entry { reply: reply.into(), status, labels })
        });
        Some(Self {
            source,
            destination,
            protocol,
            port: port.unwrap_or(0),
            translated: asked != destination,
            expected: status & STATUS_EXPECTED != 0,
            is_answered: status & STATUS_SEEN_REPLY != 0,
            has_ended: tcp_state.is_some_and(|[state]| TCP_ENDED.contains(&state)),
            mark,
            tuple: tuple.into(),
            zone,
            id,
            offload,
        })
    }
}

/// A tuple's source and destination, which the kernel writes in that order.
fn addresses(tuple: &[u8]) -> Option<[IpAddr; 2]> {
    let mut each = NlasIterator::new(attribute(tuple, ADDRESSES)?).map(|field| address(field.ok()?.value()));
    Some([each.next()??, each.next()??])
}

pub(super) fn field(kind: u16, value: &[u8]) -> DefaultNla {
    DefaultNla::new(kind, value.into())
}

pub(super) fn nested(kind: u16, attributes: &[DefaultNla]) -> DefaultNla {
    let mut bytes = vec![0; attributes.buffer_len()];
    attributes.emit(&mut bytes);
    DefaultNla::new(kind | NLA_F_NESTED, bytes)
}

/// A message about the entry that has this tuple, in the flow's zone. A deletion without a tuple
/// would empty the whole table.
pub(super) fn request(
    kind: fn(Vec<ConntrackAttribute>) -> ConntrackMessage,
    flow: &Flow,
    tuple: &[u8],
    mut attributes: Vec<DefaultNla>,
) -> NetfilterMessage {
    attributes.push(field(TUPLE_ORIGINAL | NLA_F_NESTED, tuple));
    attributes.extend(flow.zone.map(|zone| field(ZONE, &zone)));
    let attributes = attributes.into_iter().map(ConntrackAttribute::Other).collect();
    message(Family::of(flow.source).pick(IPv4, IPv6), 0, kind(attributes))
}
