//! Breaks a rule into terms: conjunctions of at most one port match and one peer group.

use std::{collections::BTreeSet, ops::RangeInclusive};

use policy::{Action, AddressSet, Direction, Origin, Peer, PodSelector, Policy, Port, Protocol, Rule, Tier};

use crate::{Group, GroupId, Scope, cost::FAMILIES};

/// Acts on traffic that matches both its port and its peers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub origin: Origin,
    pub action: Action,
    pub port: PortMatch,
    /// `None` matches every address.
    pub peers: Option<GroupId>,
    /// Those of the peers that it does not match after all.
    pub except: Option<GroupId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PortMatch {
    Any,
    Numbers(Protocol, RangeInclusive<u16>),
    /// The destination's address, protocol and port are in this group.
    Named(GroupId),
}

impl Term {
    /// Whether it looks at an address, and so takes a kernel rule for each family.
    pub fn is_per_family(&self) -> bool {
        self.peers.is_some() || matches!(self.port, PortMatch::Named(_))
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        let ports = if let PortMatch::Named(ports) = self.port { Some(ports) } else { None };
        [ports, self.peers, self.except].into_iter().flatten()
    }
}

pub(crate) fn kernel_rules(terms: &[Term]) -> usize {
    terms.iter().map(|term| if term.is_per_family() { FAMILIES } else { 1 }).sum()
}

/// A policy's terms in order. `acquire` is called once for each group that each rule uses.
pub(crate) fn terms(
    policy: &Policy,
    direction: Direction,
    mut acquire: impl FnMut(Group) -> GroupId,
) -> Vec<Term> {
    let of_rule = |(origin, rule): (Origin, &Rule)| {
        let action = match (policy.tier, rule.action) {
            // After the last tier all is allowed.
            (Tier::Baseline(_), Action::Pass) => Action::Accept,
            (_, action) => action,
        };
        union(rule, action, &origin, &mut acquire)
    };
    policy.rules(direction).flat_map(of_rule).collect()
}

/// The terms whose union is the rule.
fn union(
    rule: &Rule,
    action: Action,
    origin: &Origin,
    mut acquire: impl FnMut(Group) -> GroupId,
) -> Vec<Term> {
    let (mut selectors, mut nodes, mut patterns) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut blocks = Vec::new();
    for peer in &*rule.peers {
        match peer {
            Peer::Pods(selector) => _ = selectors.insert(selector.clone()),
            Peer::Nodes(selector) => _ = nodes.insert(selector.clone()),
            Peer::Block(block) => blocks.push(block),
            Peer::Domain(pattern) => _ = patterns.insert(pattern.clone()),
            Peer::Nobody => {}
        }
    }
    // "All except" costs what it leaves out. Only a rule that accepts can be two lookups, since it alone matches
    // less while a commit lands, and never more.
    let pods = match Vec::from_iter(selectors) {
        all if action != Action::Accept || !all.iter().any(PodSelector::is_negative) => {
            Group::Pods(action, all)
        }
        all if all.iter().any(|selector| selector.requirements() == 0) => Group::all_pods(),
        all => Group::Except(all),
    };
    let peers = [
        rule.peers.is_empty().then_some(None),
        (!pods.selectors().is_empty()).then_some(Some(pods)),
        (!nodes.is_empty()).then(|| Some(Group::Nodes(action, Vec::from_iter(nodes)))),
        (!blocks.is_empty()).then(|| Some(Group::Blocks(action, AddressSet::union(blocks)))),
    ];

    let mut names = BTreeSet::new();
    let mut numbers = Vec::new();
    for port in &*rule.ports {
        match port {
            Port::Named(name) => _ = names.insert(name.clone()),
            Port::Numbers(protocol, range) => numbers.push((*protocol, *range.start(), *range.end())),
        }
    }
    let names = Vec::from_iter(names);
    let numbered = if rule.ports.is_empty() { vec![PortMatch::Any] } else { merge(numbers) };

    let mut terms = Vec::new();
    let mut push =
        |port, (peers, except)| terms.push(Term { origin: origin.clone(), action, port, peers, except });
    for peer in peers.into_iter().flatten().chain(patterns.into_iter().map(Group::Domain).map(Some)) {
        // A name resolves on the destination. In egress that is the peer, so a group of
        // ports can stand for selected peers too.
        let scope = match (origin.direction, &peer) {
            _ if names.is_empty() => None,
            (Direction::Ingress, _) => Some(Scope::Local),
            (Direction::Egress, Some(Group::Pods(_, selectors))) => Some(Scope::Selected(selectors.clone())),
            (Direction::Egress, _) => Some(Scope::Everywhere),
        };
        let implied = matches!(scope, Some(Scope::Selected(_)));
        let peer = match peer.filter(|_| !implied || !numbered.is_empty()) {
            Some(except @ Group::Except(_)) => (Some(acquire(Group::all_pods())), Some(acquire(except))),
            peer => (peer.map(&mut acquire), None),
        };
        for port in &numbered {
            push(port.clone(), peer);
        }
        if let Some(scope) = scope {
            let ports = acquire(Group::Ports(action, scope, names.clone()));
            push(PortMatch::Named(ports), if implied { (None, None) } else { peer });
        }
    }
    terms
}

/// Joins ranges that overlap or touch.
fn merge(mut ranges: Vec<(Protocol, u16, u16)>) -> Vec<PortMatch> {
    ranges.sort_unstable();
    ranges.dedup_by(|(protocol, start, end), (kept_protocol, _, kept_end)| {
        let joins = protocol == kept_protocol && *start <= kept_end.saturating_add(1);
        if joins {
            *kept_end = *end.max(kept_end);
        }
        joins
    });
    ranges.into_iter().map(|(protocol, start, end)| PortMatch::Numbers(protocol, start..=end)).collect()
}
