//! Keeps the kernel as it should be: the tables, the pause, the pods' links and the open connections.
//!
//! ```text
//! DesiredTable ─► Linux ─► a Reconciler for each table ─► commits
//!                   ▲               └─► Scanner ─► conntrack marks
//!                   └── other programs' edits
//! ```

mod bindings;
mod boot;
mod check;
mod conntrack;
mod dataplane;
mod dns;
mod interfaces;
mod linux;
pub mod metrics;
mod reconciler;
mod reuse;
mod topology;

pub use self::dns::DnsLookups;
pub use boot::close;
pub use dataplane::{Dataplane, Event};
pub use engine::PodRanges;
pub use interfaces::PodInterfaces;
pub use linux::Linux;
pub use metrics::Metrics;
pub use reconciler::{Reconciler, Resync};
pub use topology::{TopologyReader, read_topology};
