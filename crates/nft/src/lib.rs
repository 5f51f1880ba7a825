//! Typed nftables tables: their text and JSON, the difference between two,
//! and a tracer that walks a packet through one.
//!
//! This crate knows nothing of Kubernetes and does no I/O. It covers the part of nftables that
//! podfence writes; whatever else is read back from the kernel becomes a `Foreign` variant,
//! which equals nothing that podfence would write.

mod diff;
mod journal;
mod json;
mod op;
mod rule;
mod table;
mod text;
mod trace;

pub use diff::{Diff, ElementChange};
pub use journal::JournaledTable;
pub use json::json;
pub use op::Op;
pub use rule::{
    Action, AddressType, Comment, EtherType, Family, Key, Limit, Mac, Match, Name, Priority, Rule, Side,
    Transport, Verdict, protocol,
};
pub use table::{
    Base, Chain, Element, Hook, METER_MEMORY, METER_SIZE, RECENT_TIME, Set, SetKind, Table, TableFamily,
    TableId, TaggedPair, UNBOUNDED_SIZE,
};
pub use trace::{Packet, Trace, Tracer, trace};
