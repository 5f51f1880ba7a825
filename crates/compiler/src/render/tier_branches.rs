//! Divides the rules of a tier by port, and keeps their order.
//!
//! ```text
//! admin_ingress/… ─► udp dport 1000-1999 ─► udp dport 1000-1255 ─► … ─► the rules that can match such a port
//! ```
//!
//! A packet comes to the end of one chain only, since each step is a `goto`. So a Pass returns from the tier
//! wherever it stands, and a rule that matches in several branches is written in each. A branch is named for its
//! rules and never changes, and tiers that have the same one share it.

use std::{collections::BTreeSet, ops::RangeInclusive};

use nft::{Match, Name, Rule, Transport, Verdict};

use super::branches::{BITS, LONGEST_LEAF, port};
use crate::{
    ChainRole, DesiredTable,
    names::{self, RuleDigest},
};

/// With the chains before a tier and those of a denial, that is as deep as the kernel allows on a bridge.
const DEEPEST: usize = 6;

type Ports = (Transport, RangeInclusive<u16>);

/// A rule, with what a branch's name needs of it.
pub(crate) struct Digested {
    pub rule: Rule,
    digest: RuleDigest,
}

impl From<Rule> for Digested {
    fn from(rule: Rule) -> Self {
        Self { digest: RuleDigest::of(&rule), rule }
    }
}

pub(crate) struct Tree<'a> {
    tier: &'a str,
    desired: &'a mut DesiredTable,
    pub branches: BTreeSet<Name>,
    /// The rules of the tier's chain and its branches.
    pub size: usize,
}

impl<'a> Tree<'a> {
    /// Writes a tier's chain and the branches that the table lacks. They take at most `room` rules, which
    /// must be no less than there are.
    pub fn write(tier: &'a Name, rules: &[&Digested], room: usize, desired: &'a mut DesiredTable) -> Self {
        let mut tree = Self { tier, desired, branches: BTreeSet::new(), size: 0 };
        let transports = Transport::ALL.map(|transport| (transport, 0..=u16::MAX));
        let (gotos, rest) = tree.divide(rules, &transports, room, 0);
        tree.put(tier.clone(), &gotos, &rest);
        tree
    }

    /// A chain for these rules: a `goto` for each of the parts that has any, and then the rules for any other
    /// packet. Without room for that it is the rules as they are.
    fn divide<'r>(
        &mut self,
        rules: &[&'r Digested],
        parts: &[Ports],
        room: usize,
        depth: usize,
    ) -> (Vec<Digested>, Vec<&'r Digested>) {
        let parts = Vec::from_iter(parts.iter().filter_map(|ports| narrow(rules, ports)));
        let rest = Vec::from_iter(rules.iter().copied().filter(|each| port(&each.rule).is_none()));
        let (own, below) =
            (parts.len() + rest.len(), parts.iter().map(|(_, rules)| rules.len()).sum::<usize>());
        if parts.is_empty() || own + below > room {
            self.size += rules.len();
            return (Vec::new(), rules.into());
        }
        self.size += own;
        let goto = |(ports, rules): (Ports, Vec<&Digested>)| {
            let branch = self.branch(&rules, &ports, rules.len() * (room - own) / below, depth + 1);
            Rule::new([Match::Port(ports.0, ports.1)], Verdict::Goto(branch)).into()
        };
        (parts.into_iter().map(goto).collect(), rest)
    }

    fn branch(&mut self, rules: &[&Digested], ports: &Ports, room: usize, depth: usize) -> Name {
        let is_long = rules.iter().filter(|each| port(&each.rule).is_some()).count() > LONGEST_LEAF;
        let parts = if is_long && depth < DEEPEST { split(ports) } else { Vec::new() };
        let (gotos, rest) = self.divide(rules, &parts, room, depth);
        let name =
            names::tier_branch(self.tier, gotos.iter().chain(rest.iter().copied()).map(|each| &each.digest));
        if !self.desired.table().chains.contains_key(&name) {
            self.put(name.clone(), &gotos, &rest);
        }
        self.branches.insert(name.clone());
        name
    }

    fn put(&mut self, name: Name, gotos: &[Digested], rest: &[&Digested]) {
        let rules = gotos.iter().chain(rest.iter().copied()).map(|each| each.rule.clone());
        self.desired.put_chain(name, ChainRole::Ordered, Vec::from_iter(rules));
    }
}

/// The rules that can match some of these ports, with the range of those that any of them names. `None` if none does.
fn narrow<'r>(rules: &[&'r Digested], (transport, ports): &Ports) -> Option<(Ports, Vec<&'r Digested>)> {
    let (mut first, mut last) = (u16::MAX, 0);
    let can_match = |each: &&Digested| {
        let Some((other, own)) = port(&each.rule) else { return true };
        let (start, end) = (*own.start().max(ports.start()), *own.end().min(ports.end()));
        let overlaps = other == *transport && start <= end;
        if overlaps {
            (first, last) = (first.min(start), last.max(end));
        }
        overlaps
    };
    let rules = rules.iter().copied().filter(can_match).collect();
    (first <= last).then_some(((*transport, first..=last), rules))
}

/// It follows the bits of the port, so that an edit makes new branches only on the way to it.
fn split((transport, ports): &Ports) -> Vec<Ports> {
    let (first, last) = (*ports.start(), *ports.end());
    let Some(shift) = (first ^ last).checked_ilog2().map(|bit| bit / BITS * BITS) else { return Vec::new() };
    let part =
        |high: u16| (*transport, first.max(high << shift)..=last.min(high << shift | ((1 << shift) - 1)));
    (first >> shift..=last >> shift).map(part).collect()
}
