//! Denied packets as flows: from NFLOG and conntrack, through names and reasons, into a store of the recent ones.

mod enrich;
pub(crate) mod history;
pub(crate) mod nflog;
pub(crate) mod open;
mod packet;
mod record;
pub(crate) mod store;

pub use record::{End, Flow, Line, Record, Verdict};
