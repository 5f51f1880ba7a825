//! The flags that several commands share.

mod agent;
mod kube_router;
mod logging;
mod trusted;
pub mod values;

use std::{env, ops::RangeInclusive, path::PathBuf};

pub use agent::{AgentFlags, Credentials};
use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser, error::ErrorKind};
use compiler::{Mode, Settings};
pub use kube_router::KubeRouter;
pub use logging::Logging;
use policy::{AddressSet, Name};

use self::values::{Addresses, Cidrs, or_unset};

/// A value that may be given as the empty string, as kube-router's flags may. The alias keeps
/// clap from taking it for a flag whose value can be left out.
pub type Unsettable<T> = Option<T>;

#[derive(Args)]
pub struct NodeName {
    /// The node to enforce for [default: the NODE_NAME variable]
    #[arg(long, alias = "hostname-override", env = "PODFENCE_NODE_NAME", value_name = "NAME", value_parser = or_unset(values::node_name))]
    node_name: Option<Unsettable<Name>>,

    /// The last resort, in kube-router's place.
    #[arg(skip)]
    host_name: Option<String>,
}

impl NodeName {
    pub fn get(&self) -> Result<Name, clap::Error> {
        let variable = env::var("NODE_NAME").ok().filter(|text| !text.is_empty());
        let (text, source) = match (self.node_name.clone().flatten(), &variable, &self.host_name) {
            (Some(name), ..) => return Ok(name),
            (_, Some(text), _) => (text, "NODE_NAME"),
            (.., Some(text)) => (text, "the host's name"),
            _ => return Err(usage("no node name: give --node-name, or set NODE_NAME".into())),
        };
        values::node_name(text).map_err(|cause| usage(format!("invalid value {text:?} in {source}: {cause}")))
    }
}

#[derive(Args)]
pub struct RunDir {
    /// The folder of the agent's local socket
    #[arg(long, env = "PODFENCE_RUN_DIR", value_name = "FOLDER", default_value = "/run/podfence")]
    pub run_dir: PathBuf,
}

#[derive(Args)]
pub struct Report {
    /// Lines for people, or JSON for programs
    #[arg(short, long, env = "PODFENCE_OUTPUT", value_name = "FORMAT", default_value = "text")]
    pub output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

/// An error that exits as a bad flag does.
pub fn usage(message: String) -> clap::Error {
    clap::Error::raw(ErrorKind::ValueValidation, message + "\n")
}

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

    /// Let broadcast and multicast reach pods while one of them is isolated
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

    /// Sources that pods may send from although no route leads back, as router and VPN pods do
    #[arg(long, env = "PODFENCE_ALLOW_SOURCE_CIDRS", value_name = "CIDR,...", value_parser = values::cidrs)]
    allow_source_cidrs: Vec<Cidrs>,

    /// Record what would be denied, and let it through
    #[arg(long, env = "PODFENCE_AUDIT", switch = ())]
    audit: bool,

    /// How many denied packets of one sender are recorded in a second, or 0 for none
    #[arg(long, env = "PODFENCE_FLOW_RATE", value_name = "PACKETS", default_value_t = Settings::FLOW_RATE, value_parser = clap::value_parser!(u32).range(..=100_000))]
    flow_rate: u32,

    /// Count the connections that each policy rule allows
    #[arg(long, env = "PODFENCE_COUNT_RULES", switch = ())]
    count_rules: bool,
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
        }
    }
}

pub trait Switch {
    /// Makes a boolean flag that comes bare or as `--flag=false`. Clap's derive calls it by name.
    fn switch(self, _: ()) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, (): ()) -> Self {
        self.action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value("false")
            .required(false)
            .hide_possible_values(true)
    }
}
