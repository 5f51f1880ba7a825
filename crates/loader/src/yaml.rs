//! YAML and JSON as trees that keep their lines.

mod parser;
mod tree;

pub(crate) use parser::Documents;
pub use tree::{Shape, Tree};
