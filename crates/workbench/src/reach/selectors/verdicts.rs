//! The ports between two ends, of which at least one is a selector.
//!
//! A pod may match any number of selectors, so nearly every pair of ends has some pods that may connect. A port
//! is therefore listed only if it is open to ends with no other labels than their selectors require, or if a rule
//! that names one of the selectors allows it and some of their pods get through.

use std::borrow::Cow;

use itertools::{Itertools, iproduct};
use policy::{
    Action::{Accept, Deny},
    Direction, Peer, Port,
};

use super::{Selectors, case::Case};
use crate::{
    citation::Citation,
    clauses::{Clause, Condition, search, trace},
    matrix::Reason,
    ports::Ports,
    reach::{Connection, ConnectionPeer},
};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Allowed<'a> {
    ports: Ports,
    /// Sorted, so that equal sets compare equal.
    named_ports: Vec<&'a Port>,
    partly: bool,
}

impl<'a> Allowed<'a> {
    fn or(self, other: Self) -> Self {
        let partly = self.partly || self != other;
        let named_ports = sorted(self.named_ports.into_iter().chain(other.named_ports));
        Self { ports: self.ports.or(&other.ports), named_ports, partly }
    }

    pub fn joining(self, from: &ConnectionPeer<'a>, to: &ConnectionPeer<'a>) -> Option<Connection<'a>> {
        let Self { ports, named_ports, partly } = self;
        let has_any = !ports.is_empty() || !named_ports.is_empty();
        has_any.then(|| Connection { from: from.clone(), to: to.clone(), ports, named_ports, partly })
    }
}

/// One case of the source and one of the destination.
struct Pair<'c, 'a> {
    any: Condition,
    plain: Condition,
    /// Those of egress and of ingress that may match, with the port names of a known pod resolved.
    clauses: [Vec<Cow<'c, Clause<'a>>>; 2],
}

impl<'a> Pair<'_, 'a> {
    fn lists(&self) -> [Vec<&Clause<'a>>; 2] {
        self.clauses.each_ref().map(|list| list.iter().map(|clause| &**clause).collect())
    }
}

impl<'a> Selectors<'a> {
    fn pairs(&self, [sources, destinations]: [&[Case<'a>]; 2]) -> impl Iterator<Item = Pair<'_, 'a>> {
        iproduct!(sources, destinations).filter(|(from, to)| from.family == to.family).map(
            move |(from, to)| {
                let any = from.any.and(&to.any);
                let clauses = Direction::ALL.map(|direction| {
                    let near = self.clauses_of(direction.pick(from, to), direction);
                    near.filter(|clause| any.meets(&clause.effect.condition))
                        .map(|clause| clause.resolved(to.pod))
                        .collect()
                });
                Pair { any, plain: from.plain.and(&to.plain), clauses }
            },
        )
    }

    pub(super) fn allowed(&self, ends: [&ConnectionPeer<'a>; 2], cases: [&[Case<'a>]; 2]) -> Allowed<'a> {
        self.pairs(cases).map(|pair| self.allowed_for(ends, &pair)).reduce(Allowed::or).unwrap_or_default()
    }

    fn allowed_for(&self, ends: [&ConnectionPeer<'a>; 2], pair: &Pair<'_, 'a>) -> Allowed<'a> {
        self.matrix.count_evaluation();
        let lists = pair.lists();
        let lists = lists.each_ref().map(Vec::as_slice);
        let listed = |any: &Condition, plain: &Condition| {
            let of_rules = Direction::ALL.into_iter().zip(lists).flat_map(|(direction, list)| {
                let accepting = list
                    .iter()
                    .filter(|each| each.effect.action == Accept && plain.meets(&each.effect.condition));
                accepting
                    .filter(move |clause| names(clause, direction, ends))
                    .map(|clause| clause.effect.ports.clone())
            });
            let of_rules = Ports::from_iter(of_rules);
            let passing =
                |within: &Condition, ports: &Ports| search(lists, [Accept; 2], within.clone(), ports).ports;
            // On any other port a name or a node is as its address, and the ranges show that.
            let is_address = matches!(ends[1], ConnectionPeer::Domain { .. } | ConnectionPeer::Nodes(_));
            let ports = passing(plain, &if is_address { of_rules.clone() } else { Ports::all() });
            passing(any, &of_rules.without(&ports)).or(&ports)
        };
        let may_be_denied = |any: &Condition, ports: &Ports| {
            lists.iter().any(|list| !search([&[], list], [Accept, Deny], any.clone(), ports).ports.is_empty())
        };
        let ports = listed(&pair.any, &pair.plain);
        let mut allowed =
            Allowed { partly: may_be_denied(&pair.any, &ports), ports, named_ports: Vec::new() };
        for port in sorted(lists.iter().copied().flatten().filter_map(|clause| clause.named_port)) {
            let (Port::Named(name), has_name) = (port, self.variables.borrow_mut().named_port(port)) else {
                continue;
            };
            let (any, numbers) = (pair.any.and(&has_name), Ports::range(name.protocol, &(1..=u16::MAX)));
            if listed(&any, &pair.plain.with(&has_name)).without(&allowed.ports).meets(&numbers) {
                allowed.named_ports.push(port);
                allowed.partly |= may_be_denied(&any, &numbers);
            }
        }
        allowed
    }

    /// Tells `accepted` why each end lets the ports of a connection through, and each of its port names.
    pub(crate) fn trace(
        &self,
        Connection { from, to, ports, named_ports, .. }: &Connection<'a>,
        mut accepted: impl FnMut(Direction, Reason<Citation>, Ports, Option<&'a Port>),
    ) {
        let cases = [self.cases(from, Direction::Egress), self.cases(to, Direction::Ingress)];
        for pair in self.pairs(cases.each_ref().map(Vec::as_slice)) {
            for (direction, list) in Direction::ALL.into_iter().zip(pair.lists()) {
                if !matches!(direction.pick(from, to), ConnectionPeer::Workload(_) | ConnectionPeer::Pods(_))
                {
                    continue;
                }
                trace(&list, &pair.plain, |clause, hit| {
                    accepted(direction, self.reason(clause, direction), hit.and(ports), None)
                });
                for &port in named_ports {
                    let Port::Named(name) = port else { continue };
                    let numbers = Ports::range(name.protocol, &(1..=u16::MAX)).without(ports);
                    let plain = pair.plain.with(&self.variables.borrow_mut().named_port(port));
                    trace(&list, &plain, |clause, hit| {
                        accepted(
                            direction,
                            self.reason(clause, direction),
                            Ports::default(),
                            hit.meets(&numbers).then_some(port),
                        );
                    });
                }
            }
        }
    }

    fn reason(&self, clause: Option<&Clause<'a>>, direction: Direction) -> Reason<Citation> {
        let Some(clause) = clause else { return Reason::Open };
        let Some((policy, index)) = clause.rule else { return Reason::Trusted };
        let mut peers = policy.rules[direction].iter().flat_map(|rules| &*rules[index].peers);
        let rule = self.matrix.classes.inventory.rule_ref(policy, direction, index);
        Reason::Rule(rule.peer(peers.position(|peer| Some(peer) == clause.peer)))
    }
}

fn sorted<'a>(named: impl Iterator<Item = &'a Port>) -> Vec<&'a Port> {
    named
        .sorted_by_key(|port| if let Port::Named(name) = *port { Some(name) } else { None })
        .dedup()
        .collect()
}

/// Whether one of the ends is the subject or the peer of a clause.
fn names(clause: &Clause<'_>, direction: Direction, [from, to]: [&ConnectionPeer<'_>; 2]) -> bool {
    let (own, far) = direction.pick((from, to), (to, from));
    match (far, clause.peer) {
        (ConnectionPeer::Domain { .. }, peer) => matches!(peer, Some(Peer::Domain(_))),
        (ConnectionPeer::Nodes(far), peer) => matches!(peer, Some(Peer::Nodes(peer)) if peer == *far),
        (ConnectionPeer::Pods(far), Some(Peer::Pods(peer))) if peer == *far => true,
        _ => *own == ConnectionPeer::Pods(clause.subject),
    }
}
