//! The local socket, on which `podfence status`, `flows`, `pause` and `wait` reach the agent.

mod learned;
pub(crate) mod server;
pub mod socket;
pub mod status;
