//! The parts of an IP packet that matter to DNS.

use std::net::SocketAddr;

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};

#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub transport: Transport,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp { sequence: u32, syn: bool },
}

impl<'a> Packet<'a> {
    /// One whose end is missing has as much of its payload as is there.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let LaxSlicedPacket { net, transport, .. } = LaxSlicedPacket::from_ip(bytes).ok()?;
        let (source, destination) = match net? {
            LaxNetSlice::Ipv4(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Arp(_) => return None,
        };
        let (ports, transport, payload) = match transport? {
            TransportSlice::Udp(udp) => {
                ([udp.source_port(), udp.destination_port()], Transport::Udp, udp.payload())
            }
            TransportSlice::Tcp(tcp) => {
                let transport = Transport::Tcp { sequence: tcp.sequence_number(), syn: tcp.syn() };
                ([tcp.source_port(), tcp.destination_port()], transport, tcp.payload())
            }
            _ => return None,
        };
        let (source, destination) =
            (SocketAddr::new(source, ports[0]), SocketAddr::new(destination, ports[1]));
        Some(Self { source, destination, transport, payload })
    }
}
