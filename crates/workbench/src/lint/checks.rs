//! The checks. Each reports one lint, or two that exclude each other.

mod connectivity;
mod dns;
mod domains;
mod ports;
mod rule_order;
mod selectors;
mod syntax;
mod unreadable;

use super::linter::Linter;

pub const ALL: &[fn(&mut Linter<'_>)] = &[
    connectivity::one_sided,
    connectivity::unisolated,
    dns::dns_blocked,
    domains::domain_without_dns,
    domains::service_domain,
    ports::translated_port,
    ports::unmatched_port_name,
    rule_order::covered_rule,
    rule_order::equal_priority,
    selectors::unmatched_selector,
    syntax::ignored_rules,
    syntax::old_cidr,
    syntax::split_peer,
    unreadable::unreadable_policy,
];
