//! YAML and JSON manifests as trees that keep their lines.

mod documents;
mod tree;

pub use documents::Documents;
pub use tree::{Shape, Tree};
