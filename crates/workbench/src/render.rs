//! The output formats of each command.

pub mod diff;
pub mod explain;
pub mod graph;
pub mod lint;
pub mod reach;
pub mod suggest;
pub mod test;
mod text;

pub use text::{Out, count};
