//! The agent's DaemonSet, and those of its flags that change verdicts.

use std::{collections::BTreeMap, net::IpAddr, ops::RangeInclusive};

use policy::{AddressSet, MemoryLimit, Selector};

pub const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

#[derive(Clone, Debug, PartialEq, Eq, educe::Educe)]
#[educe(Default)]
pub struct AgentSettings {
    /// They pass every pod's ingress.
    pub trusted_sources: AddressSet,
    pub allow_ping: bool,
    #[educe(Default = NODE_PORTS)]
    pub node_ports: RangeInclusive<u16>,
    /// A pod may reach these on its own node.
    pub open_node_ports: Option<RangeInclusive<u16>>,
    pub audit: bool,
    /// `None` if neither a DaemonSet nor a flag says.
    pub dns_servers: Option<Vec<IpAddr>>,
    pub memory_limit: MemoryLimit,
    /// Why the agent may have other settings than these.
    pub doubt: Option<String>,
    /// Why some node may have no agent.
    pub absence: Option<String>,
}

/// How a DaemonSet starts the agent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AgentContainer {
    /// Those after the program's name.
    pub args: Vec<String>,
    /// `None` for a value that is in another object.
    pub env: BTreeMap<String, Option<String>>,
    /// `envFrom` or a patch may set any other.
    pub has_more_env: bool,
    /// The DaemonSet removes podfence from the nodes.
    pub is_idle: bool,
    pub nodes: Selector,
}
