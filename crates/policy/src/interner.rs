//! Interns labels, ports and selectors, which the replicas of a workload mostly have in common.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use crate::{Direction, Labels, Name, NamedPort, Peer, Pod, PodSelector, Policy, Port, Requirement};

/// A value stays for a while after its last use, so the old versions of a long list would pile up.
const LONGEST_SHARED: usize = 8;

#[derive(Default)]
pub struct Interner {
    names: InternSet<Name>,
    labels: InternSet<Arc<Vec<(Name, Name)>>>,
    ports: InternSet<Arc<Vec<(NamedPort, u16)>>>,
    rule_ports: InternSet<Arc<[Port]>>,
    peers: InternSet<Arc<[Peer]>>,
    selectors: InternSet<Arc<[Requirement]>>,
}

impl Interner {
    pub fn name(&mut self, name: &mut Name) {
        self.names.intern(name, |_| {});
    }

    pub fn labels(&mut self, labels: &mut Labels) {
        self.labels.intern(&mut labels.0, |pairs| {
            for name in Arc::make_mut(pairs).iter_mut().flat_map(|(key, value)| [key, value]) {
                self.names.intern(name, |_| {});
            }
        });
    }

    pub fn pod(&mut self, pod: &mut Pod) {
        self.name(&mut pod.node);
        self.name(&mut pod.workload);
        self.labels(&mut pod.labels);
        self.ports.intern(&mut pod.ports, |_| {});
    }

    pub fn policy(&mut self, policy: &mut Policy) {
        self.selectors.intern_both(&mut policy.subject);
        for direction in Direction::ALL {
            policy.rules[direction].iter_mut().for_each(Vec::shrink_to_fit);
            for rule in policy.rules[direction].iter_mut().flatten() {
                for peer in Arc::make_mut(&mut rule.peers) {
                    match peer {
                        Peer::Pods(selector) => self.selectors.intern_both(selector),
                        Peer::Block(block) => block.except.shrink_to_fit(),
                        Peer::Nodes(_) | Peer::Domain(_) | Peer::Nobody => {}
                    }
                }
                let length =
                    |peer: &Peer| if let Peer::Block(block) = peer { 1 + block.except.len() } else { 1 };
                if rule.peers.iter().map(length).sum::<usize>() <= LONGEST_SHARED {
                    self.peers.intern(&mut rule.peers, |_| {});
                }
                if rule.ports.len() <= LONGEST_SHARED {
                    self.rule_ports.intern(&mut rule.ports, |_| {});
                }
            }
        }
    }
}

trait RefCounted: Clone + Eq + Hash {
    fn is_last(&self) -> bool;
}

impl RefCounted for Name {
    fn is_last(&self) -> bool {
        Self::strong_count(self).is_none_or(|count| count == 1)
    }
}

impl<T: Eq + Hash + ?Sized> RefCounted for Arc<T> {
    fn is_last(&self) -> bool {
        Self::strong_count(self) == 1
    }
}

#[derive(educe::Educe)]
#[educe(Default)]
struct InternSet<T>(HashSet<T>);

impl<T: RefCounted> InternSet<T> {
    /// Replaces a value with its shared copy. One that is new becomes that copy, after `prepare`.
    fn intern(&mut self, value: &mut T, prepare: impl FnOnce(&mut T)) {
        if let Some(shared) = self.0.get(value) {
            return value.clone_from(shared);
        }
        // What nobody uses goes before the table would grow. The room that is then made pays for the walk.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|shared| !shared.is_last());
            self.0.reserve(self.0.len() / 2);
        }
        prepare(value);
        self.0.insert(value.clone());
    }
}

impl InternSet<Arc<[Requirement]>> {
    fn intern_both(&mut self, PodSelector { namespaces, pods }: &mut PodSelector) {
        for selector in [namespaces, pods] {
            self.intern(&mut selector.0, |_| {});
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_become_one_and_those_out_of_use_do_not_pile_up() {
        let mut interner = Interner::default();
        let mut shared = |text: String| {
            let mut name = Name::from(text);
            interner.name(&mut name);
            name
        };
        let kept = shared("kept".into());
        (0..10_000).for_each(|number| drop(shared(number.to_string())));
        assert!(Name::ptr_eq(&kept, &shared("kept".into())));
        assert!(interner.names.0.capacity() < 100);
    }

    #[test]
    fn a_long_list_of_peers_is_freed_with_its_policy() {
        let mut interner = Interner::default();
        let mut outlives_its_policy = |peers: usize| {
            let rule = crate::Rule {
                peers: vec![Peer::Nobody; peers].into(),
                ..crate::Rule::closed(crate::Action::Accept, None)
            };
            let mut policy = Policy {
                id: crate::Id::new("a", "b"),
                tier: crate::Tier::Namespace,
                subject: PodSelector::default(),
                rules: crate::PerDirection { egress: None, ingress: Some(vec![rule]) },
                fault: None,
                audited: false,
                audited_with: None,
            };
            interner.policy(&mut policy);
            let list = Arc::downgrade(&policy.rules.ingress.as_ref().unwrap()[0].peers);
            drop(policy);
            list.strong_count() > 0
        };
        assert!(outlives_its_policy(2) && !outlives_its_policy(100));
    }
}
