//! Answers questions about policies. It knows no Kubernetes type and does no I/O.
//!
//! ```text
//! Inventory ─► Scene ─┬─► the evaluator ─► explain, suggest
//!                     └─► Matrix ────────► reach, diff, graph, lint
//! ```
//!
//! One connection is judged by the evaluator that packets are tested against. The matrix judges whole
//! sets of ports at once, and is tested against the evaluator.

mod addressing;
mod diff;
mod ends;
pub mod explain;
pub mod graph;
pub mod lint;
mod logic;
mod matrix;
mod ports;
mod proposal;
mod reach;
mod scene;
pub mod suggest;
mod words;

pub use addressing::{Addressing, Family};
pub use diff::{Diff, diff};
pub use ends::{NoAnswer, Wanted};
pub use matrix::Matrix;
pub use ports::Ports;
pub use reach::{Connection, Endpoint, reach};
pub use scene::Scene;
pub use words::Citation;
