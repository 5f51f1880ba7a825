//! Lints of what the policies together allow.

use policy::{Action, Direction, Peer, Pod};

use crate::{
    citation::Citation,
    lint::{
        catalogue::Lint,
        linter::{Linter, Rule},
    },
    matrix::{Matrix, Remote},
    ports::Ports,
};

/// A peer, or a port, of which the other end allows nothing.
pub fn one_sided(linter: &mut Linter<'_>) {
    let (matrix, workloads) = (linter.matrix, &linter.inventory.workloads);
    let selected = |peer: &Peer| if let Peer::Pods(pods) = peer { matrix.sets.selected(pods) } else { &[] };
    for rule @ Rule { entry, direction, source, .. } in &linter.rules() {
        if entry.rule.action != Action::Accept || entry.policy.audited {
            continue;
        }
        let peers = Vec::from_iter(entry.rule.peers.iter().map(selected));
        let mut found = Vec::from_iter(peers.iter().enumerate().filter_map(|(index, peer)| {
            Some((source.peer(Some(index)), first_denied(matrix, rule, &[peer], |pod| entry.ports(pod))?))
        }));
        if found.is_empty() && entry.rule.ports.len() > 1 && peers.iter().all(|peer| !peer.is_empty()) {
            found.extend(entry.rule.ports.iter().enumerate().filter_map(|(index, port)| {
                Some((source.port(index), first_denied(matrix, rule, &peers, |pod| Ports::of(port, pod))?))
            }));
        }
        for (at, (pair, ports)) in found {
            let [own, other] = pair.map(|class| &workloads[matrix.classes[class].workloads[0]].id);
            let (from, to) = if *direction == Direction::Egress { (own, other) } else { (other, own) };
            let opposite = direction.opposite();
            let message =
                format!("it allows {from} to {to} on {ports}, but the {opposite} of {other} does not");
            linter.report(Lint::ONE_SIDED, at, message);
        }
    }
}

/// The first subject and peer for which the other end denies these ports, unless it allows any pair.
fn first_denied(
    matrix: &Matrix<'_>,
    rule: &Rule<'_>,
    peers: &[&[usize]],
    ports: impl Fn(Option<&Pod>) -> Ports,
) -> Option<([usize; 2], Ports)> {
    let (classes, direction, mut denied) = (matrix.classes, rule.direction, None);
    for &own in &matrix.sets[rule.compiled.subject] {
        let peers = peers.iter().copied().flatten();
        for &other in peers.filter(|other| classes[**other].family == classes[own].family) {
            let ports =
                ports(classes[if direction == Direction::Ingress { own } else { other }].flow_end.pod);
            if ports.meets(&matrix.allowed(other, direction.opposite(), Remote::Class(own))) {
                return None;
            }
            if denied.is_none() && ports.meets(&matrix.allowed(own, direction, Remote::Class(other))) {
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
            linter.report(Lint::UNISOLATED, at, "no policy isolates it in either direction".into());
        }
    }
}
