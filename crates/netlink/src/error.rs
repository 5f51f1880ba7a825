use std::io;

use netlink_packet_core::DecodeError;
use nix::errno::Errno;

/// Each message holds its cause, so no cause is also a `source`.
#[derive(Debug, derive_more::Display, derive_more::From)]
pub enum Error {
    #[display("the kernel denied access to nftables: the NET_ADMIN capability is needed")]
    Permission,
    #[display("the kernel refused to {action}: {cause}")]
    Refused {
        action: String,
        /// The chain or set that it would not change.
        object: Option<nft::Name>,
        cause: io::Error,
    },
    #[display("Linux {_0} is too old: {}.{} or later is needed", _1[0], _1[1])]
    OldKernel(String, [u32; 2]),
    #[display("the kernel lacks {}", _0.join(", "))]
    MissingModules(Vec<&'static str>),
    #[display("the kernel's netfilter netlink (the nfnetlink module) cannot be opened: {_0}")]
    NoNetfilter(io::Error),
    #[display(
        "kube-proxy uses IPVS and net.ipv4.vs.conntrack is 0, so connections to Services cannot be evaluated"
    )]
    UntrackedIpvs,
    #[display("this is a pod's network namespace and not the node's: hostNetwork is needed")]
    InsidePod,
    #[display("another agent holds the lock (NFLOG group {_0})")]
    Locked(u16),
    #[display("cannot start a thread: {_0}")]
    Thread(io::Error),
    #[display("netlink socket: {_0}")]
    #[from]
    Socket(io::Error),
    #[display("the kernel's reply is not understood: {_0}")]
    #[from]
    Reply(DecodeError),
    #[display("the kernel's state kept changing while it was read")]
    DumpInterrupted,
    #[display("traffic on bridge {_0:?} bypasses nftables: the br_netfilter module is not loaded")]
    NoBridgeNetfilter(String),
    #[display("traffic on bridge {name:?} bypasses nftables: its netfilter flags cannot be set: {cause}")]
    BridgeFlags { name: String, cause: Box<Self> },
}

impl std::error::Error for Error {}

impl Error {
    pub fn is_missing_object(&self) -> bool {
        self.is_refusal(Errno::ENOENT)
    }

    /// Whether the table was not as the step expected it.
    pub fn is_conflict(&self) -> bool {
        [Errno::ENOENT, Errno::EEXIST, Errno::EBUSY].into_iter().any(|errno| self.is_refusal(errno))
    }

    pub fn object(&self) -> Option<&str> {
        if let Self::Refused { object, .. } = self { object.as_deref() } else { None }
    }

    /// nfnetlink answers EINVAL for a subsystem that it cannot load.
    pub(crate) fn or_missing(self, module: &'static str) -> Self {
        if self.is_refusal(Errno::EINVAL) { Self::MissingModules(vec![module]) } else { self }
    }

    pub(crate) fn is_refusal(&self, errno: Errno) -> bool {
        matches!(self, Self::Refused { cause, .. } if cause.raw_os_error() == Some(errno as i32))
    }
}
