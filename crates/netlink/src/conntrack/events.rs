//! Hears of each connection that conntrack begins to track.

use std::{fs, io};

use netlink_sys::{Socket, protocols::NETLINK_NETFILTER};
use nix::libc::NFNLGRP_CONNTRACK_NEW;

use super::Flow;
use crate::{
    Error,
    socket::{RECEIVE_BUFFER, enlarge_queue, messages},
};

/// Room for some three thousand events.
const QUEUE: usize = 2 << 20;
/// More than that, so only a flood reaches it.
const MOST_EVENTS: usize = 8192;

/// While it is open, the kernel makes a message for each new connection.
pub struct NewFlows {
    socket: Socket,
    buffer: Vec<u8>,
}

impl NewFlows {
    pub fn open() -> Result<Self, Error> {
        check_enabled()?;
        let mut socket = Socket::new(NETLINK_NETFILTER).map_err(Error::NoNetfilter)?;
        socket.bind_auto()?;
        socket.set_non_blocking(true)?;
        enlarge_queue(&socket, QUEUE);
        socket.add_membership(NFNLGRP_CONNTRACK_NEW.cast_unsigned())?;
        Ok(Self { socket, buffer: Vec::with_capacity(RECEIVE_BUFFER) })
    }

    /// Gives `take` the flows since the last call, without waiting. After an error some may be missing.
    pub fn receive(&mut self, mut take: impl FnMut(&Flow)) -> Result<(), Error> {
        for _ in 0..MOST_EVENTS {
            self.buffer.clear();
            match self.socket.recv(&mut self.buffer, 0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(check_enabled()?),
                received => _ = received?,
            }
            for message in messages(&self.buffer) {
                Flow::parse(message?.payload()).iter().for_each(&mut take);
            }
        }
        Err(io::Error::other("connections come faster than they are read").into())
    }
}

/// With events turned off, a listener hears nothing and gets no error.
fn check_enabled() -> io::Result<()> {
    match fs::read("/proc/sys/net/netfilter/nf_conntrack_events")?.starts_with(b"0") {
        true => Err(io::Error::other("net.netfilter.nf_conntrack_events is 0")),
        false => Ok(()),
    }
}
