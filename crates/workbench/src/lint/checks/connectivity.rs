//! Lints of what the policies together allow.

use policy::{Action, Direction, NAMESPACE_NAME_LABEL, Peer, Pod};

use crate::{
    citation::Citation,
    describe,
    lint::{
        catalogue::Lint,
        linter::{Linter, Rule},
    },
    matrix::{Matrix, Remote},
    ports::Ports,
};

/// A peer, or a port, of which the other end allows nothing.
pub fn one_sided(linter: &mut Linter<'_>) {
    let Linter { inventory, classes, matrix, .. } = *linter;
    for rule @ Rule { entry, direction, source, .. } in &linter.rules() {
        if entry.rule.action != Action::Accept || entry.policy.audited {
            continue;
        }
        let peers = Vec::from_iter(entry.rule.peers.iter().map(|peer| match peer {
            Peer::Pods(pods) if !linter.may_lack(pods) => matrix.sets.selected(pods),
            _ => &[],
        }));
        let mut found = Vec::from_iter(peers.iter().enumerate().filter_map(|(index, peer)| {
            Some((source.peer(Some(index)), first_denied(matrix, rule, &[peer], |pod| entry.ports(pod))?))
        }));
        if found.is_empty() && entry.rule.ports.len() > 1 && peers.iter().all(|peer| !peer.is_empty()) {
            found.extend(entry.rule.ports.iter().enumerate().filter_map(|(index, port)| {
                Some((source.port(index), first_denied(matrix, rule, &peers, |pod| Ports::of(port, pod))?))
            }));
        }
        for (at, (pair, ports)) in found {
            let [own, other] = pair.map(|class| &inventory.workloads[classes[class].workloads[0]].id);
            let (from, to) = if *direction == Direction::Egress { (own, other) } else { (other, own) };
            let opposite = direction.opposite();
            let message =
                format!("it allows {from} to {to} on {ports}, but the {opposite} of {other} does not");
            let namespaces = [&own.namespace, &other.namespace];
            let mut policies = matrix.policies_of(pair[1], opposite);
            let is_apart =
                policies.any(|each| inventory.sources[&each.policy.id].subject.file != at.field.file);
            let alternative = || linter.alternative_policy(&namespaces).filter(|_| is_apart);
            let unknown = linter.unread_policy(&namespaces[1..]).or_else(alternative);
            let condition = condition(linter, pair, opposite, &ports);
            let lint = Lint::ONE_SIDED.note_if(condition.is_some());
            linter.report_unless(unknown, lint, at, message + &condition.unwrap_or_default());
        }
    }
}

/// What the input does not show of a subject, and may make its peer allow it after all.
fn condition(
    linter: &Linter<'_>,
    [own, other]: [usize; 2],
    direction: Direction,
    ports: &Ports,
) -> Option<String> {
    if linter.may_allow(other, direction, own).meets(ports) {
        return Some(", unless the pod gets an address that a block there holds".into());
    }
    let (namespace, pod) = (linter.classes[own].namespace, linter.classes[own].flow_end.pod?);
    let destination = linter.classes[direction.pick(own, other)].flow_end.pod;
    let entries = linter.matrix.tiers(other, direction).0.into_iter().flatten();
    let entries =
        entries.filter(|each| each.rule.action != Action::Deny && each.ports(destination).meets(ports));
    let needed = entries.flat_map(|entry| &*entry.rule.peers).find_map(|peer| {
        let Peer::Pods(peer) = peer else { return None };
        let is_by_label = peer.namespaces.requirements().iter().all(|each| each.key != NAMESPACE_NAME_LABEL);
        (is_by_label && peer.pods.matches(&pod.labels)).then_some(&peer.namespaces)
    });
    let needed = needed.filter(|_| !linter.knows_labels(namespace))?;
    Some(format!(", unless {namespace} has {}", describe::selector(needed)))
}

/// The first subject and peer for which the other end denies these ports, unless it allows any pair.
fn first_denied(
    matrix: &Matrix<'_>,
    rule: &Rule<'_>,
    peers: &[&[usize]],
    ports: impl Fn(Option<&Pod>) -> Ports,
) -> Option<([usize; 2], Ports)> {
    let (classes, direction, mut denied) = (matrix.classes, rule.direction, None);
    // A peer of whole namespaces is not written for a workload's connections to itself.
    let is_wide = |peer: &Peer| !matches!(peer, Peer::Pods(peer) if !peer.pods.requirements().is_empty());
    let is_wide = rule.entry.rule.peers.iter().all(is_wide);
    for &own in &matrix.sets[rule.compiled.subject] {
        let peers = peers.iter().copied().flatten();
        for &other in peers.filter(|other| classes[**other].family == classes[own].family) {
            let ports =
                ports(classes[if direction == Direction::Ingress { own } else { other }].flow_end.pod);
            if ports.meets(&matrix.allowed(other, direction.opposite(), Remote::Class(own))) {
                return None;
            }
            let is_incidental = is_wide && own == other && classes[own].workloads.len() == 1;
            if denied.is_none()
                && !is_incidental
                && ports.meets(&matrix.allowed(own, direction, Remote::Class(other)))
            {
                denied = Some(([own, other], ports));
            }
        }
    }
    denied
}

pub fn unisolated(linter: &mut Linter<'_>) {
    let Linter { inventory, classes, matrix, .. } = *linter;
    let is_open = |class: &usize| {
        let can_deny =
            |direction| matrix.policies_of(*class, direction).any(|each| each.policy.can_deny(direction));
        classes[*class].flow_end.pod.is_some() && !Direction::ALL.into_iter().any(can_deny)
    };
    for (workload, own) in inventory.workloads.iter().zip(&classes.by_workload) {
        if own.by_family.iter().flatten().any(is_open) {
            let at = Citation::of(&workload.id, &workload.field);
            let unknown = linter.unread_policy(&[&workload.id.namespace]);
            linter.report_unless(
                unknown,
                Lint::UNISOLATED,
                at,
                "no policy isolates it in either direction".into(),
            );
        }
    }
}
