//! The agent: sources feed one main loop, which applies the tables and publishes a snapshot.
//!
//! ```text
//! sources ─► main_loop ─► dataplane
//!                └─► Snapshot ─► health, metrics, flows, control, reporters
//! ```
//!
//! The loop has a thread of its own. The watches and the readers share another, so no commit delays the
//! answer to a probe, and no slow client delays a commit.

pub mod boot_report;
pub mod control;
pub mod files;
pub mod flows;
mod health;
mod heap;
mod http;
pub mod main_loop;
mod metrics;
mod reporters;
mod run;
mod snapshot;
pub mod sources;
pub mod state;

pub use run::{Config, Error, run};
pub use snapshot::{Snapshot, latest};
