//! YAML and JSON manifests as trees that keep their lines.
//!
//! It is a crate of its own so that a release can compile it for speed, and the rest for size.

mod documents;
mod tree;

pub use documents::{Documents, Error};
pub use tree::{Shape, Step, Tree};
