//! Sends UDP from any address.

use std::{
    io::{self, IoSlice},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
};

use nft::{Family, Priority};
use nix::{
    libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo},
    sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg, setsockopt, sockopt},
};
use socket2::{Domain, Socket, Type};

/// A datagram counts against this while it waits for a neighbour's address, so pods that answer no ARP must not fill it.
const SEND_BUFFER: usize = 128 << 20;

/// A socket for each family, opened at the first need. It never blocks.
#[derive(Default)]
pub struct TransparentSender([Option<(Socket, Priority)>; 2]);

impl TransparentSender {
    /// The source port is the socket's own. A rule that drops the datagram gives `PermissionDenied`.
    pub fn send(
        &mut self,
        source: IpAddr,
        to: SocketAddr,
        priority: Priority,
        payload: &[u8],
    ) -> io::Result<()> {
        let family = Family::of(source);
        let (socket, current) = match &mut self.0[family as usize] {
            Some(open) => open,
            // Without the capability this fails as a dropped datagram does, so it is told apart.
            closed => closed.insert((open(family).map_err(io::Error::other)?, Priority(0))),
        };
        if *current != priority {
            setsockopt(socket, sockopt::Priority, &priority.0.cast_signed()).map_err(io::Error::other)?;
            *current = priority;
        }
        let send = |from: ControlMessage<'_>| {
            let to = SockaddrStorage::from(to);
            sendmsg(socket.as_raw_fd(), &[IoSlice::new(payload)], &[from], MsgFlags::empty(), Some(&to))
        };
        match source {
            IpAddr::V4(v4) => send(ControlMessage::Ipv4PacketInfo(&in_pktinfo {
                ipi_ifindex: 0,
                ipi_spec_dst: in_addr { s_addr: u32::from_ne_bytes(v4.octets()) },
                ipi_addr: in_addr { s_addr: 0 },
            })),
            IpAddr::V6(v6) => send(ControlMessage::Ipv6PacketInfo(&in6_pktinfo {
                ipi6_addr: in6_addr { s6_addr: v6.octets() },
                ipi6_ifindex: 0,
            })),
        }?;
        Ok(())
    }
}

fn open(family: Family) -> io::Result<Socket> {
    let socket = Socket::new(family.pick(Domain::IPV4, Domain::IPV6), Type::DGRAM.nonblocking(), None)?;
    match family {
        Family::V4 => socket.set_ip_transparent_v4(true)?,
        Family::V6 => socket.set_ip_transparent_v6(true)?,
    }
    // A user namespace refuses the first.
    setsockopt(&socket, sockopt::SndBufForce, &SEND_BUFFER)
        .or_else(|_| socket.set_send_buffer_size(SEND_BUFFER))?;
    // Nothing is read from it, so it is open to no other host.
    let loopback: IpAddr = family.pick(Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
    socket.bind(&SocketAddr::new(loopback, 0).into())?;
    Ok(socket)
}
