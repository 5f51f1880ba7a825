//! Branches, sets and counters that nothing in force refers to any more. Removing thousands takes the kernel
//! a second, so they can go a few at a time.

use std::collections::{BTreeSet, HashSet};

use nft::{Name, Table};

/// How much goes in one plan, in rules, unless there is far more.
const SLICE: usize = 6_000;
const CHAIN: usize = 4;
const SET: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Chain,
    Set,
    Counter,
}

#[derive(Default)]
pub(super) struct Retired {
    pub objects: BTreeSet<(Kind, Name)>,
    /// Whether any has come since the last plan.
    pub has_grown: bool,
}

impl Retired {
    pub fn insert(&mut self, kind: Kind, name: Name) {
        self.has_grown |= self.objects.insert((kind, name));
    }

    pub fn revive(&mut self, kind: Kind, name: &Name) {
        self.objects.remove(&(kind, name.clone()));
    }

    /// Takes those that are to go next. None that stays refers to any of them.
    pub fn take_slice(&mut self, table: &Table) -> Vec<(Kind, Name)> {
        let rules = |(kind, name): &(Kind, Name)| {
            table.chains.get(name).filter(|_| *kind == Kind::Chain).map_or(&[][..], |chain| &chain.rules)
        };
        let size = |object: &(Kind, Name)| match object.0 {
            Kind::Chain => CHAIN + rules(object).len(),
            Kind::Set => SET,
            Kind::Counter => 1,
        };
        // They must go faster than they can come.
        let (mut left, mut taken) =
            (SLICE.max(self.objects.iter().map(size).sum::<usize>() / 16), Vec::new());
        // Branches form trees, so each round finds some.
        while left > 0 && !self.objects.is_empty() {
            let in_use =
                self.objects.iter().flat_map(rules).flat_map(|rule| rule.references().chain(&rule.counter));
            let in_use = HashSet::<&Name>::from_iter(in_use);
            taken.extend(self.objects.extract_if(.., |object| {
                let goes = left > 0 && !in_use.contains(&object.1);
                left = left.saturating_sub(if goes { size(object) } else { 0 });
                goes
            }));
        }
        taken
    }
}
