//! How much work may be done before the next commit. It is counted and never timed, so a test can follow it.

use std::collections::BTreeSet;

use policy::Name;

use crate::cost::Cost;

/// The unit is about 0.1 µs.
const WHOLE_SLICE: usize = 1_000_000;
/// Each namespace gets this much however many have work, which is enough for any ordinary change.
const LEAST_SHARE: usize = 100_000;
const EVALUATION: usize = 2;
/// These include the kernel's search for a set, among as many as a node may have.
const RULE: usize = 1_000;
const SET: usize = 3_000;
const ELEMENT: usize = 40;

/// How the work is divided among the namespaces that have some.
pub(crate) enum Shares {
    Equal,
    /// These finish, and the others get the least.
    WholeFor(BTreeSet<Name>),
    Whole,
}

impl Shares {
    /// The cluster-wide policies never wait.
    pub fn of(&self, namespace: &Name, namespaces: usize) -> Slice {
        match self {
            Self::Equal if !namespace.is_empty() => Slice((WHOLE_SLICE / namespaces.max(1)).max(LEAST_SHARE)),
            Self::WholeFor(some) if !namespace.is_empty() && !some.contains(namespace) => Slice(LEAST_SHARE),
            _ => Slice::whole(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Slice(usize);

impl Slice {
    pub fn whole() -> Self {
        Self(usize::MAX)
    }

    pub fn is_spent(self) -> bool {
        self.0 == 0
    }

    /// How many more rules may be written. A few always may, so that a change with one large set is not put off.
    pub fn rules(self) -> usize {
        self.0.max(LEAST_SHARE) / RULE
    }

    pub fn evaluate(&mut self, selectors: usize) {
        self.0 = self.0.saturating_sub(EVALUATION * selectors.max(1));
    }

    pub fn write(&mut self, Cost { rules, kernel_sets, elements, .. }: Cost) {
        self.0 = self.0.saturating_sub(rules * RULE + kernel_sets * SET + elements * ELEMENT);
    }
}
