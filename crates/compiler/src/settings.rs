//! What an operator can change about the table.

use std::ops::RangeInclusive;

use ipnet::IpNet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub deny_action: DenyAction,
    pub allow_ping: bool,
    pub allow_multicast: bool,
    /// The ports on their own node that pods may reach whatever their egress rules say.
    pub open_node_ports: Option<RangeInclusive<u16>>,
    /// Sources that need not pass the reverse-path check.
    pub allowed_sources: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DenyAction {
    #[default]
    Drop,
    Reject,
}
