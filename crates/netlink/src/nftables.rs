//! Commits to nftables tables, and reads them back.
//!
//! ```text
//! Op ─► encode ─► batch                Rule ◄─► lower, lift ◄─► Expr ◄─► attributes
//! Table ◄─ read ◄─ dumps            Element ◄─► element ◄─► attributes
//! ```

pub(crate) mod attributes;
mod batch;
pub(crate) mod connection;
pub(crate) mod element;
pub(crate) mod encode;
mod expr;
mod lift;
mod lower;
pub(crate) mod monitor;
pub(crate) mod probe;
pub(crate) mod read;
pub(crate) mod stateful;
