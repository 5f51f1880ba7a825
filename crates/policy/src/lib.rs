//! The model of a cluster that verdicts rest on, a slow, obvious evaluator of it, and
//! Kubernetes' rules for [`names`].
//!
//! This crate knows no Kubernetes type and does no I/O. [`Cluster::evaluate`] is the
//! reference that the engine, the table and real packets are tested against.

mod address;
mod audit;
mod domain;
mod evaluate;
mod footprint;
mod id;
mod interner;
mod memory;
mod model;
pub mod names;
mod node_ip;
mod port;
mod rule;
mod selector;

pub use address::{AddressError, AddressSet, Block, parse_address, parse_cidr, step};
pub use audit::{ENFORCE_LABEL, NamespaceAudits};
pub use domain::{DomainError, DomainName, DomainPattern};
pub use evaluate::{Cluster, Decision, Flow, FlowEndpoint, Location, ResolvedFlow, Verdict};
pub use id::{ById, Id, Kind, Name};
pub use interner::Interner;
pub use memory::MemoryLimit;
pub use model::{Event, Namespace, Node, Phase, Pod, Precedence, Sandbox, Uid};
pub use node_ip::{NodeIpError, parse_node_ips};
pub use port::{NamedPort, Port, Protocol};
pub use rule::{Action, Direction, Origin, Peer, PerDirection, Policy, Rule, Tier};
pub use selector::{Labels, NAMESPACE_NAME_LABEL, Operator, PodSelector, Requirement, Selector};
