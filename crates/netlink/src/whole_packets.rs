//! Receives whole packets from an NFLOG group, each the moment that it is logged.

use std::{io, time::Duration};

use netlink_packet_netfilter::nflog::{ConfigMode, ConfigNla};
use netlink_sys::Socket;
use nix::{errno::Errno, libc::MSG_DONTWAIT};
use socket2::SockRef;

use crate::{
    Error,
    lock::bind_group,
    nflog::{Numbering, logged},
    socket::{enlarge_queue, messages},
};

/// The longest packet, with the attributes around it.
const BUFFER: usize = 68 << 10;
/// Room for the bursts of a dozen pods. It is used only while nobody reads.
const QUEUE: usize = 32 << 20;

pub struct WholePacketLog {
    socket: Socket,
    buffer: Vec<u8>,
    numbering: Numbering,
}

impl WholePacketLog {
    /// `timeout` is the longest that [`WholePacketLog::receive`] waits.
    pub fn bind(group: u16, timeout: Duration) -> Result<Self, Error> {
        let socket = bind_group(group, [ConfigMode::PACKET_MAX.into(), ConfigNla::QThresh(1)])?;
        socket.set_non_blocking(false)?;
        SockRef::from(&socket).set_read_timeout(Some(timeout))?;
        enlarge_queue(&socket, QUEUE);
        Ok(Self { socket, buffer: Vec::with_capacity(BUFFER), numbering: Numbering::default() })
    }

    /// Gives `take` the next packet with its prefix. Returns how many were lost before it, or `None` if none has come.
    pub fn receive(&mut self, waits: bool, mut take: impl FnMut(&str, &[u8])) -> Result<Option<u64>, Error> {
        self.buffer.clear();
        match self.socket.recv(&mut self.buffer, if waits { 0 } else { MSG_DONTWAIT }) {
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            // The next packet's number shows how many.
            Err(error)
                if [Errno::ENOBUFS, Errno::EINTR]
                    .iter()
                    .any(|code| error.raw_os_error() == Some(*code as i32)) => {}
            Err(error) => return Err(error.into()),
        }
        let mut lost = 0;
        for message in messages(&self.buffer).flatten() {
            let Some((sequence, prefix, packet)) = logged(message.payload()) else { continue };
            lost += self.numbering.skipped(sequence);
            take(&prefix, packet);
        }
        Ok(Some(lost))
    }
}
