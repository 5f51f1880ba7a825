//! Kubernetes API objects, watches and requests.
//!
//! ```text
//! API server ─► watch ─► objects (only the needed fields) ─► Update ─► Sink
//! ```
//!
//! The watches read slim types of their own, which keeps the agent small. Single requests use
//! `kube::Api` with the types of `k8s-openapi`, and each has a module that is named for it.

mod access_review;
mod backlog;
mod client;
mod discovery;
mod error;
mod events;
mod exec;
pub mod fault;
mod names;
mod node;
pub mod objects;
mod pod_events;
mod remote_agents;
mod rollout;
mod sink;
mod taints;
mod uninstall;
pub mod watch;

pub use backlog::Backlog;
pub use client::{Api, Overrides, workstation_client};
pub use discovery::served_versions;
pub use error::{ConnectError, RequestError};
pub use kube::Client;
pub use names::Names;
pub use objects::DEFAULT_NAMESPACE;
pub use pod_events::PodEvent;
pub use remote_agents::{RemoteAgent, RemoteAgents};
pub use sink::{Sink, Source, Update};
pub use taints::TaintEdits;
