//! What `suggest` prints.

use policy::Policy;

#[derive(Default)]
pub struct Suggestion {
    pub policies: Vec<Policy>,
    /// Those that admit a node's tunnel address, and so every client of a node port.
    pub from_tunnels: Vec<Policy>,
    pub cluster_policy_version: String,
    pub notes: Vec<String>,
    /// The index of each flow that the first do not allow, and why.
    pub skipped: Vec<(usize, String)>,
}
