//! The kinds that podfence reads, each with only the fields that a verdict rests on. A kind has a
//! module of its own, and the `peers`, `ports` and `selector` of both kinds of policy are side by side.
//!
//! Go reads `null` as a field's absence, so every field here is an `Option`.

mod cluster_network_policy;
mod metadata;
mod namespace;
mod network_policy;
mod node;
mod object;
mod peers;
mod pod;
mod ports;
mod selector;

pub use cluster_network_policy::ClusterNetworkPolicy;
pub use metadata::Metadata;
pub use namespace::Namespace;
pub use network_policy::{MOST_ENTRIES, NetworkPolicy};
pub use node::Node;
pub use object::{DEFAULT_NAMESPACE, Object, Rejected};
pub(crate) use pod::protobuf::decode_pod;
pub use pod::{Pod, Time, past_a_limit};
pub use selector::LabelSelector;
