//! Kubernetes objects as events of the model. No other crate knows a Kubernetes type.
//!
//! ```text
//! API server ─► api ───┐
//!                      ├─► objects (only the needed fields) ─► Update
//! manifests ──► files ─┘
//! CNI results ► records ─► live sandboxes
//! ```

pub mod api;
mod fault;
pub mod files;
mod objects;
pub mod records;
mod taints;

use std::time::Instant;

use policy::{Event, Kind};
pub use taints::TaintEdits;

/// Where a source sends what it learns.
pub trait Sink: Send + Sync + 'static {
    /// Events to be applied together.
    fn update(&self, update: Update);

    /// Counts objects that were seen, and how many of them changed nothing in the model.
    fn count(&self, kind: Kind, seen: usize, filtered: usize);

    /// The API server has answered about a kind, whether or not with news.
    fn heard(&self, kind: Kind);

    /// The source cannot be read (`Some`), or can again. `kind` is `None` for files.
    fn trouble(&self, kind: Option<Kind>, cause: Option<String>);
}

#[derive(Debug)]
pub struct Update {
    pub events: Vec<Event>,
    /// The kinds of which the model is complete once these events are applied.
    pub completes: Vec<Kind>,
    /// When the news arrived, before any decoding.
    pub received: Instant,
}
