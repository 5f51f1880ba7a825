//! Opens the addresses that trusted servers give to pods with a domain rule.
//!
//! ```text
//! NFLOG ─► reader: a fair queue ─► clients: a cache for each pod ─► commands ─► the tables' sets
//!             └─► held answers, sent on      ▲  ▲  └─► the conntrack scanner, flows and status
//!                  the main loop ─► learner ─┘  └─ sweeper ◄─ conntrack
//! ```
//!
//! Only the main loop commits, and only to delete. So no answer waits for a commit.

mod clients;
mod commands;
mod learner;
mod queue;
mod reader;
mod sweeper;

pub use self::clients::DnsLookups;
pub(crate) use self::learner::Learner;
