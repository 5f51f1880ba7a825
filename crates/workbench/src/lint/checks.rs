//! The checks. Each reports one lint, or two that exclude each other.

mod backends;
mod connectivity;
mod dns;
mod domains;
mod node_ports;
mod ports;
mod rule_order;
mod selectors;
mod service_addresses;
mod syntax;
mod unreadable;

use super::linter::Linter;

pub const ALL: &[fn(&mut Linter<'_>)] = &[
    backends::unreachable_route,
    backends::unreachable_webhook,
    connectivity::one_sided,
    connectivity::unisolated,
    dns::dns_blocked,
    domains::domain_without_dns,
    domains::service_domain,
    node_ports::masqueraded_source,
    node_ports::node_port_bypass,
    ports::translated_port,
    ports::unmatched_port_name,
    rule_order::covered_rule,
    rule_order::equal_priority,
    selectors::unmatched_selector,
    service_addresses::service_address,
    syntax::empty_peers,
    syntax::ignored_rules,
    syntax::implied_ingress,
    syntax::old_cidr,
    syntax::split_peer,
    syntax::split_rule,
    syntax::unquoted_value,
    unreadable::unknown_object,
    unreadable::unrendered_workloads,
];
