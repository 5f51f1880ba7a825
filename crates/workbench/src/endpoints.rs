//! Resolves the source, the destination and the port that a user names, and the way between them.

mod destination;
mod endpoint;
mod labels;
mod name;
mod nat;
mod port_spec;
mod resolver;
mod service_lb;

pub(crate) use destination::{Destination, with_ports};
pub(crate) use endpoint::{Endpoint, Member};
pub use labels::admit_absent_pods;
pub(crate) use labels::misspelling;
pub(crate) use name::looks_like_domain_name;
pub use name::namespaces_for;
pub(crate) use nat::Route;
pub use port_spec::PortSpec;
pub use resolver::NoAnswer;
pub(crate) use resolver::{Resolved, Resolver};
