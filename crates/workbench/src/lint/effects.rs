//! Lints of what the policies together do.

use policy::{Action, Direction, Peer, Pod};

use super::{Lint, Linter, Rule};
use crate::{Citation, Ports, matrix::Other};

impl Linter<'_> {
    /// A peer, or a port, of which the other end allows nothing.
    pub(super) fn one_sided(&mut self, rule: &Rule<'_>) {
        let (matrix, classes, written) = (self.matrix, &self.scene.classes, rule.step.rule);
        if written.action != Action::Accept || rule.step.policy.audited {
            return;
        }
        let peers = Vec::from_iter(
            written
                .peers
                .iter()
                .map(|peer| if let Peer::Pods(pods) = peer { matrix.sets.selected(pods) } else { &[] }),
        );
        // The first pair that the other end denies, unless it allows one.
        let refused = |others: &[&[usize]], ports: &dyn Fn(Option<&Pod>) -> Ports| {
            let mut refused = None;
            for &own in &matrix.sets[rule.compiled.subject] {
                for &other in others
                    .iter()
                    .copied()
                    .flatten()
                    .filter(|other| classes[**other].family == classes[own].family)
                {
                    let destination =
                        classes[if rule.direction == Direction::Ingress { own } else { other }].party.pod;
                    let wanted = ports(destination);
                    if wanted.meets(&matrix.end(other, rule.direction.opposite(), Other::Class(own))) {
                        return None;
                    } else if refused.is_none()
                        && wanted.meets(&matrix.end(own, rule.direction, Other::Class(other)))
                    {
                        refused = Some((own, other, wanted));
                    }
                }
            }
            refused
        };
        let by_peer = peers.iter().enumerate().filter_map(|(index, peer)| {
            Some((rule.site.peer(Some(index)), refused(&[peer], &|pod| rule.step.ports(pod))?))
        });
        let mut found = Vec::from_iter(by_peer);
        if found.is_empty() && written.ports.len() > 1 && peers.iter().all(|peer| !peer.is_empty()) {
            let by_port = written.ports.iter().enumerate();
            found.extend(by_port.filter_map(|(index, port)| {
                Some((rule.site.port(index), refused(&peers, &|pod| Ports::of(port, pod))?))
            }));
        }
        for (at, (own, other, ports)) in found {
            let [own, other] =
                [own, other].map(|class| &self.scene.inventory.workloads[classes[class].workloads[0]].id);
            let (from, to) = if rule.direction == Direction::Egress { (own, other) } else { (other, own) };
            self.report(
                Lint::ONE_SIDED,
                at,
                format!(
                    "it allows {from} to {to} on {ports}, but the {} of {other} does not",
                    rule.direction.opposite()
                ),
            );
        }
    }

    pub(super) fn unisolated(&mut self) {
        for (workload, cast) in self.scene.inventory.workloads.iter().zip(&self.scene.casts) {
            let is_open = |class: &usize| {
                let can_deny = |direction| {
                    self.matrix.judges(*class, direction).any(|compiled| compiled.policy.can_deny(direction))
                };
                self.scene.classes[*class].party.pod.is_some() && !Direction::ALL.into_iter().any(can_deny)
            };
            if cast.classes.iter().flatten().any(is_open) {
                self.report(
                    Lint::UNISOLATED,
                    Citation::of(&workload.id, &workload.field),
                    "no policy isolates it in either direction".into(),
                );
            }
        }
    }
}
