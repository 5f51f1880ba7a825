//! One address that a pod has been given, with the names that it was given for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use policy::{DomainName, DomainPattern};

pub(crate) struct Record {
    pub name: DomainName,
    pub answered: Instant,
    /// The kernel has it open at least so long, for each pattern that the name matches.
    pub open_until: Instant,
    /// And for this record no longer than this.
    pub closed_by: Instant,
    /// From an earlier agent, so that its TTL is not known.
    pub is_adopted: bool,
}

pub(crate) struct Address {
    /// The latest answer comes last.
    pub records: Vec<Record>,
    /// Those that any of their names matches. It is kept because the scanner asks for each connection.
    pub patterns: Vec<DomainPattern>,
}

impl Address {
    pub fn match_again(&mut self, patterns: &BTreeSet<DomainPattern>) {
        let all = self.records.iter().flat_map(|record| matching(patterns, &record.name));
        self.patterns = BTreeSet::from_iter(all).into_iter().collect();
    }

    /// For each of these patterns that a name matches, the longest time that the answers allow.
    pub fn timeouts(
        &mut self,
        patterns: &BTreeSet<DomainPattern>,
        timeouts: &[Duration],
        now: Instant,
    ) -> BTreeMap<DomainPattern, Option<Duration>> {
        let mut longest = BTreeMap::new();
        for record in &mut self.records {
            let timeout = timeout(timeouts, record.closed_by, now);
            for pattern in matching(patterns, &record.name) {
                record.open_until = record.open_until.min(now + timeout.unwrap_or_default());
                longest.entry(pattern).and_modify(|known| *known = timeout.max(*known)).or_insert(timeout);
            }
        }
        longest
    }
}

/// The longest that ends in time. It is more than half of what is left, so it lasts out the TTL and the grace.
pub(crate) fn timeout(timeouts: &[Duration], closed_by: Instant, now: Instant) -> Option<Duration> {
    timeouts.iter().copied().rfind(|timeout| now + *timeout <= closed_by)
}

/// A pod chooses the name, so with few patterns its labels are not counted out.
pub(crate) fn matching(patterns: &BTreeSet<DomainPattern>, name: &DomainName) -> Vec<DomainPattern> {
    match patterns.len() {
        ..=64 => patterns.iter().filter(|pattern| pattern.matches(name)).cloned().collect(),
        _ => name.patterns().filter(|pattern| patterns.contains(pattern)).collect(),
    }
}
