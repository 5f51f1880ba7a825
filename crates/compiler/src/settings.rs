//! What an operator can change about the table.

use std::{net::IpAddr, ops::RangeInclusive};

use ipnet::IpNet;
use policy::AddressSet;

#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// Unless empty, these replace the Node's pod ranges.
    pub pod_ranges: Vec<IpNet>,
    /// Whether addresses in the pod ranges that no pod has claimed are closed.
    pub close_unclaimed: bool,
    /// The bit of the conntrack mark that cuts a connection, if connections are revoked.
    pub revocation_mark: Option<u32>,
}

impl Settings {
    pub const REVOCATION_MARK: u32 = 0x1000_0000;
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            deny_action: DenyAction::default(),
            allow_ping: false,
            allow_multicast: false,
            open_node_ports: None,
            allowed_sources: Vec::new(),
            trusted_sources: AddressSet::default(),
            node_addresses: Vec::new(),
            pod_ranges: Vec::new(),
            close_unclaimed: true,
            revocation_mark: Some(Self::REVOCATION_MARK),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DenyAction {
    #[default]
    Drop,
    Reject,
}
