//! YAML and JSON as trees that keep their lines.

mod bulk;
mod json;
mod parser;
mod tree;

pub(crate) use parser::Documents;
pub use tree::{Shape, Tree};
