//! Answers questions about policies, and renders the answers.
//!
//! ```text
//! files, a cluster ─► inventory ─► pod_classes ─┬─► the evaluator ─► explain, test, suggest ─┬─► render
//!                                               └─► matrix ────────► reach, diff, graph, lint ┘
//! ```
//!
//! One connection is evaluated by the evaluator that packets are tested against. The matrix evaluates whole
//! sets of ports at once, and is tested against the evaluator.

pub mod addressing;
mod citation;
mod clauses;
mod cluster_names;
mod describe;
pub mod diff;
mod dns;
pub mod draft;
pub mod endpoints;
pub mod explain;
pub mod graph;
mod implication;
mod intervals;
pub mod inventory;
mod label_index;
pub mod limits;
pub mod lint;
pub mod matrix;
pub mod pod_classes;
mod ports;
pub mod reach;
pub mod render;
mod samples;
pub mod suggest;
pub mod test;
mod verdicts;
