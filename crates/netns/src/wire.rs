//! The packets that probes send through raw sockets. Each carries its probe's tag.

use crc::{CRC_32_ISCSI, Crc};

const INIT: u8 = 1;
const INIT_ACK: u8 = 2;
const ABORT: u8 = 6;

/// The first packet of an SCTP association. It is valid enough for conntrack to track.
pub(crate) fn sctp_init(source_port: u16, destination_port: u16, tag: u32) -> Vec<u8> {
    sctp([source_port, destination_port], 0, INIT, tag)
}

/// If the packet is an INIT, its tag and the INIT ACK that answers it.
pub(crate) fn sctp_answer(packet: &[u8]) -> Option<(u32, Vec<u8>)> {
    let port = |at: usize| Some(u16::from_be_bytes(*packet.get(at..)?.first_chunk()?));
    let tag = word(packet, 16).filter(|_| packet[12] == INIT)?;
    Some((tag, sctp([port(2)?, port(0)?], tag, INIT_ACK, tag)))
}

/// A kernel that has SCTP sockets answers too, with an ABORT.
pub(crate) fn is_sctp_reply(packet: &[u8], tag: u32) -> bool {
    matches!(packet.get(12), Some(&(INIT_ACK | ABORT))) && word(packet, 4) == Some(tag)
}

fn sctp(ports: [u16; 2], verification_tag: u32, chunk: u8, own_tag: u32) -> Vec<u8> {
    let (window, streams, first_sequence) = (65_535, 0x0001_0001, 1);
    let header = [u32::from(ports[0]) << 16 | u32::from(ports[1]), verification_tag, 0];
    let words =
        header.into_iter().chain([u32::from(chunk) << 24 | 20, own_tag, window, streams, first_sequence]);
    let mut packet: Vec<u8> = words.flat_map(u32::to_be_bytes).collect();
    let checksum = const { &Crc::<u32>::new(&CRC_32_ISCSI) }.checksum(&packet);
    packet[8..12].copy_from_slice(&checksum.to_le_bytes());
    packet
}

/// The kernel fills in the checksum for IPv6. The tag's low half is the identifier, by which
/// conntrack tells one ping from another.
pub(crate) fn echo_request(ipv4: bool, tag: u32) -> Vec<u8> {
    let kind: u16 = if ipv4 { 8 << 8 } else { 128 << 8 };
    let sum = u32::from(kind) + (tag >> 16) + (tag & 0xffff);
    let checksum = !((sum & 0xffff) + (sum >> 16)) as u16;
    [&kind.to_be_bytes()[..], &checksum.to_be_bytes(), &tag.rotate_left(16).to_be_bytes()].concat()
}

pub(crate) fn is_echo_reply(packet: &[u8], tag: u32) -> bool {
    matches!(packet.first(), Some(0 | 129)) && word(packet, 4) == Some(tag.rotate_left(16))
}

/// A raw IPv4 socket delivers the IP header too.
pub(crate) fn transport(ipv4: bool, packet: &[u8]) -> &[u8] {
    let header = packet.first().filter(|_| ipv4).map_or(0, |first| usize::from(first & 0xf) * 4);
    packet.get(header..).unwrap_or_default()
}

pub(crate) fn word(packet: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*packet.get(at..)?.first_chunk()?))
}
