//! Receives the packets that rules log to podfence's NFLOG group: see `nfnetlink_log.h`.

use std::{io, mem, net::IpAddr, sync::Arc, time::Duration};

use etherparse::{ArpPacketSlice, LaxIpSlice};
use nft::{EtherType, Transport, protocol};
use nix::{errno::Errno, libc::MSG_DONTWAIT};
use socket2::SockRef;

use crate::{
    Error, Lock,
    nftables::element::address,
    socket::{RECEIVE_BUFFER, attribute, enlarge_queue, messages, number, text},
};

const HEADER: u16 = 1;
const PAYLOAD: u16 = 9;
const PREFIX: u16 = 10;
const SEQUENCE: u16 = 12;
/// Their place in TCP's header.
const TCP_FLAGS: usize = 13;
/// Room for some ten thousand packets. It is used only while nobody reads.
const QUEUE: usize = 2 << 20;
/// The longest that [`PacketLog::receive`] waits.
const TIMEOUT: Duration = Duration::from_secs(2);
const MOST_DATAGRAMS: usize = 64;

/// What is kept of a logged packet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LoggedPacket {
    pub prefix: String,
    pub source: IpAddr,
    pub destination: IpAddr,
    /// `None` for ARP.
    pub protocol: Option<u8>,
    /// The destination port, if the protocol has one.
    pub port: Option<u16>,
    pub source_port: Option<u16>,
    /// TCP's flags, or the type of ICMP.
    pub kind: Option<u8>,
}

pub struct PacketLog {
    lock: Arc<Lock>,
    buffer: Vec<u8>,
    numbering: Numbering,
}

/// The kernel numbers a group's packets from 0.
#[derive(Default)]
pub(crate) struct Numbering {
    next: u32,
}

impl Numbering {
    /// How many are missing before this one.
    pub fn skipped(&mut self, sequence: u32) -> u64 {
        sequence.wrapping_sub(mem::replace(&mut self.next, sequence.wrapping_add(1))).into()
    }
}

impl PacketLog {
    pub fn new(lock: Arc<Lock>) -> Result<Self, Error> {
        let socket = &lock.socket;
        socket.set_non_blocking(false)?;
        SockRef::from(socket).set_read_timeout(Some(TIMEOUT))?;
        enlarge_queue(socket, QUEUE);
        Ok(Self { lock, buffer: Vec::with_capacity(RECEIVE_BUFFER), numbering: Numbering::default() })
    }

    /// Gives `take` the packets that have come. Returns how many others were lost or unreadable.
    pub fn receive(&mut self, mut take: impl FnMut(LoggedPacket)) -> Result<u64, Error> {
        let mut lost = 0;
        for datagram in 0..MOST_DATAGRAMS {
            self.buffer.clear();
            match self.lock.socket.recv(&mut self.buffer, if datagram == 0 { 0 } else { MSG_DONTWAIT }) {
                Ok(_) => {}
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    break;
                }
                // The next packet's number shows how many.
                Err(error) if error.raw_os_error() == Some(Errno::ENOBUFS as i32) => continue,
                Err(error) => return Err(error.into()),
            }
            for (sequence, packet) in
                messages(&self.buffer).flatten().filter_map(|message| parse(message.payload()))
            {
                lost += self.numbering.skipped(sequence) + u64::from(packet.is_none());
                packet.into_iter().for_each(&mut take);
            }
        }
        Ok(lost)
    }
}

pub(crate) fn parse(payload: &[u8]) -> Option<(u32, Option<LoggedPacket>)> {
    let attributes = payload.get(4..)?;
    Some((u32::from_be_bytes(number(attributes, SEQUENCE)?), packet(attributes)))
}

/// A logged packet's number, its prefix and its bytes.
pub(crate) fn logged(payload: &[u8]) -> Option<(u32, String, &[u8])> {
    let attributes = payload.get(4..)?;
    let sequence = u32::from_be_bytes(number(attributes, SEQUENCE)?);
    Some((sequence, text(attribute(attributes, PREFIX)?), attribute(attributes, PAYLOAD)?))
}

fn packet(attributes: &[u8]) -> Option<LoggedPacket> {
    let (prefix, payload) = (text(attribute(attributes, PREFIX)?), attribute(attributes, PAYLOAD)?);
    if attribute(attributes, HEADER)
        .is_some_and(|header| header.starts_with(&(EtherType::Arp as u16).to_be_bytes()))
    {
        let arp = ArpPacketSlice::from_slice(payload).ok()?;
        let (source, destination) =
            (address(arp.sender_protocol_addr())?, address(arp.target_protocol_addr())?);
        return Some(LoggedPacket {
            prefix,
            source,
            destination,
            protocol: None,
            port: None,
            source_port: None,
            kind: None,
        });
    }
    let (ip, _) = LaxIpSlice::from_slice(payload).ok()?;
    let (protocol, inner) = (ip.payload().ip_number.0, ip.payload());
    let has_ports = !inner.fragmented && Transport::from_repr(protocol).is_some();
    let ports = inner.payload.first_chunk().filter(|_| has_ports);
    let kind = match protocol {
        _ if inner.fragmented => None,
        protocol::TCP => inner.payload.get(TCP_FLAGS),
        protocol::ICMP | protocol::ICMPV6 => inner.payload.first(),
        _ => None,
    };
    Some(LoggedPacket {
        kind: kind.copied(),
        source_port: ports.map(|&[high, low, _, _]| u16::from_be_bytes([high, low])),
        prefix,
        source: ip.source_addr(),
        destination: ip.destination_addr(),
        protocol: Some(protocol),
        port: ports.map(|&[_, _, high, low]| u16::from_be_bytes([high, low])),
    })
}
