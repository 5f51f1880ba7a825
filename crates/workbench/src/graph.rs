//! Graphs of what may connect, and of the declarations behind that.

mod builder;
mod connections;
mod declarations;
mod model;
mod references;

pub use connections::connections;
pub use declarations::declarations;
pub use model::{Edge, Graph, Node, Status};
