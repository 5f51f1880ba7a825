//! What the agent writes to the API server.

pub(crate) mod events;
pub(crate) mod node;
