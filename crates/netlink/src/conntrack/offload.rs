//! Takes a connection out of a flowtable.
//!
//! An offloaded connection's packets pass no chain, so no mark stops them, and the kernel ends an
//! offload only with the conntrack entry. Without an entry, though, the server's next packet would open
//! a new connection. So the entry is replaced by one with the same tuples and NAT.

use netlink_packet_core::{DefaultNla, NLA_F_NESTED, NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_netfilter::conntrack::ConntrackMessage;
use nft::{Family, protocol};

use super::flow::{
    ADDRESSES, Entry, Flow, LABELS, MARK, PROTOCOL, PROTOCOL_NUMBER, SOURCE_PORT, STATUS, TUPLE_REPLY, field,
    nested, request,
};
use crate::{
    Error,
    socket::{Netfilter, attribute},
};

const PROTOCOL_STATE: u16 = 4;
const NAT_SOURCE: u16 = 6;
const TIMEOUT: u16 = 7;
const NAT_DESTINATION: u16 = 13;

/// Seen a reply, assured and confirmed.
const STATUS_KEPT: u32 = 0b1110;
/// Source NAT and destination NAT.
const STATUS_NAT: u32 = 0b11_0000;

// Inside a tuple.
const TUPLE_ZONE: u16 = 3;
const DESTINATION_PORT: u16 = 3;
/// The source's and the destination's.
const V4_ADDRESSES: [u16; 2] = [1, 2];
const V6_ADDRESSES: [u16; 2] = [3, 4];

// Inside a NAT range.
const NAT_V4_MIN: u16 = 1;
const NAT_PORTS: u16 = 3;
const NAT_V6_MIN: u16 = 4;
const NAT_PORT_MIN: u16 = 1;

// Inside the protocol's state.
const TCP: u16 = 1;
const TCP_STATE: u16 = 1;
const TCP_FLAGS_ORIGINAL: u16 = 4;
const TCP_FLAGS_REPLY: u16 = 5;
const TCP_ESTABLISHED: u8 = 3;
const TCP_BE_LIBERAL: u8 = 8;

/// The kernel's defaults, since a dump shows no timeout for an offloaded entry. The next packet sets
/// the node's own.
const TCP_SECONDS: u32 = 5 * 24 * 60 * 60;
const STREAM_SECONDS: u32 = 120;

/// How often a packet may make an entry of its own between the deletion and the creation.
const RETRIES: usize = 32;

/// Older kernels refuse to delete an offloaded entry, but all drop an expired one at its next lookup.
pub(super) fn expire(socket: &mut Netfilter, flow: &Flow, out: &mut Vec<u8>) {
    let attributes = vec![field(TIMEOUT, &0_u32.to_be_bytes())];
    socket.encode(request(ConntrackMessage::New, flow, &flow.tuple, attributes), 0, out);
}

/// Replaces the flow's entry by one that is not offloaded, and has this mark.
pub(super) fn replace(socket: &mut Netfilter, flow: &Flow, entry: &Entry, mark: u32) -> Result<(), Error> {
    let attributes = attributes(flow, entry, mark).ok_or_else(|| {
        std::io::Error::other(format!("the offloaded connection of {} is not understood", flow.source))
    })?;
    let create = request(ConntrackMessage::New, flow, &flow.tuple, attributes);
    let flags = NLM_F_CREATE | NLM_F_EXCL | NLM_F_ACK;
    for _ in 0..RETRIES {
        // One send leaves the least time between the steps. An entry is found by either of its
        // tuples, so the deletions also take what a packet made during the last try.
        let mut bytes = Vec::new();
        expire(socket, flow, &mut bytes);
        for tuple in [&flow.tuple, &entry.reply] {
            socket.encode(request(ConntrackMessage::Delete, flow, tuple, Vec::new()), 0, &mut bytes);
        }
        socket.encode(create.clone(), flags, &mut bytes);
        socket.send(&bytes)?;
        if socket.receive(|_| {})?.complete {
            return Ok(());
        }
    }
    // Sent alone, its error is not hidden by that of a deletion.
    socket.request(create, flags, |_| {})?.check("replace an offloaded connection")
}

fn attributes(flow: &Flow, entry: &Entry, mark: u32) -> Option<Vec<DefaultNla>> {
    let is_tcp = flow.protocol == protocol::TCP;
    let mut attributes = vec![
        field(STATUS, &(entry.status & STATUS_KEPT).to_be_bytes()),
        field(TIMEOUT, &if is_tcp { TCP_SECONDS } else { STREAM_SECONDS }.to_be_bytes()),
        field(MARK, &mark.to_be_bytes()),
    ];
    attributes.extend(entry.labels.as_ref().map(|labels| field(LABELS, labels)));
    if entry.status & STATUS_NAT == 0 {
        attributes.push(field(TUPLE_REPLY | NLA_F_NESTED, &entry.reply));
    } else {
        attributes.extend(translation(flow, &entry.reply)?);
    }
    if is_tcp {
        // The windows are not known. A segment outside them would be invalid, and so have no mark.
        let liberal = |direction| field(direction, &[TCP_BE_LIBERAL; 2]);
        let state =
            [field(TCP_STATE, &[TCP_ESTABLISHED]), liberal(TCP_FLAGS_ORIGINAL), liberal(TCP_FLAGS_REPLY)];
        attributes.push(nested(PROTOCOL_STATE, &[nested(TCP, &state)]));
    }
    Some(attributes)
}

/// The kernel translates an entry's packets only if NAT has changed its reply tuple. So it is given
/// the reply tuple as it would be without NAT, and ranges of one address and port.
fn translation(flow: &Flow, reply: &[u8]) -> Option<[DefaultNla; 3]> {
    let family = Family::of(flow.source);
    let [from, to] = family.pick(V4_ADDRESSES, V6_ADDRESSES);
    let (source, destination) = ((from, SOURCE_PORT), (to, DESTINATION_PORT));
    let end = |tuple, (address, port)| {
        Some((
            attribute(attribute(tuple, ADDRESSES)?, address)?,
            attribute(attribute(tuple, PROTOCOL)?, port)?,
        ))
    };
    let (client, asked) = (end(&flow.tuple, source)?, end(&flow.tuple, destination)?);
    let mut untranslated = vec![
        nested(ADDRESSES, &[field(from, asked.0), field(to, client.0)]),
        nested(
            PROTOCOL,
            &[
                field(PROTOCOL_NUMBER, &[flow.protocol]),
                field(SOURCE_PORT, asked.1),
                field(DESTINATION_PORT, client.1),
            ],
        ),
    ];
    untranslated.extend(attribute(reply, TUPLE_ZONE).map(|zone| field(TUPLE_ZONE, zone)));
    let range = |kind, (address, port)| {
        let ports = nested(NAT_PORTS, &[field(NAT_PORT_MIN, port)]);
        nested(kind, &[field(family.pick(NAT_V4_MIN, NAT_V6_MIN), address), ports])
    };
    Some([
        nested(TUPLE_REPLY, &untranslated),
        range(NAT_DESTINATION, end(reply, source)?),
        range(NAT_SOURCE, end(reply, destination)?),
    ])
}
