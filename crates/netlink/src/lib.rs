//! The kernel's interfaces: nftables, conntrack, NFLOG, links and routes. All need NET_ADMIN alone.
//!
//! Every socket belongs to the network namespace of the thread that opened it.

mod bridge;
mod conntrack;
mod error;
pub mod fuzzing;
mod iptables;
mod kernel;
mod links;
mod lock;
mod nflog;
mod nftables;
mod routes;
mod socket;
mod sysctl;
mod transparent;
mod whole_packets;

pub use bridge::Bridges;
pub use conntrack::{Conntrack, End, Filter, Flow, FlowUpdate, NewFlows};
pub use error::Error;
pub use iptables::OtherChain;
pub use kernel::check_kernel_version;
pub use links::{Link, LinkKind, Links, Peer, Tunnel};
pub use lock::Lock;
pub use nflog::{LoggedPacket, PacketLog};
pub use nftables::{
    connection::Nftables,
    monitor::{Edit, Monitor},
    read::Found,
};
pub use routes::{RouteWatch, Routes};
pub use sysctl::{check_ipvs, has_bridge_netfilter, link_names};
pub use transparent::TransparentSender;
pub use whole_packets::WholePacketLog;
