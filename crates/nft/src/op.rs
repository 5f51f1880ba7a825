//! The steps by which a table changes.

use std::time::Duration;

use crate::{Base, Chain, Element, Name, Rule, Set, SetKind, Table, Verdict};

/// One step of a commit. A commit that is too large for one netlink batch is divided between
/// steps and never inside a rewrite or a repointing.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Op {
    /// It also wakes one that is dormant.
    #[display("add the table")]
    AddTable,
    #[display("delete the table")]
    DeleteTable,
    #[display("add set {_0:?}")]
    AddSet(Name, SetKind),
    #[display("delete set {_0:?}")]
    DeleteSet(Name),
    #[display("add chain {_0:?}")]
    AddChain(Name, Option<Base>),
    #[display("write the rules of chain {_0:?}")]
    Rewrite(Name, Vec<Rule>),
    #[display("delete chain {_0:?}")]
    DeleteChain(Name),
    #[display("add elements to {_0:?}")]
    AddElements(Name, Vec<(Element, Option<Verdict>)>),
    #[display("delete elements from {_0:?}")]
    DeleteElements(Name, Vec<Element>),
    /// Deletes elements that packets add, whether or not they are still there.
    #[display("delete elements from {_0:?}")]
    Discard(Name, Vec<Element>),
    /// Gives a map's element another verdict.
    #[display("repoint {_1} in {_0:?}")]
    Repoint(Name, Element, Verdict),
    /// Turns a switch on for a time, or off.
    #[display("set {_0:?}")]
    Hold(Name, Option<Duration>),
    #[display("add counter {_0:?}")]
    AddCounter(Name),
    #[display("delete counter {_0:?}")]
    DeleteCounter(Name),
}

impl Op {
    /// How many set and map elements the step changes.
    pub fn elements(&self) -> usize {
        match self {
            Self::AddElements(_, elements) => elements.len(),
            Self::DeleteElements(_, elements) => elements.len(),
            Self::Repoint(..) => 1,
            _ => 0,
        }
    }

    /// The step itself, with its rules and elements.
    pub fn size(&self) -> usize {
        1 + if let Self::Rewrite(_, rules) = self { rules.len() } else { self.elements() }
    }

    /// The chain, set or counter that the step is about.
    pub fn object(&self) -> Option<&Name> {
        match self {
            Self::AddTable | Self::DeleteTable => None,
            Self::AddSet(name, _)
            | Self::DeleteSet(name)
            | Self::AddChain(name, _)
            | Self::Rewrite(name, _)
            | Self::DeleteChain(name)
            | Self::AddElements(name, _)
            | Self::DeleteElements(name, _)
            | Self::Discard(name, _)
            | Self::Repoint(name, ..)
            | Self::Hold(name, _)
            | Self::AddCounter(name)
            | Self::DeleteCounter(name) => Some(name),
        }
    }
}

impl Table {
    /// Takes a step as the kernel would. Returns false if it adds what is there, or changes or
    /// removes what is not.
    pub fn apply(&mut self, op: Op) -> bool {
        let mut edit =
            |name: &Name, edit: &mut dyn FnMut(&mut Set) -> bool| self.sets.get_mut(name).is_some_and(edit);
        match op {
            Op::AddTable => true,
            Op::Hold(name, _) | Op::Discard(name, _) => edit(&name, &mut |_| true),
            Op::AddCounter(name) => self.counters.insert(name),
            Op::DeleteCounter(name) => self.counters.remove(&name),
            Op::DeleteTable => std::mem::take(self) != Self::default(),
            Op::AddSet(name, kind) => self.sets.insert(name, Set::new(kind, [])).is_none(),
            Op::DeleteSet(name) => self.sets.remove(&name).is_some(),
            Op::AddChain(name, base) => self.chains.insert(name, Chain { base, rules: Vec::new() }).is_none(),
            Op::Rewrite(name, rules) => self.chains.get_mut(&name).map(|chain| chain.rules = rules).is_some(),
            Op::DeleteChain(name) => self.chains.remove(&name).is_some(),
            Op::AddElements(name, mut elements) => edit(&name, &mut |set| {
                // A map that is built at once takes half the memory.
                if set.elements.is_empty() {
                    let count = elements.len();
                    *set.elements_mut() = elements.drain(..).collect();
                    return set.elements.len() == count;
                }
                elements
                    .drain(..)
                    .all(|(element, verdict)| set.elements_mut().insert(element, verdict).is_none())
            }),
            Op::DeleteElements(name, elements) => edit(&name, &mut |set| {
                elements.iter().all(|element| set.elements_mut().remove(element).is_some())
            }),
            Op::Repoint(name, element, verdict) => {
                edit(&name, &mut |set| set.elements_mut().insert(element, Some(verdict.clone())).is_some())
            }
        }
    }
}
