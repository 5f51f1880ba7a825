//! What podfence says to the kernel, all of it over netlink and with NET_ADMIN alone.
//!
//! Every socket belongs to the network namespace of the thread that opened it.

mod bridge;
mod conntrack;
mod error;
mod legacy;
mod lock;
mod log;
mod netfilter;
mod nftables;
mod routes;
mod settings;

pub use bridge::Bridges;
pub use conntrack::{Conntrack, Flow, Treatment};
pub use error::Error;
pub use lock::Lock;
pub use log::{Logged, PacketLog};
pub use nftables::offline;
pub use nftables::{Edit, Found, Monitor, Nftables, OtherChain};
pub use routes::{RouteWatch, Routes};
pub use settings::{check_ipvs, has_bridge_netfilter, link_names};
