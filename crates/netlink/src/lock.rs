//! The right to write the table.

use netlink_packet_netfilter::{
    NetfilterProtoFamily,
    nflog::{ConfigCmd, ConfigFlags, ConfigMode, ConfigNla, Timeout, ULogMessage},
};
use netlink_sys::Socket;
use nix::errno::Errno;

use crate::{
    Error, Nftables,
    socket::{Netfilter, message},
};

/// Enough of a logged packet to reach its ports.
const COPIED: u32 = 256;
/// How long the kernel collects logged packets, in hundredths of a second.
const BATCH_TIME: u32 = 5;

/// A binding of podfence's NFLOG group. Unlike a file or a port, it belongs to the network
/// namespace, cannot be taken without NET_ADMIN, and ends with the process.
pub struct Lock {
    pub(crate) socket: Socket,
}

impl Lock {
    /// Agents of different versions must agree on this, and the table logs to it.
    pub const NFLOG_GROUP: u16 = 20244;

    /// Returns `None` while another process holds the lock.
    ///
    /// The kernel says EPERM both for that and for a missing capability. An open [`Nftables`]
    /// rules the second out.
    pub fn try_acquire(_permitted: &Nftables) -> Result<Option<Self>, Error> {
        match bind_group(
            Self::NFLOG_GROUP,
            [ConfigMode::new_packet(COPIED).into(), Timeout::new(BATCH_TIME).into()],
        ) {
            Ok(socket) => Ok(Some(Self { socket })),
            Err(error) if error.is_refusal(Errno::EPERM) || error.is_refusal(Errno::EBUSY) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// A socket that receives a group's packets, numbered.
pub(crate) fn bind_group(group: u16, settings: [ConfigNla; 2]) -> Result<Socket, Error> {
    let mut socket = Netfilter::open()?;
    let settings = [ConfigCmd::Bind.into(), ConfigFlags::SEQ.into()].into_iter().chain(settings).collect();
    let bind = message(NetfilterProtoFamily::Unspec, group, ULogMessage::Config(settings));
    socket
        .execute(bind, &format!("bind NFLOG group {group}"))
        .map_err(|error| error.or_missing("nfnetlink_log"))?;
    Ok(socket.into_socket())
}
