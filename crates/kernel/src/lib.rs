//! What podfence says to the kernel, all of it over netlink and with NET_ADMIN alone.
//!
//! Every socket belongs to the network namespace of the thread that opened it.

mod bridge;
mod error;
mod lock;
mod netfilter;
mod nftables;
mod routes;

pub use bridge::Bridges;
pub use error::Error;
pub use lock::Lock;
pub use nftables::{Found, Nftables};
pub use routes::{RouteWatch, Routes};
