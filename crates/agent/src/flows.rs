//! Denied packets as flows: from NFLOG, through names and reasons, into a store of the recent ones.

mod enrich;
pub(crate) mod nflog;
mod record;
pub(crate) mod store;

pub use record::{End, Flow, Line, Record, Verdict};
