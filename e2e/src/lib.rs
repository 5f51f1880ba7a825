//! A test bed: real etcd and kube-apiserver, two dual-stack nodes with real agents, and pods.
//!
//! ```text
//!                     control plane (shared by the tests of a process)
//!                      │                        │
//! pods ─ cni0 ─ node "bridged"           node "routed" ─ veths ─ pods
//!                      └────────── LAN ─────────┘
//!                                   │
//!                              outside host
//! ```
//!
//! All of it lives in network namespaces that have no link to the machine's own. Whatever is
//! missing or goes wrong is a panic, which fails the test.

mod agent;
mod api;
mod bed;
mod browser;
mod cgroup;
mod connection;
mod control_plane;
pub mod crd;
mod debugger;
pub mod dns;
pub mod frames;
pub mod path;
mod process;
mod relay;
mod runtime;
pub mod samples;
mod traffic;
pub mod usage;

pub use agent::{Agent, podfence};
pub use api::{Api, collection};
pub use bed::{BRIDGED, Bed, GRACE, Machine, ROUTED};
pub use browser::Browser;
pub use cgroup::MemoryCgroup;
pub use connection::{Connection, Speaker};
pub use control_plane::{Backup, ControlPlane};
pub use debugger::StoppedThread;
pub use process::{Process, eventually, ip, nft, tool, within};
pub use relay::Relay;
pub use traffic::{PacketCounts, Path, Traffic};
