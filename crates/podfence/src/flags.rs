//! The flags that several commands share. A flag of one command alone is in that command's module.

mod agent;
mod agent_settings;
mod common;
mod enforcement;
mod host;
mod kube_router;
mod logging;
mod pod_filter;
mod remote;
mod trusted;
pub mod values;

pub use agent::{AgentFlags, Credentials};
pub use agent_settings::AgentOptions;
pub use common::{NodeName, Output, Report, RunDir, Switch, usage};
pub use enforcement::Enforcement;
pub use host::{EtcDir, StateFolder};
pub use logging::Logging;
pub use pod_filter::PodFilter;
pub use remote::{AgentSearch, Identity, KubeContext, Nodes, Remote};
