//! Works out which flows a plan can deny, and which it can allow.
//!
//! An element changes the verdicts only of packets that have its address, at a side by which some rule looks its
//! set up. Whether that denies or allows is the commit's effect, which follows from the set's role.

use std::collections::{HashMap, HashSet};

use compiler::{Commit, Effect};
use netlink::End;
use nft::{Action, Element, Key, Match, Name, Op, Rule, Side, Table};

/// Past this many, to keep them apart saves nothing.
const MOST_ENDS: usize = 4096;
const BOTH: &[Side] = &[Side::Source, Side::Destination];

/// Some of the tracked flows.
#[derive(Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those that have one of these ends.
    Ends(HashSet<End>),
    All,
}

impl Default for Scope {
    fn default() -> Self {
        Self::Ends(HashSet::new())
    }
}

impl Scope {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Ends(ends) if ends.is_empty())
    }

    fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Ends(ends), Self::Ends(more)) if ends.len() + more.len() <= MOST_ENDS => ends.extend(more),
            _ => *self = Self::All,
        }
    }
}

/// The flows that may have lost their right to pass, and those that may have gained it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Affected {
    pub denied: Scope,
    pub allowed: Scope,
}

impl Affected {
    pub fn add(&mut self, other: &Self) {
        self.denied.add(&other.denied);
        self.allowed.add(&other.allowed);
    }

    pub fn add_effect(&mut self, effect: Effect, scope: &Scope) {
        if effect.denies() {
            self.denied.add(scope);
        }
        if effect.allows() {
            self.allowed.add(scope);
        }
    }
}

/// The sides by which rules look each set up, or have done since it was made.
#[derive(Default)]
pub struct Lookups(HashMap<Name, &'static [Side]>);

impl Lookups {
    pub fn of(table: &Table) -> Self {
        let mut lookups = Self::default();
        table.chains.values().flat_map(|chain| &chain.rules).for_each(|rule| lookups.note(rule, table));
        lookups
    }

    /// Takes a plan that `table` has had. Returns `None` if it changes more than elements that have an address.
    pub fn follow(&mut self, plan: &[Commit], table: &Table) -> Option<Affected> {
        for op in plan.iter().flat_map(|commit| &commit.ops) {
            match op {
                Op::Rewrite(_, rules) => rules.iter().for_each(|rule| self.note(rule, table)),
                Op::DeleteSet(set) => _ = self.0.remove(set),
                _ => {}
            }
        }
        let any = |has: fn(Effect) -> bool| plan.iter().any(|commit| has(commit.effect));
        let (of_plan, mut affected) =
            (Effect::of(any(Effect::denies), any(Effect::allows)), Affected::default());
        for commit in plan {
            // What only prepares or finishes takes effect with the rest.
            let effect = if commit.effect == Effect::None { of_plan } else { commit.effect };
            for op in &commit.ops {
                affected.add_effect(effect, &self.scope(op)?);
            }
        }
        Some(affected)
    }

    fn scope(&self, op: &Op) -> Option<Scope> {
        let (set, elements): (_, Vec<&Element>) = match op {
            Op::AddElements(set, added) => (set, added.iter().map(|(element, _)| element).collect()),
            Op::DeleteElements(set, removed) => (set, removed.iter().collect()),
            Op::Repoint(map, element, _) => (map, vec![element]),
            _ => return None,
        };
        let (sides, mut ends) = (self.0.get(set).unwrap_or(&BOTH), HashSet::new());
        for element in elements {
            let (Element::Address(address)
            | Element::Service(address, ..)
            | Element::Binding(_, address)
            | Element::Pair(address, _)) = *element
            else {
                return None;
            };
            ends.extend(sides.iter().map(|side| (*side, address)));
        }
        Some(Scope::Ends(ends))
    }

    fn note(&mut self, rule: &Rule, table: &Table) {
        let mut keys = Vec::from_iter(rule.matches.iter().filter_map(|condition| match condition {
            Match::In(key, set) | Match::NotIn(key, set) => Some((set, *key)),
            _ => None,
        }));
        if let Action::Map(key, map) = &rule.action {
            keys.push((map, *key));
        }
        for set in rule.references().filter(|name| table.sets.contains_key(*name)) {
            let own = keys.iter().filter(|(name, _)| *name == set).map(|(_, key)| sides(*key));
            let of_rule = own.reduce(union).unwrap_or(BOTH);
            self.0.entry(set.clone()).and_modify(|known| *known = union(known, of_rule)).or_insert(of_rule);
        }
    }
}

/// Where a packet has the first address of an element.
fn sides(key: Key) -> &'static [Side] {
    match key {
        Key::Address(_, Side::Source) | Key::Binding(_, Side::Source) | Key::Pair(_) => &[Side::Source],
        Key::Address(_, Side::Destination) | Key::Binding(_, Side::Destination) | Key::Service(_) => {
            &[Side::Destination]
        }
        _ => BOTH,
    }
}

fn union(a: &'static [Side], b: &'static [Side]) -> &'static [Side] {
    if a == b { a } else { BOTH }
}
