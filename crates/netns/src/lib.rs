//! Builds nodes and pods out of network namespaces, and probes them with real packets.
//!
//! It runs no other program, and never touches the namespace that it was started in. The
//! namespaces have no names and end with their last handle, so nothing is left behind.

pub mod dns;
mod links;
mod namespace;
mod node;
mod probe;
mod wire;

pub use namespace::{Netns, become_root_of_new_user_namespace, private_tmpfs};
pub use node::{BRIDGE, Host, Node, POD_LINK, Wiring};
pub use probe::{Outcome, Probe, Prober, Service};
