//! Cuts the open connections that a change denies.
//!
//! ```text
//! Reconciler ─► queue ─► pending: the table's copy, and the scope of its changes ─► scanner ─► dumps, marks
//!                                                       conntrack's events ─► tracked ─┘
//! ```

mod bloom;
pub(crate) mod pending;
pub(crate) mod queue;
pub(crate) mod scanner;
mod scope;
mod tracer;
mod tracked;
