use std::io;

use netlink_packet_core::DecodeError;
use nix::errno::Errno;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kernel denied access to nftables: the NET_ADMIN capability is needed")]
    Permission,
    #[error("the kernel refused to {action}: {cause}")]
    Refused {
        action: String,
        /// The chain or set that it would not change.
        object: Option<nft::Name>,
        cause: io::Error,
    },
    #[error("the kernel lacks {}", .0.join(", "))]
    MissingModules(Vec<&'static str>),
    #[error("the kernel's netfilter netlink (the nfnetlink module) cannot be opened: {0}")]
    NoNetfilter(io::Error),
    #[error(
        "kube-proxy uses IPVS and net.ipv4.vs.conntrack is 0, so connections to Services cannot be judged"
    )]
    UntrackedIpvs,
    #[error("this is a pod's network namespace and not the node's: hostNetwork is needed")]
    InsidePod,
    #[error("another agent holds the lock (NFLOG group {0})")]
    Locked(u16),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error("netlink socket: {0}")]
    Socket(io::Error),
    #[error("the kernel's reply is not understood: {0}")]
    Reply(DecodeError),
    #[error("the ruleset kept changing while it was read")]
    DumpInterrupted,
    #[error("links and routes: {0}")]
    Route(rtnetlink::Error),
    #[error("traffic on bridge {0:?} bypasses nftables: the br_netfilter module is not loaded")]
    NoBridgeNetfilter(String),
    #[error("traffic on bridge {name:?} bypasses nftables: its netfilter flags cannot be set: {cause}")]
    BridgeFlags { name: String, cause: rtnetlink::Error },
}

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

    pub(crate) fn is_refusal(&self, errno: Errno) -> bool {
        matches!(self, Self::Refused { cause, .. } if cause.raw_os_error() == Some(errno as i32))
    }
}

// Each message holds its cause, so none of these is also a `source`.

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Socket(error)
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Reply(error)
    }
}

impl From<rtnetlink::Error> for Error {
    fn from(error: rtnetlink::Error) -> Self {
        Self::Route(error)
    }
}
