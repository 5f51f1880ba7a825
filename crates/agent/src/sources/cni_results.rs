//! The container runtime's cache of CNI results, which has one for each sandbox.
//!
//! The runtime writes one about 150 ms before a pod's first instruction, and half a second
//! before the API shows the address. A result can hold the pod's annotations, so no part of one is
//! ever logged.

mod kindnet;
mod result;
mod watch;

pub use result::parse;
pub use watch::watch;
