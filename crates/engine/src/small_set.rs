//! A set that often has one member, as that of the pods with a StatefulSet's labels has.

use std::{collections::HashSet, hash::Hash, mem};

#[derive(educe::Educe)]
#[educe(Default)]
pub(crate) enum SmallSet<T> {
    #[educe(Default)]
    Empty,
    One(T),
    #[expect(clippy::box_collection, reason = "it would make every set three times as large")]
    Many(Box<HashSet<T>>),
}

impl<T> SmallSet<T> {
    pub fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(_) => 1,
            Self::Many(all) => all.len(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let (one, many) = match self {
            Self::Empty => (None, None),
            Self::One(one) => (Some(one), None),
            Self::Many(all) => (None, Some(all.iter())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }
}

impl<T: Eq + Hash> SmallSet<T> {
    pub fn insert(&mut self, member: T) {
        *self = match mem::take(self) {
            Self::Empty => Self::One(member),
            Self::One(other) => Self::Many(HashSet::from([other, member]).into()),
            Self::Many(mut all) => {
                all.insert(member);
                Self::Many(all)
            }
        };
    }

    /// Returns whether that leaves it empty.
    pub fn remove(&mut self, member: &T) -> bool {
        match self {
            Self::One(one) if one == member => *self = Self::Empty,
            Self::Many(all) => _ = all.remove(member),
            _ => {}
        }
        self.len() == 0
    }
}
