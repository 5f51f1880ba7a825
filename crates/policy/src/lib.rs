//! The model of a cluster that verdicts rest on, and a slow, obvious evaluator of it.
//!
//! This crate knows no Kubernetes type and does no I/O. [`Cluster::evaluate`] is the
//! reference that the engine, the table and real packets are tested against.

mod address;
mod evaluate;
pub mod inventory;
mod model;
mod node_ip;
mod pool;
mod port;
mod rule;
mod selector;

pub use address::{AddressError, AddressSet, Block, parse_address, parse_cidr, step};
pub use evaluate::{Cluster, End, Flow, Location, Party, Question, Verdict};
pub use model::{Event, Id, Kind, Name, Namespace, Node, Phase, Pod, Sandbox, Seniority, Uid};
pub use node_ip::{NodeIpError, parse_node_ips};
pub use pool::Pool;
pub use port::{NamedPort, Port, Protocol};
pub use rule::{Action, Direction, Origin, Peer, PerDirection, Policy, Rule, Tier};
pub use selector::{Labels, NAMESPACE_NAME_LABEL, Operator, PodSelector, Requirement, Selector};
