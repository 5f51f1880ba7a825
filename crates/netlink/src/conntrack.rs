//! Walks the tracked connections, and marks or deletes them: see `nfnetlink_conntrack.h`.

mod offload;

use std::net::IpAddr;

use netlink_packet_core::{DefaultNla, NLA_F_NESTED, NLM_F_DUMP, NlasIterator};
use netlink_packet_netfilter::{
    NetfilterMessage,
    NetfilterProtoFamily::{IPv4, IPv6, Unspec},
    conntrack::{ConntrackAttribute, ConntrackMessage},
};
use nft::Family;
use nix::errno::Errno;

use crate::{
    Error,
    nftables::element::address,
    socket::{Netfilter, attribute, message, number},
};

const TUPLE_ORIGINAL: u16 = 1;
const TUPLE_REPLY: u16 = 2;
const STATUS: u16 = 3;
const MARK: u16 = 8;
const ID: u16 = 12;
const ZONE: u16 = 18;
const MARK_MASK: u16 = 21;
const STATUS_EXPECTED: u32 = 1;
const STATUS_OFFLOADED: u32 = 1 << 14;
/// The message that asks for the table's size. It is the cheapest that needs the module.
const GET_STATISTICS: u8 = 5;

// Inside a tuple.
const ADDRESSES: u16 = 1;
const PROTOCOL: u16 = 2;
const PROTOCOL_NUMBER: u16 = 1;
const SOURCE_PORT: u16 = 2;
const ICMP_TYPE: u16 = 5;
const ICMPV6_TYPE: u16 = 8;

/// How many flows are evaluated at once. An error for each still fits the receive buffer.
const CHUNK: usize = 128;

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
    pub mark: u32,
    /// The kernel's own words for the entry.
    tuple: Vec<u8>,
    zone: Option<[u8; 2]>,
    id: Option<[u8; 4]>,
    offload: Option<Box<offload::Entry>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowUpdate {
    /// Sets these bits of the mark, and leaves the others. It takes the flow out of its flowtable too.
    Mark(u32),
    Unmark(u32),
    Delete,
}

pub struct Conntrack {
    dumps: Netfilter,
    /// A socket that is in the middle of a dump can take no other request.
    edits: Netfilter,
}

impl Conntrack {
    pub fn open() -> Result<Self, Error> {
        let mut dumps = Netfilter::open()?;
        let probe = ConntrackMessage::Other { message_type: GET_STATISTICS, attributes: Vec::new() };
        dumps.execute(message(Unspec, 0, probe), "list connections (it needs nf_conntrack_netlink)")?;
        Ok(Self { dumps, edits: Netfilter::open()? })
    }

    /// Shows `decide` every flow, a few at a time, and updates those before it reads on. `decide`
    /// answers with one entry for each flow.
    pub fn scan(&mut self, mut decide: impl FnMut(&[Flow]) -> Vec<Option<FlowUpdate>>) -> Result<(), Error> {
        let Self { dumps, edits } = self;
        let (mut flows, mut outcome) = (Vec::with_capacity(CHUNK), Ok(()));
        let mut flush = |flows: &mut Vec<Flow>| {
            let updates = decide(flows);
            let updated = update_flows(edits, flows.drain(..).zip(updates));
            if outcome.is_ok() {
                outcome = updated;
            }
        };
        let response =
            dumps.request(message(Unspec, 0, ConntrackMessage::Get(Vec::new())), NLM_F_DUMP, |payload| {
                flows.extend(Flow::parse(payload));
                if flows.len() == CHUNK {
                    flush(&mut flows);
                }
            })?;
        flush(&mut flows);
        response.check("list connections").and(outcome)
    }
}

fn update_flows(
    socket: &mut Netfilter,
    flows: impl Iterator<Item = (Flow, Option<FlowUpdate>)>,
) -> Result<(), Error> {
    let (mut bytes, mut offloaded) = (Vec::new(), Vec::new());
    for (mut flow, update) in flows {
        let Some(update) = update else { continue };
        let change = match update {
            FlowUpdate::Mark(bits) if flow.is_offloaded() => {
                offloaded.extend(flow.offload.take().map(|entry| (flow.mark | bits, entry, flow)));
                continue;
            }
            FlowUpdate::Mark(bits) | FlowUpdate::Unmark(bits) => {
                let value = if update == FlowUpdate::Mark(bits) { bits } else { 0 };
                let mark = vec![field(MARK, &value.to_be_bytes()), field(MARK_MASK, &bits.to_be_bytes())];
                request(ConntrackMessage::New, &flow, &flow.tuple, mark)
            }
            FlowUpdate::Delete => {
                if flow.is_offloaded() {
                    offload::expire(socket, &flow, &mut bytes);
                }
                let id = Vec::from_iter(flow.id.map(|id| field(ID, &id)));
                request(ConntrackMessage::Delete, &flow, &flow.tuple, id)
            }
        };
        socket.encode(change, 0, &mut bytes);
    }
    // One that fails must not spare the others.
    let mut outcome = send_changes(socket, &bytes);
    for (mark, entry, flow) in offloaded {
        outcome = outcome.and(offload::replace(socket, &flow, &entry, mark));
    }
    outcome
}

fn field(kind: u16, value: &[u8]) -> DefaultNla {
    DefaultNla::new(kind, value.into())
}

/// A message about the entry that has this tuple, in the flow's zone. A deletion without a tuple
/// would empty the whole table.
fn request(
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

fn send_changes(socket: &mut Netfilter, bytes: &[u8]) -> Result<(), Error> {
    if bytes.is_empty() {
        return Ok(());
    }
    socket.send(bytes)?;
    match socket.receive(|_| {})?.refusal {
        // A flow may end at any time.
        Some((_, cause)) if cause.raw_os_error() != Some(Errno::ENOENT as i32) => {
            Err(Error::Refused { action: "change a tracked connection".into(), object: None, cause })
        }
        _ => Ok(()),
    }
}

impl Flow {
    /// Whether a flowtable forwards its packets, past every chain.
    pub fn is_offloaded(&self) -> bool {
        self.offload.is_some()
    }

    /// Reads only the few attributes that matter, since a scan's time is spent here.
    pub(crate) fn parse(payload: &[u8]) -> Option<Self> {
        let (mut tuple, mut reply, mut zone, mut id, mut mark, mut status) = (None, None, None, None, 0, 0);
        for each in NlasIterator::new(payload.get(4..)?) {
            let each = each.ok()?;
            let (kind, length) = (each.kind(), each.length().into());
            let value = each.into_inner().get(4..length)?;
            match kind {
                TUPLE_ORIGINAL => tuple = Some(value),
                TUPLE_REPLY => reply = Some(value),
                STATUS => status = u32::from_be_bytes(value.try_into().ok()?),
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
            let labels = payload.get(4..).and_then(|all| attribute(all, offload::LABELS)).map(Into::into);
            Box::new(offload::Entry { reply: reply.into(), status, labels })
        });
        Some(Self {
            source,
            destination,
            protocol,
            port: port.unwrap_or(0),
            translated: asked != destination,
            expected: status & STATUS_EXPECTED != 0,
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
