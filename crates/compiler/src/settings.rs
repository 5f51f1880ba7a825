//! What an operator can change about the table.

use std::{net::IpAddr, ops::RangeInclusive};

use ipnet::IpNet;
use policy::AddressSet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub deny_action: DenyAction,
    pub allow_ping: bool,
    pub allow_multicast: bool,
    /// The ports on their own node that pods may reach whatever their egress rules say.
    pub open_node_ports: Option<RangeInclusive<u16>>,
    /// Sources that need not pass the reverse-path check.
    pub allowed_sources: Vec<IpNet>,
    /// Sources that pass every pod's ingress.
    pub trusted_sources: AddressSet,
    /// Unless empty, these replace the addresses that the cluster knows the node by.
    pub node_addresses: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DenyAction {
    #[default]
    Drop,
    Reject,
}
