//! The right to write the table.

use netlink_packet_core::NLM_F_ACK;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily,
    nflog::{ConfigCmd, ULogMessage},
};
use nix::errno::Errno;

use crate::{Error, Nftables, netfilter::Netfilter};

/// A binding of podfence's NFLOG group. Unlike a file or a port, it belongs to the network
/// namespace, cannot be taken without NET_ADMIN, and ends with the process.
pub struct Lock {
    _socket: Netfilter,
}

impl Lock {
    /// Agents of different versions must agree on this.
    pub const NFLOG_GROUP: u16 = 20244;

    /// Returns `None` while another process holds the lock.
    ///
    /// The kernel says EPERM both for that and for a missing capability. An open [`Nftables`]
    /// rules the second out.
    pub fn try_acquire(_permitted: &Nftables) -> Result<Option<Self>, Error> {
        let mut socket = Netfilter::open()?;
        let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, Self::NFLOG_GROUP);
        let bind = NetfilterMessage::new(header, ULogMessage::Config(vec![ConfigCmd::Bind.into()]));
        let action = |_| format!("bind NFLOG group {} (it needs nfnetlink_log)", Self::NFLOG_GROUP);
        match socket.request(bind, NLM_F_ACK, |_, _| {})?.check(action) {
            Ok(()) => Ok(Some(Self { _socket: socket })),
            Err(error) if error.is_refusal(Errno::EPERM) || error.is_refusal(Errno::EBUSY) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
