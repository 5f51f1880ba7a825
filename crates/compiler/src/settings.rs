//! What an operator can change about the table.

use std::{net::IpAddr, ops::RangeInclusive};

use engine::Engine;
use ipnet::IpNet;
use policy::{AddressSet, MemoryLimit, Name};

#[derive(Clone, Debug, PartialEq, Eq, educe::Educe)]
#[educe(Default)]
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
    #[educe(Default = true)]
    pub close_unclaimed: bool,
    /// The bit of the conntrack mark that cuts a connection, if connections are revoked.
    #[educe(Default = Some(Settings::REVOCATION_MARK))]
    pub revocation_mark: Option<u32>,
    pub mode: Mode,
    /// How many denied packets of one sender are logged in a second. With 0, none is.
    #[educe(Default = Settings::FLOW_RATE)]
    pub flow_rate: u32,
    /// Whether each rule that accepts has a counter.
    pub count_rules: bool,
    /// Trusted beside the cluster's DNS pods.
    pub dns_servers: Vec<IpAddr>,
    /// Whether an answer by UDP waits until its addresses are open.
    #[educe(Default = true)]
    pub hold_dns_answers: bool,
    /// That of the agent's container.
    pub memory_limit: MemoryLimit,
}

impl Settings {
    pub const REVOCATION_MARK: u32 = 0x1000_0000;
    pub const FLOW_RATE: u32 = 20;

    /// An engine for the enforced table of a node.
    pub fn engine(&self, node: Name) -> Engine {
        Engine::new(node, self.pod_ranges.clone()).with_budget(self.memory_limit.for_table())
    }

    /// Those of the table that evaluates the audited policies too.
    #[must_use]
    pub fn for_audit_table(&self) -> Self {
        Self {
            mode: Mode::AuditTable,
            close_unclaimed: false,
            revocation_mark: None,
            count_rules: false,
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DenyAction {
    #[default]
    Drop,
    Reject,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    /// What would be denied is recorded and let through.
    Audit,
    /// The same in a second table, whose hooks come after those of the first.
    AuditTable,
}
