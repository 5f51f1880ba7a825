//! What a table of this layout says, for those who have the table and not the model.

use std::{collections::BTreeSet, net::IpAddr, sync::LazyLock};

use ipnet::IpNet;
use nft::{Element, Family, Key, Match, Name, Op, Rule, Table};
use policy::{Direction, DomainPattern};

use crate::{Cause, dns, names};

/// Each direction's maps hold every local address.
static MAPS: LazyLock<[Name; 2]> =
    LazyLock::new(|| Family::ALL.map(|family| names::pods(Direction::Egress, family)));

/// Whether the cluster had any policy.
pub fn has_policy(table: &Table) -> bool {
    table.chains.get(names::REVERSE_PATH).is_some_and(|chain| !chain.rules.is_empty())
}

/// Whether it was written without the cluster-wide policies, which could not be read.
pub fn is_partial(table: &Table) -> bool {
    table.chains.contains_key(names::PARTIAL)
}

/// Whether it was written in audit mode.
pub fn is_auditing(table: &Table) -> bool {
    table
        .chains
        .get(&names::deny_chain("stop", Direction::Ingress, Cause::Isolated))
        .is_some_and(|chain| chain.rules.len() == 1)
}

/// Tells whether a local pod holds an address.
pub fn is_local(table: &Table) -> impl Fn(IpAddr) -> bool {
    let [v4, v6] = MAPS.each_ref().map(|map| table.sets.get(map));
    move |address| {
        Family::of(address)
            .pick(v4, v6)
            .is_some_and(|map| map.elements.contains_key(&Element::Address(address)))
    }
}

/// The same for a link-local address, if connections are revoked.
pub fn is_link_local_of_pod(table: &Table) -> impl Fn(IpAddr) -> bool {
    let set = table.sets.get(&names::local(Family::V6));
    move |address| set.is_some_and(|set| set.elements.contains_key(&Element::Address(address)))
}

/// The ranges in which unclaimed addresses are closed.
pub fn closed_ranges(table: &Table) -> impl Iterator<Item = IpNet> {
    let rules =
        table.chains.get(&*names::unclaimed(Direction::Egress)).into_iter().flat_map(|chain| &chain.rules);
    rules.filter_map(|rule| match rule.matches.first()? {
        Match::Prefix(_, range) => Some(*range),
        _ => None,
    })
}

/// The names of the pod bridges, and the veths that are the host's.
pub fn known_links(table: &Table) -> (Vec<String>, BTreeSet<u32>) {
    let rules = table.chains.get(names::FROM_PODS).into_iter().flat_map(|chain| &chain.rules);
    let bridges = rules.filter_map(|rule| match rule.matches.first()? {
        Match::InterfaceName(_, name) => Some(name.as_str().into()),
        _ => None,
    });
    (bridges.collect(), interfaces(table, names::HOST_INTERFACES).collect())
}

fn interfaces(table: &Table, set: &str) -> impl Iterator<Item = u32> {
    table.sets.get(set).into_iter().flat_map(|set| set.elements.keys()).filter_map(|element| match element {
        Element::Interface(index) => Some(*index),
        _ => None,
    })
}

/// The patterns of its domain rules, as far as their comments have room for them.
pub fn domain_patterns(table: &Table) -> BTreeSet<DomainPattern> {
    let pattern = |rule: &Rule| {
        let Some(Match::In(Key::Tagged(_, tag), _)) = rule.matches.last() else { return None };
        rule.comment
            .as_ref()?
            .as_str()
            .rsplit(' ')
            .next()?
            .parse()
            .ok()
            .filter(|pattern| dns::tag(pattern) == *tag)
    };
    table.chains.values().flat_map(|chain| &chain.rules).filter_map(pattern).collect()
}

/// The index of one of the pod interfaces.
pub fn a_pod_interface(table: &Table) -> Option<u32> {
    interfaces(table, names::POD_INTERFACES).next()
}

/// The addresses that a step makes local (`true`), or takes away (`false`).
pub fn claims(op: &Op) -> Vec<(IpAddr, bool)> {
    let claim = |element: &Element, held| match element {
        Element::Address(address) => Some((*address, held)),
        _ => None,
    };
    match op {
        Op::AddElements(map, added) if MAPS.contains(map) => {
            added.iter().filter_map(|(element, _)| claim(element, true)).collect()
        }
        Op::DeleteElements(map, removed) if MAPS.contains(map) => {
            removed.iter().filter_map(|element| claim(element, false)).collect()
        }
        _ => Vec::new(),
    }
}

/// The addresses that a step leaves free for any interface.
pub fn frees(op: &Op) -> impl Iterator<Item = IpAddr> {
    let removed = match op {
        Op::DeleteElements(set, removed) if Family::ALL.map(names::held).contains(set) => &removed[..],
        _ => &[],
    };
    removed
        .iter()
        .filter_map(|element| if let Element::Address(address) = element { Some(*address) } else { None })
}

/// The addresses that a step binds to an interface.
pub fn binds(op: &Op) -> impl Iterator<Item = IpAddr> {
    let added = if let Op::AddElements(_, added) = op { &added[..] } else { &[] };
    added.iter().filter_map(|(element, _)| match element {
        Element::Binding(_, address) => Some(*address),
        _ => None,
    })
}
