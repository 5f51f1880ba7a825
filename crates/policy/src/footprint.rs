//! About how much memory a policy takes as an object, with what an engine keeps to know its cost.

use crate::{Direction, NAMESPACE_NAME_LABEL, Peer, Policy, Port, Requirement, Rule, Selector};

impl Selector {
    pub fn bytes(&self) -> usize {
        let of = |Requirement { key, operator }: &Requirement| match operator.values() {
            // The peers of a policy share the selector of its namespace.
            Some(values) if key == NAMESPACE_NAME_LABEL && values.len() == 1 && self.0.len() == 1 => 100,
            values => {
                250 + key.len() + values.into_iter().flatten().map(|value| 100 + value.len()).sum::<usize>()
            }
        };
        self.0.iter().map(of).sum()
    }
}

impl Rule {
    fn bytes(&self) -> usize {
        let of_peer = |peer: &Peer| match peer {
            Peer::Pods(selector) => 100 + selector.namespaces.bytes() + selector.pods.bytes(),
            Peer::Nodes(selector) => 100 + selector.bytes(),
            Peer::Block(block) => 100 + 60 * block.except.len(),
            Peer::Domain(pattern) => 600 + pattern.as_str().len(),
            Peer::Nobody => 100,
        };
        let of_port = |port: &Port| if matches!(port, Port::Named(_)) { 100 } else { 25 };
        let has_groups =
            !self.peers.is_empty() || self.ports.iter().any(|port| matches!(port, Port::Named(_)));
        let own = if has_groups { 500 } else { 100 };
        own + self.peers.iter().map(of_peer).chain(self.ports.iter().map(of_port)).sum::<usize>()
    }
}

impl Policy {
    pub fn bytes(&self) -> usize {
        let rules = Direction::ALL.into_iter().flat_map(|direction| self.rules[direction].iter().flatten());
        // The subject is indexed too.
        1_000 + 2 * self.subject.pods.bytes() + rules.map(Rule::bytes).sum::<usize>()
    }
}
