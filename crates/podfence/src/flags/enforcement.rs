//! The flags that become the compiler's settings.

use std::ops::RangeInclusive;

use clap::{Args, ValueEnum};
use compiler::{Mode, Settings};
use policy::{AddressSet, MemoryLimit};

use super::{
    Switch, trusted,
    values::{self, Addresses, Cidrs},
};

/// What changes verdicts, and so the table.
#[derive(Args)]
#[command(next_help_heading = "Enforcement")]
pub struct Enforcement {
    /// What happens to a packet that policy denies
    #[arg(long, env = "PODFENCE_DENY_ACTION", value_name = "ACTION", default_value = "drop")]
    deny_action: DenyAction,

    /// Whether a pod is closed until its policies are in place, while the cluster has any policy
    #[arg(long, env = "PODFENCE_NEW_PODS", value_name = "STATE", default_value = "closed")]
    new_pods: NewPods,

    /// This node's pod ranges [default: the Node's spec.podCIDRs]
    #[arg(long, env = "PODFENCE_POD_CIDRS", value_name = "CIDR,...", value_parser = values::cidrs)]
    pod_cidrs: Vec<Cidrs>,

    /// Cut open connections that a change denies
    #[arg(long, env = "PODFENCE_REVOKE_CONNECTIONS", switch = (), default_value = "true")]
    revoke_connections: bool,

    /// The bit of the conntrack mark that cuts them
    #[arg(long, env = "PODFENCE_REVOCATION_MARK", value_name = "BIT", default_value = "0x10000000", value_parser = values::bit)]
    revocation_mark: u32,

    /// Let ICMP echo through, whatever the policies say
    #[arg(long, env = "PODFENCE_ALLOW_PING", switch = ())]
    allow_ping: bool,

    /// Let broadcast and multicast reach every pod, whatever its ingress rules say
    #[arg(long, env = "PODFENCE_ALLOW_MULTICAST", switch = ())]
    allow_multicast: bool,

    /// Let pods reach the node-port range on their own node, whatever their egress rules say
    #[arg(long, env = "PODFENCE_ALLOW_NODE_PORTS", switch = ())]
    allow_node_ports: bool,

    /// The range that --allow-node-ports opens
    #[arg(
        long,
        env = "PODFENCE_SERVICE_NODE_PORT_RANGE",
        value_name = "FIRST-LAST",
        default_value = values::NODE_PORTS,
        allow_hyphen_values = true,
        value_parser = values::port_range
    )]
    pub service_node_port_range: RangeInclusive<u16>,

    /// The node's address or dual-stack pair, where that range is opened [default: from the Node]
    #[arg(long, env = "PODFENCE_NODE_IP", value_name = "IP[,IP]", value_parser = values::node_ips)]
    node_ip: Option<Addresses>,

    /// Sources that may always reach pods; `!` before an entry carves it out
    #[arg(long, env = "PODFENCE_TRUSTED_CIDRS", value_name = "CIDR,...", value_parser = trusted::parse)]
    trusted_cidrs: Option<AddressSet>,

    /// Sources that pods may send from besides their own, as router and VPN pods do
    #[arg(long, env = "PODFENCE_ALLOW_SOURCE_CIDRS", value_name = "CIDR,...", value_parser = values::cidrs)]
    allow_source_cidrs: Vec<Cidrs>,

    /// DNS servers whose answers count for domain rules beside the cluster's DNS pods, such as a node-local cache
    #[arg(long, env = "PODFENCE_DNS_SERVERS", value_name = "IP,...", value_parser = values::dns_servers)]
    dns_servers: Vec<Addresses>,

    /// Hold a DNS answer until a domain rule's addresses are open, so that no first packet is lost
    #[arg(long, env = "PODFENCE_HOLD_DNS_ANSWERS", switch = (), default_value = "true")]
    hold_dns_answers: bool,

    /// Record what would be denied, and let it through
    #[arg(long, env = "PODFENCE_AUDIT", switch = ())]
    audit: bool,

    /// How many denied packets of one sender are recorded in a second, or 0 for none
    #[arg(long, env = "PODFENCE_FLOW_RATE", value_name = "PACKETS", default_value_t = Settings::FLOW_RATE, value_parser = clap::value_parser!(u32).range(..=100_000))]
    flow_rate: u32,

    /// Count the connections that each policy rule allows
    #[arg(long, env = "PODFENCE_COUNT_RULES", switch = ())]
    count_rules: bool,

    /// The memory limit of the agent's container, from which the node's budget for policies is derived
    #[arg(long, env = "PODFENCE_MEMORY_LIMIT", value_name = "BYTES", default_value = "512Mi", value_parser = values::memory_limit)]
    memory_limit: MemoryLimit,
}

#[derive(Clone, Copy, ValueEnum)]
enum DenyAction {
    Drop,
    Reject,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum NewPods {
    Closed,
    Open,
}

impl Enforcement {
    pub fn settings(&self) -> Settings {
        Settings {
            deny_action: match self.deny_action {
                DenyAction::Drop => compiler::DenyAction::Drop,
                DenyAction::Reject => compiler::DenyAction::Reject,
            },
            allow_ping: self.allow_ping,
            allow_multicast: self.allow_multicast,
            open_node_ports: self.allow_node_ports.then(|| self.service_node_port_range.clone()),
            allowed_sources: self.allow_source_cidrs.concat(),
            trusted_sources: self.trusted_cidrs.clone().unwrap_or_default(),
            node_addresses: self.node_ip.clone().unwrap_or_default(),
            pod_ranges: self.pod_cidrs.concat(),
            close_unclaimed: self.new_pods == NewPods::Closed,
            revocation_mark: self.revoke_connections.then_some(self.revocation_mark),
            mode: if self.audit { Mode::Audit } else { Mode::Enforce },
            flow_rate: self.flow_rate,
            count_rules: self.count_rules,
            dns_servers: self.dns_servers.concat(),
            hold_dns_answers: self.hold_dns_answers,
            memory_limit: self.memory_limit,
        }
    }
}
