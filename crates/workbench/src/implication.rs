//! What one selector or rule implies about another, for any pods at all and not only for those that exist.

use policy::{Operator, Peer, PodSelector, Port, Requirement, Selector};

use crate::{addressing::Family, matrix::RuleEntry};

pub(crate) fn implies(known: &Requirement, wanted: &Requirement) -> bool {
    use Operator::{DoesNotExist, Exists, In, NotIn};
    known.key == wanted.key
        && match (&known.operator, &wanted.operator) {
            (In(known), In(wanted)) => known.is_subset(wanted),
            (In(known), NotIn(wanted)) => known.is_disjoint(wanted),
            (NotIn(known), NotIn(wanted)) => known.is_superset(wanted),
            (In(_) | Exists, Exists) | (DoesNotExist, DoesNotExist | NotIn(_)) => true,
            _ => false,
        }
}

fn excludes(one: &Requirement, other: &Requirement) -> bool {
    let operator = match other.operator.clone() {
        Operator::In(values) => Operator::NotIn(values),
        Operator::NotIn(values) => Operator::In(values),
        Operator::Exists => Operator::DoesNotExist,
        Operator::DoesNotExist => Operator::Exists,
    };
    implies(one, &Requirement { key: other.key.clone(), operator })
}

fn is_within(narrow: &Selector, wide: &Selector) -> bool {
    wide.requirements().iter().all(|wanted| narrow.requirements().iter().any(|known| implies(known, wanted)))
}

pub(crate) fn selects_within(narrow: &PodSelector, wide: &PodSelector) -> bool {
    is_within(&narrow.namespaces, &wide.namespaces) && is_within(&narrow.pods, &wide.pods)
}

pub(crate) fn may_overlap(one: &PodSelector, other: &PodSelector) -> bool {
    let clash = |one: &Selector, other: &Selector| {
        one.requirements()
            .iter()
            .any(|one| other.requirements().iter().any(|other| one.key == other.key && excludes(one, other)))
    };
    !clash(&one.namespaces, &other.namespaces) && !clash(&one.pods, &other.pods)
}

/// Whether `wide` matches every connection that `narrow` does, of every pod that `narrow` applies to.
pub(crate) fn covers(wide: &RuleEntry<'_>, narrow: &RuleEntry<'_>) -> bool {
    let has_port = |port: &Port| {
        matches!(port, Port::Numbers(..)) || wide.rule.ports.contains(port) || wide.numbers.has_every_port()
    };
    // A name can have any address, in either family.
    let has_every_address =
        || Family::ALL.iter().all(|family| wide.addresses.covers(&family.everywhere()[0]));
    let has_peer = |peer: &Peer| {
        wide.rule.peers.iter().any(|other| match (peer, other) {
            (Peer::Pods(narrow), Peer::Pods(wide)) => selects_within(narrow, wide),
            (Peer::Nodes(narrow), Peer::Nodes(wide)) => is_within(narrow, wide),
            (Peer::Block(narrow), Peer::Block(wide)) => narrow == wide || wide.covers(&narrow.cidr),
            (Peer::Domain(narrow), Peer::Domain(wide)) => wide.covers(narrow),
            (Peer::Domain(_), Peer::Block(_)) => has_every_address(),
            _ => false,
        })
    };
    narrow.numbers.without(&wide.numbers).is_empty()
        && narrow.rule.ports.iter().all(has_port)
        && selects_within(&narrow.policy.subject, &wide.policy.subject)
        && (wide.rule.peers.is_empty()
            || !narrow.rule.peers.is_empty() && narrow.rule.peers.iter().all(has_peer))
}

/// Whether one connection might match both.
pub(crate) fn may_meet(one: &RuleEntry<'_>, other: &RuleEntry<'_>) -> bool {
    let has_name = |entry: &RuleEntry<'_>| entry.rule.ports.iter().any(|port| matches!(port, Port::Named(_)));
    let meet = |pair: (&Peer, &Peer)| {
        if let (Peer::Pods(one), Peer::Pods(other)) = pair { may_overlap(one, other) } else { true }
    };
    let (ours, theirs) = (&one.rule.peers, &other.rule.peers);
    (one.numbers.meets(&other.numbers) || has_name(one) || has_name(other))
        && may_overlap(&one.policy.subject, &other.policy.subject)
        && (ours.is_empty()
            || theirs.is_empty()
            || ours.iter().any(|one| theirs.iter().any(|other| meet((one, other)))))
}
