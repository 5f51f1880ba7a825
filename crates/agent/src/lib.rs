//! The agent: sources feed one main loop, which applies the tables and publishes a snapshot.
//!
//! ```text
//! sources ─► queue ─► main_loop ─► dataplane
//!                         └─► Snapshot ─► health, metrics, flows, control, reporters
//! ```
//!
//! The loop, the watches and the listeners each have a thread, so no commit or list delays the
//! answer to a probe, and no client delays a commit.

pub mod boot_report;
mod connections;
pub mod control;
pub mod files;
pub mod flows;
mod health;
mod heap;
mod http;
pub mod logs;
pub mod main_loop;
mod metrics;
pub mod queue;
mod reporters;
mod run;
mod runtime_thread;
mod snapshot;
pub mod sources;
pub mod state;

pub use run::{Config, Error, run};
pub use snapshot::{Snapshot, fault_line, latest};
