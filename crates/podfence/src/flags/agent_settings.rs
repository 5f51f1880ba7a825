//! The agent's flags as the workbench takes them: from its own command line, or else from the DaemonSet.

use std::{ops::RangeInclusive, sync::Arc};

use clap::{Args, Command, FromArgMatches};
use itertools::Itertools;
use policy::{AddressSet, MemoryLimit, Node};
use workbench::inventory::{AgentContainer, AgentSettings, Inventory, NODE_PORTS, ObjectRef};

use super::{
    Switch, trusted,
    values::{self, Addresses},
};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "The agent's flags [default: as its DaemonSet has them]")]
pub struct AgentOptions {
    /// Sources that may always reach pods; `!` before an entry carves it out
    #[arg(long, env = "PODFENCE_TRUSTED_CIDRS", value_name = "CIDR,...", value_parser = trusted::parse)]
    trusted_cidrs: Option<AddressSet>,

    /// ICMP echo passes
    #[arg(long, env = "PODFENCE_ALLOW_PING", switch = (), default_value = None)]
    allow_ping: Option<bool>,

    /// Pods reach the node ports on their own node
    #[arg(long, env = "PODFENCE_ALLOW_NODE_PORTS", switch = (), default_value = None)]
    allow_node_ports: Option<bool>,

    /// The cluster's node ports [default: 30000-32767]
    #[arg(long, env = "PODFENCE_SERVICE_NODE_PORT_RANGE", value_name = "FIRST-LAST", allow_hyphen_values = true, value_parser = values::port_range)]
    service_node_port_range: Option<RangeInclusive<u16>>,

    /// DNS servers whose answers count for domain rules beside the cluster's DNS pods
    #[arg(long, env = "PODFENCE_DNS_SERVERS", value_name = "IP,...", value_parser = values::dns_servers)]
    dns_servers: Option<Vec<Addresses>>,

    /// The agent denies nothing
    #[arg(long, env = "PODFENCE_AUDIT", switch = (), default_value = None)]
    audit: Option<bool>,

    /// The agent's memory limit, from which the budgets for policies are derived [default: 512Mi]
    #[arg(long, env = "PODFENCE_MEMORY_LIMIT", value_name = "BYTES", value_parser = values::memory_limit)]
    memory_limit: Option<MemoryLimit>,
}

impl AgentOptions {
    pub fn settings(&self, Inventory { daemon_sets, cluster, .. }: &Inventory) -> AgentSettings {
        let running = || daemon_sets.iter().filter(|(_, each)| !each.is_idle);
        let all = Vec::from_iter(running().map(|(id, container)| self.over(id, container)).dedup());
        let first = all.first().cloned().unwrap_or_else(|| self.or(Self::default()));
        let doubt = all.get(1).map(|_| {
            let ids = running().map(|(id, _)| id).join(" and ");
            format!("{ids} give the agent different flags, and the first is taken")
        });
        let has_agent = |node: &&Arc<Node>| running().any(|(_, each)| each.nodes.matches(&node.labels));
        let bare = cluster.nodes.values().find(|node| !daemon_sets.is_empty() && !has_agent(node));
        let absence = match daemon_sets.iter().find(|(_, each)| each.is_idle) {
            Some((id, _)) => Some(format!("{id} removes podfence, so nothing may be enforced")),
            None => bare.map(|node| {
                format!("the agent's nodeSelector leaves out {}, where nothing may be enforced", node.id)
            }),
        };
        let audit = first.audit && all.iter().all(|each| each.audit);
        AgentSettings { doubt: doubt.or(first.doubt), absence, audit, ..first }
    }

    fn over(&self, id: &ObjectRef, container: &AgentContainer) -> AgentSettings {
        let command = Self::augment_args(Command::new("").no_binary_name(true));
        let mut parser = command.clone().mut_args(|flag| flag.env(None));
        // With no command it stands in for kube-router.
        let is_kube_router = container.args.first().is_none_or(|first| first != "agent");
        let by_default = is_kube_router.then_some(true);
        let dns_servers = Some(Vec::new());
        let mut written =
            Self { allow_ping: by_default, allow_node_ports: by_default, dns_servers, ..Self::default() };
        let mut unknown = Vec::new();
        for flag in command.get_arguments() {
            let name = format!("--{}", flag.get_long().unwrap_or_default());
            let variable = flag.get_env().unwrap_or_default().to_string_lossy();
            let is_switch = flag.is_require_equals_set();
            let mut words = words_for(&name, is_switch, &container.args);
            match container.env.get(&*variable) {
                _ if !words.is_empty() => {}
                Some(Some(value)) if value.is_empty() => continue,
                Some(Some(value)) => words.push(format!("{name}={value}")),
                None if !container.has_more_env => continue,
                _ => {}
            }
            // Only the list of servers adds up.
            if flag.get_id() != "dns_servers" {
                words.drain(..words.len().saturating_sub(1));
            }
            let matches = (!words.is_empty()).then(|| parser.try_get_matches_from_mut(words));
            let is_read = matches.is_some_and(|matches| {
                matches.and_then(|matches| written.update_from_arg_matches(&matches)).is_ok()
            });
            if !is_read && !self.has(flag.get_id().as_str()) {
                unknown.push(name);
            }
        }
        // A patch may take the flag away, and then it is safer to take policies as enforced.
        written.audit = written.audit.filter(|_| !container.has_more_env);
        let doubt = (!unknown.is_empty()).then(|| {
            format!(
                "{id} does not show its {}, so the default is taken: give it to this command",
                unknown.join(", ")
            )
        });
        AgentSettings { doubt, ..self.or(written) }
    }

    fn has(&self, id: &str) -> bool {
        match id {
            "trusted_cidrs" => self.trusted_cidrs.is_some(),
            "allow_ping" => self.allow_ping.is_some(),
            "allow_node_ports" => self.allow_node_ports.is_some(),
            "service_node_port_range" => self.service_node_port_range.is_some(),
            "dns_servers" => self.dns_servers.is_some(),
            "audit" => self.audit.is_some(),
            _ => self.memory_limit.is_some(),
        }
    }

    fn or(&self, other: Self) -> AgentSettings {
        let own = self.clone();
        let node_ports = own.service_node_port_range.or(other.service_node_port_range).unwrap_or(NODE_PORTS);
        let are_open = own.allow_node_ports.or(other.allow_node_ports).unwrap_or_default();
        AgentSettings {
            trusted_sources: own.trusted_cidrs.or(other.trusted_cidrs).unwrap_or_default(),
            allow_ping: own.allow_ping.or(other.allow_ping).unwrap_or_default(),
            open_node_ports: are_open.then(|| node_ports.clone()),
            node_ports,
            audit: own.audit.or(other.audit).unwrap_or_default(),
            dns_servers: own.dns_servers.or(other.dns_servers).map(|lists| lists.concat()),
            memory_limit: own.memory_limit.or(other.memory_limit).unwrap_or_default(),
            doubt: None,
            absence: None,
        }
    }
}

/// Each use of a flag among a container's arguments, as one word.
fn words_for(name: &str, is_switch: bool, args: &[String]) -> Vec<String> {
    let word = |(index, arg): (usize, &String)| match arg.strip_prefix(name)? {
        "" if !is_switch => Some(format!("{name}={}", args.get(index + 1)?)),
        rest => (rest.is_empty() || rest.starts_with('=')).then(|| arg.clone()),
    };
    args.iter().enumerate().filter_map(word).collect()
}
