//! Resolves the source, the destination and the port that a user names.

mod destination;
mod endpoint;
mod name;
mod port_spec;
mod resolver;

pub(crate) use destination::Entry;
pub(crate) use endpoint::{Endpoint, Member};
pub use name::namespace_for;
pub use port_spec::PortSpec;
pub use resolver::NoAnswer;
pub(crate) use resolver::{Resolved, Resolver};
