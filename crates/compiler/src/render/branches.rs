//! Divides a long chain by port, so that a packet meets few of the rules for other ports.
//!
//! ```text
//! ingress/shop/db/… ─► tcp dport 1000-1999 ─► tcp dport 1000-1023 ─► … ─► up to 16 rules
//! ```
//!
//! A branch is named for its rules and never changes. So the pod's own chain stays the one thing that
//! is rewritten, in one piece. The divisions follow the bits of the port, so that an edit makes new
//! branches only on the way to it.

use std::{
    collections::BTreeMap,
    mem,
    ops::{Range, RangeInclusive},
    slice,
};

use nft::{Chain, Match, Name, Rule, Transport, Verdict};

use crate::names;

/// A chain of up to this many rules stays whole: it is easier to read, and changes in one commit.
pub(super) const LONGEST_WHOLE: usize = 32;
pub(super) const LONGEST_LEAF: usize = 16;
/// Up to this many rules that no port tells apart are written at once.
const LONGEST_UNSLICED: usize = 512;
/// How many rules a branch has that is for no port.
const RUN: Range<usize> = 48..256;
/// Of a port, for each level. With 2, branches nest at most 9 deep, and the kernel allows 15.
pub(super) const BITS: u32 = 2;

/// Takes a profile's chain, in which the order of all but the last rule is free. Returns the branches
/// that it now leads to.
pub(crate) fn divide(name: &Name, chain: &mut Chain) -> Vec<(Name, Chain)> {
    let mut tree = Tree { root: name, branches: Vec::new() };
    if chain.rules.len() > LONGEST_WHOLE {
        let mut rules = Vec::new();
        for transport in Transport::ALL {
            let is_own = |rule: &mut Rule| port(rule).is_some_and(|(other, _)| other == transport);
            rules.extend(tree.divide(chain.rules.extract_if(.., is_own).collect()));
        }
        rules.append(&mut chain.rules);
        let last = rules.pop();
        chain.rules = tree.shorten(rules).into_iter().chain(last).collect();
    }
    tree.branches
}

pub(super) fn port(rule: &Rule) -> Option<(Transport, &RangeInclusive<u16>)> {
    match rule.matches.first()? {
        Match::Port(transport, ports) => Some((*transport, ports)),
        _ => None,
    }
}

/// The protocol, and the lowest and the highest port, of rules that all match one protocol's ports.
fn span(rules: &[Rule]) -> Option<(Transport, u16, u16)> {
    let each =
        rules.iter().filter_map(port).map(|(transport, ports)| (transport, *ports.start(), *ports.end()));
    each.reduce(|(transport, first, last), (_, start, end)| (transport, first.min(start), last.max(end)))
}

struct Tree<'a> {
    root: &'a Name,
    branches: Vec<(Name, Chain)>,
}

impl Tree<'_> {
    fn branch(&mut self, mut rules: Vec<Rule>) -> Verdict {
        let name = names::branch(self.root, &rules);
        rules.shrink_to_fit();
        self.branches.push((name.clone(), rules.into()));
        Verdict::Jump(name)
    }

    /// Puts many rules that no port tells apart into branches that are tried in turn, so that they can be
    /// written a few at a time. Where one ends depends on its last rule, so an edit leaves the others as they are.
    fn shorten(&mut self, rules: Vec<Rule>) -> Vec<Rule> {
        if rules.len() <= LONGEST_UNSLICED {
            return rules;
        }
        let (mut jumps, mut run) = (Vec::new(), Vec::new());
        for rule in rules {
            let may_end = names::branch("", slice::from_ref(&rule)).ends_with('0');
            run.push(rule);
            if run.len() >= RUN.end || may_end && run.len() >= RUN.start {
                jumps.push(Rule::new([], self.branch(mem::take(&mut run))));
            }
        }
        jumps.append(&mut run);
        jumps
    }

    /// Takes rules of one protocol, and returns those that stand for them.
    fn divide(&mut self, rules: Vec<Rule>) -> Vec<Rule> {
        let Some((_, first, last)) =
            span(&rules).filter(|(_, first, last)| first != last && rules.len() > LONGEST_LEAF)
        else {
            return rules;
        };
        let shift = (first ^ last).ilog2() / BITS * BITS;
        // A range that crosses a division stays where it is.
        let mut parts: BTreeMap<Option<u16>, Vec<Rule>> = BTreeMap::new();
        for rule in rules {
            let ends = port(&rule).map(|(_, ports)| (ports.start() >> shift, ports.end() >> shift));
            parts
                .entry(ends.and_then(|(start, end)| (start == end).then_some(start)))
                .or_default()
                .push(rule);
        }
        let mut here = parts.remove(&None).unwrap_or_default();
        for part in parts.into_values() {
            match span(&part).filter(|_| part.len() > 2) {
                Some((transport, first, last)) => {
                    let rules = self.divide(part);
                    let rules = self.shorten(rules);
                    here.push(Rule::new([Match::Port(transport, first..=last)], self.branch(rules)));
                }
                None => here.extend(part),
            }
        }
        here
    }
}
