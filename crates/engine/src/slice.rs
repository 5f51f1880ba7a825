//! How much work may be done before the next commit. It is counted and never timed, so a test can follow it.

use crate::cost::Cost;

/// The unit is the evaluation of one selector, which takes about 0.1 µs.
const WHOLE_SLICE: usize = 1_500_000;
/// Each namespace gets this much however many have work, which is enough for any ordinary change.
const LEAST_SHARE: usize = 100_000;
/// These include the kernel's search for a set, among as many as a node may have.
const RULE: usize = 1_000;
const SET: usize = 3_000;
const ELEMENT: usize = 40;

#[derive(Clone, Copy)]
pub(crate) struct Slice(usize);

impl Slice {
    pub fn whole() -> Self {
        Self(usize::MAX)
    }

    pub fn usual() -> Self {
        Self(WHOLE_SLICE)
    }

    /// One of this many equal parts.
    pub fn share(self, parts: usize) -> Self {
        Self((self.0 / parts.max(1)).max(LEAST_SHARE))
    }

    pub fn is_spent(self) -> bool {
        self.0 == 0
    }

    /// How many more rules may be written. A few always may, so that a change with one large set is not put off.
    pub fn rules(self) -> usize {
        self.0.max(LEAST_SHARE) / RULE
    }

    pub fn evaluate(&mut self, selectors: usize) {
        self.0 = self.0.saturating_sub(selectors.max(1));
    }

    pub fn write(&mut self, Cost { rules, kernel_sets, elements, .. }: Cost) {
        self.0 = self.0.saturating_sub(rules * RULE + kernel_sets * SET + elements * ELEMENT);
    }
}
