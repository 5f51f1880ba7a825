//! A set of connections, as the values that their variables may have.

use std::collections::BTreeMap;

use crate::intervals::{self, Edges};

const ANY: [u32; 2] = [0, u32::MAX];

/// The values that some variables must have. The others may have any.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Condition(BTreeMap<usize, Edges>);

impl Condition {
    pub(super) fn values(&self, variable: usize) -> &[u32] {
        self.0.get(&variable).map_or(&ANY, |values| values)
    }

    pub(super) fn narrow(&mut self, variable: usize, values: &[u32], inside: bool) {
        let left = intervals::combine(self.values(variable), values, |ours, theirs| ours && theirs == inside);
        self.0.insert(variable, left);
    }

    fn has_any(&self, variable: usize, values: &[u32], inside: bool) -> bool {
        // A run has one if its first number is one, or if `values` change inside it.
        self.values(variable).chunks(2).any(|run| {
            let next = values.partition_point(|edge| *edge <= run[0]);
            (next % 2 == 1) == inside || values.get(next).is_some_and(|edge| *edge < run[1])
        })
    }

    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        other.0.iter().for_each(|(variable, values)| both.narrow(*variable, values, true));
        both
    }

    /// The same, with the requirements of `other` in place of its own.
    #[must_use]
    pub fn with(&self, other: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(other.0.clone()).collect())
    }

    pub fn is_possible(&self) -> bool {
        self.0.values().all(|values| !values.is_empty())
    }

    pub fn meets(&self, other: &Self) -> bool {
        other.0.iter().all(|(variable, values)| self.has_any(*variable, values, true))
    }

    fn undecided<'o>(&self, other: &'o Self) -> Option<(&'o usize, &'o Edges)> {
        other.0.iter().find(|(variable, values)| self.has_any(**variable, values, false))
    }

    pub fn implies(&self, other: &Self) -> bool {
        self.undecided(other).is_none()
    }

    /// Its part inside and its part outside one requirement of `other` that it leaves open.
    pub fn split_by(&self, other: &Self) -> Option<[Self; 2]> {
        let (variable, values) = self.undecided(other)?;
        Some([true, false].map(|inside| {
            let mut part = self.clone();
            part.narrow(*variable, values, inside);
            part
        }))
    }

    /// Whether `other` holds for the connection that meets this condition with the fewest labels.
    pub fn plainest_meets(&self, other: &Self) -> bool {
        other.0.iter().all(|(variable, values)| intervals::contains(values, self.values(*variable)[0]))
    }
}
