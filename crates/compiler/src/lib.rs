//! Turns an engine's changes into a table, and a table's changes into commits.
//!
//! ```text
//! engine changes ─► render ─► DesiredTable ─► difference ─► plan ─► commits
//!                    the kernel's table, read back ──┘
//! ```

mod compiler;
pub mod dns;
pub mod inspect;
mod lease;
mod log_prefix;
mod names;
mod plan;
mod render;
mod settings;
mod topology;

pub use compiler::{Compiler, close, compile};
pub use lease::{LEASE_TIME, adopt, lapse};
pub use log_prefix::{Cause, LogPrefix, NFLOG_GROUP, Outcome};
pub use names::{AUDIT_TABLE, PAUSED, SUPPRESSED, TABLE, TABLES, pod_counts, unowned_count};
pub use plan::{
    desired::{DesiredTable, Layout, TableSize},
    effect::Effect,
    order::{Commit, SETTLING_TIME, dismantle},
    role::{ChainRole, SetRole},
};
pub use settings::{DenyAction, Mode, Settings};
pub use topology::{Overlay, PodBridges, Topology, Veth};
