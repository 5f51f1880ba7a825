//! What the agent writes to the API server and to its state folder.

pub(crate) mod events;
pub(crate) mod node;
pub(crate) mod pod_events;
pub(crate) mod state;
