//! Reads a cluster once, from files or from an API server.
//!
//! Only policies are validated. Of any other object the inventory takes what it can understand, and
//! warns of the rest.

mod agent;
mod builder;
mod details;
mod extractor;
mod listing;
mod model;
mod patches;
mod policies;
mod routing;
mod services;
mod unknown;
mod workloads;

pub use builder::InventoryBuilder;
pub use listing::{Lister, Scope};
pub use loader::ObjectRef;
pub use model::*;
pub use unknown::GapSource;
