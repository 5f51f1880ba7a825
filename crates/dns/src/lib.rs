//! Reads one pod's lookups from its packets, and keeps what they have opened. It does no I/O.
//!
//! ```text
//! Packet ─► Exchanges: TCP's streams, and the questions that wait ─► Answer ─► Cache ─► Opening
//! ```
//!
//! Whoever gives it an answer's packet vouches for the server.

mod address;
mod cache;
mod exchanges;
mod message;
mod packet;
mod stream;

pub use cache::{Cache, GRACE, LONGEST_TTL, Learned, Limits, Opening, Outcome, Patterns};
pub use exchanges::Exchanges;
pub use message::Answer;
pub use packet::{Packet, Transport};
