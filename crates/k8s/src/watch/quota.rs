//! Bounds the memory that the objects of one kind take, at the cost of the namespace that has the most.

use std::collections::{BTreeSet, HashMap};

use policy::{Id, Name};

/// What a namespace may always have, so that no number of ordinary ones is too many.
const FREE: usize = 256 << 10;

pub struct Quota {
    pub budget: usize,
    /// What the namespaces hold beyond their free part.
    used: usize,
    namespaces: HashMap<Name, usize>,
    held: HashMap<Id, usize>,
    /// The same two by size.
    by_total: BTreeSet<(usize, Name)>,
    by_size: BTreeSet<(Name, usize, Name)>,
    /// The objects that there was no room for.
    evicted: HashMap<Id, usize>,
    /// The most that has been used since the last of those.
    peak: usize,
}

impl Quota {
    pub fn new(budget: usize) -> Self {
        let (used, namespaces, held, by_total, by_size, evicted, peak) = Default::default();
        Self { budget, used, namespaces, held, by_total, by_size, evicted, peak }
    }

    /// Takes an object's size, or 0 if it is gone. Returns the objects that must make room, which may include it.
    pub fn put(&mut self, id: &Id, bytes: usize) -> Vec<Id> {
        self.evicted.remove(id);
        self.resize(id, bytes);
        let mut evicted = Vec::new();
        while let Some(id) = self.largest().filter(|_| self.used > self.budget) {
            let bytes = self.resize(&id, 0);
            self.evicted.insert(id.clone(), bytes);
            self.peak = 0;
            evicted.push(id);
        }
        self.peak = self.peak.max(self.used);
        evicted
    }

    /// Whether enough has been freed for an object that was evicted.
    pub fn has_room_again(&self) -> bool {
        self.used < self.peak && self.evicted.values().any(|bytes| self.used + bytes <= self.budget)
    }

    /// The largest object of the largest namespace.
    fn largest(&self) -> Option<Id> {
        let (_, namespace) = self.by_total.last()?;
        let (_, _, name) = self.by_size.range(..(namespace.clone(), usize::MAX, Name::new())).next_back()?;
        Some(Id::new(namespace.clone(), name.clone()))
    }

    /// Returns the size that it had.
    fn resize(&mut self, id: &Id, bytes: usize) -> usize {
        let Id { namespace, name } = id.clone();
        let old = self.held.remove(id).unwrap_or_default();
        if (old, bytes) == (0, 0) {
            return 0;
        }
        let before = self.namespaces.remove(&namespace).unwrap_or_default();
        let after = before - old + bytes;
        self.used = self.used - before.saturating_sub(FREE) + after.saturating_sub(FREE);
        self.by_total.remove(&(before, namespace.clone()));
        self.by_size.remove(&(namespace.clone(), old, name.clone()));
        if bytes > 0 {
            self.held.insert(id.clone(), bytes);
            self.by_size.insert((namespace.clone(), bytes, name));
        }
        if after > 0 {
            self.namespaces.insert(namespace.clone(), after);
            self.by_total.insert((after, namespace));
        }
        old
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_namespace_loses_its_largest_object_and_small_ones_take_nothing() {
        let (mut quota, id) = (Quota::new(10 * FREE), |namespace: &str, name: &str| Id::new(namespace, name));
        for number in 0..1_000 {
            assert_eq!(quota.put(&id(&format!("small{number}"), "one"), FREE), []);
        }
        assert_eq!(quota.put(&id("a", "large"), 4 * FREE), []);
        assert_eq!(quota.put(&id("a", "less"), 3 * FREE), []);
        assert_eq!(quota.put(&id("b", "largest"), 5 * FREE), []);
        assert_eq!(quota.put(&id("c", "new"), 2 * FREE), [id("a", "large")]);
        assert!(!quota.has_room_again());
        assert_eq!(quota.put(&id("c", "new"), 0), []);
        assert!(quota.has_room_again());
        assert_eq!(quota.put(&id("a", "large"), 0), []);
        assert!(!quota.has_room_again());
    }
}
