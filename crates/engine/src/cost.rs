//! What a policy takes in the kernel.

use policy::{Direction, Peer, Policy, Port};

/// Kernel rules, kernel sets, peer selectors and set elements.
pub(crate) type Cost = [usize; 4];

pub(crate) const FAMILIES: usize = 2;

/// The most that a policy can cost, from its text alone. It spares nearly every namespace the
/// exact count.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    /// In each chain that it is part of.
    pub rules: usize,
    sets: usize,
    pub selectors: usize,
    pub ranges: usize,
    /// For each address of the cluster.
    elements: usize,
}

impl Size {
    pub fn of(policy: &Policy) -> Self {
        let mut size = Self::default();
        for rule in Direction::ALL.iter().filter_map(|&direction| policy.rules[direction].as_ref()).flatten()
        {
            let selectors = rule.peers.iter().filter(|peer| matches!(peer, Peer::Pods(_))).count();
            let nodes = usize::from(rule.peers.iter().any(|peer| matches!(peer, Peer::Nodes(_))));
            let kinds =
                (usize::from(selectors > 0) + nodes + usize::from(selectors < rule.peers.len())).max(1);
            let names = rule.ports.iter().filter(|port| matches!(port, Port::Named(_))).count();
            let ranges = rule.peers.iter().map(|peer| match peer {
                Peer::Block(block) => 1 + block.except.len(),
                _ => 0,
            });
            size.rules += FAMILIES * kinds * rule.ports.len().max(1);
            size.sets += FAMILIES * kinds * (1 + usize::from(names > 0));
            size.selectors += selectors * (1 + usize::from(names > 0));
            size.ranges += ranges.sum::<usize>();
            size.elements += usize::from(selectors > 0) + nodes + kinds * names;
        }
        size
    }

    pub fn most(self, chains: usize, addresses: usize) -> Cost {
        let elements = self.elements.saturating_mul(addresses).saturating_add(self.ranges);
        [self.rules.saturating_mul(chains), self.sets, self.selectors, elements]
    }
}
