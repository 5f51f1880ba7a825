//! The addresses that one pod has been given, and for how long each is open.
//!
//! The kernel holds an address once for each pattern that one of its names matches. All of that follows from
//! here, so a pattern that comes later finds the names that were looked up before it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use policy::{DomainName, DomainPattern};

use crate::{
    Answer,
    address::{Address, Record, matching, timeout},
};

/// An address is open for its TTL and this, and closed by twice that sum.
pub const GRACE: Duration = Duration::from_secs(30);
/// A longer TTL counts as this, as RFC 8767 advises.
pub const LONGEST_TTL: Duration = Duration::from_secs(7 * 24 * 3600);
/// The addresses that the pods of a node share equally, and the least and the most that one gets.
const NODE_ADDRESSES: usize = 65_536;
const POD_ADDRESSES: (usize, usize) = (512, 4096);
/// How many names an address with a connection keeps, beside one for each pattern.
const NAMES_OF_A_CONNECTION: usize = 4;

pub type Patterns = Arc<BTreeSet<DomainPattern>>;

/// Past either of these, [`Cache::sweep`] drops the oldest. Until it does there is room for as many again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub names: usize,
    /// An address counts once for each of its names.
    pub addresses: usize,
}

impl Limits {
    /// Those of each pod, on a node where so many have a domain rule.
    pub fn among(pods: usize) -> Self {
        let addresses = (NODE_ADDRESSES / pods.max(1)).clamp(POD_ADDRESSES.0, POD_ADDRESSES.1);
        Self { names: addresses / 2, addresses }
    }
}

/// What became of an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Opened,
    /// No pattern of the pod's matches the name.
    Unmatched,
    /// It gives no address for the name.
    Empty,
    /// The pod was not seen to ask that.
    Unasked,
    OverLimit,
}

/// What the kernel is to hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Opening {
    pub address: IpAddr,
    pub pattern: DomainPattern,
    /// One of the cache's timeouts. With none, only the connections that the address has are allowed.
    pub timeout: Option<Duration>,
}

/// A name whose addresses are open.
pub struct Learned {
    pub name: DomainName,
    pub addresses: Vec<IpAddr>,
    /// When the last of them closes, at the earliest.
    pub until: Instant,
}

pub struct Cache {
    /// Those that the kernel can give, the shortest first. Each is less than twice the one before.
    timeouts: Arc<[Duration]>,
    pub limits: Limits,
    patterns: Patterns,
    addresses: HashMap<IpAddr, Address>,
    /// With the number of records that have each.
    names: HashMap<DomainName, usize>,
    size: usize,
}

impl Cache {
    pub fn new(timeouts: Arc<[Duration]>) -> Self {
        Self {
            timeouts,
            limits: Limits::among(1),
            patterns: Patterns::default(),
            addresses: HashMap::new(),
            names: HashMap::new(),
            size: 0,
        }
    }

    pub fn patterns(&self) -> &Patterns {
        &self.patterns
    }

    /// How many names and addresses it holds, as the limits count them.
    pub fn size(&self) -> (usize, usize) {
        (self.names.len(), self.size)
    }

    /// Takes an answer that came no earlier than `received`. A repeated one gives its openings again, so an element
    /// that the kernel has lost comes back with the next lookup.
    pub fn learn(&mut self, answer: &Answer, received: Instant, now: Instant) -> (Outcome, Vec<Opening>) {
        let patterns = BTreeSet::from_iter(matching(&self.patterns, &answer.name));
        let (mut outcome, mut openings) =
            (if patterns.is_empty() { Outcome::Unmatched } else { Outcome::Opened }, Vec::new());
        for &(address, ttl) in &answer.addresses {
            let is_known = self.of(address).iter().any(|record| record.name == answer.name);
            // Names that no rule matches must leave room for those that one does.
            if !is_known && !self.has_room(&answer.name, if patterns.is_empty() { 3 } else { 4 }) {
                outcome = if patterns.is_empty() { outcome } else { Outcome::OverLimit };
                continue;
            }
            let closed_by = received + 2 * (Duration::from_secs(ttl.into()).min(LONGEST_TTL) + GRACE);
            let open_until = now + timeout(&self.timeouts, closed_by, now).unwrap_or_default();
            let name = answer.name.clone();
            self.put(address, Record { name, answered: received, open_until, closed_by, is_adopted: false });
            let Some(known) = self.addresses.get_mut(&address) else { continue };
            for (pattern, timeout) in known.timeouts(&patterns, &self.timeouts, now) {
                // The kernel would take a shorter time too, and how much of an adopted one is owed is not known.
                let shortens = known.records.iter().any(|record| {
                    record.is_adopted
                        && record.name.as_str() == pattern.as_str()
                        && record.closed_by > now + timeout.unwrap_or_default()
                });
                openings.extend((!shortens).then_some(Opening { address, pattern, timeout }));
            }
        }
        (outcome, openings)
    }

    /// Takes what an earlier agent left in the kernel. Of a wildcard's name no more is known than that it matched.
    pub fn adopt(&mut self, address: IpAddr, pattern: &DomainPattern, until: Instant, now: Instant) {
        let name = pattern.any_name();
        self.put(
            address,
            Record { name, answered: now, open_until: until, closed_by: until, is_adopted: true },
        );
    }

    /// Returns what the kernel is to gain, and to lose.
    pub fn set_patterns(
        &mut self,
        patterns: Patterns,
        now: Instant,
    ) -> (Vec<Opening>, Vec<(IpAddr, DomainPattern)>) {
        if self.patterns == patterns {
            return Default::default();
        }
        let mut lost = self.in_kernel();
        lost.retain(|(_, pattern)| !patterns.contains(pattern));
        let added = &*patterns - &self.patterns;
        self.addresses.values_mut().for_each(|address| address.match_again(&patterns));
        self.patterns = patterns;
        (self.reopen(&added, |_, _| true, now), lost)
    }

    /// What the kernel is to hold for the addresses that `is_chosen` accepts, if it has lost that. It is told whether
    /// an address is adopted: where the kernel still has such a one, this could shorten its time.
    pub fn restore(&mut self, is_chosen: impl Fn(IpAddr, bool) -> bool, now: Instant) -> Vec<Opening> {
        self.reopen(&self.patterns.clone(), is_chosen, now)
    }

    /// Each address with each pattern that one of its names matches.
    pub fn in_kernel(&self) -> Vec<(IpAddr, DomainPattern)> {
        let all = self.addresses.iter();
        all.flat_map(|(address, known)| known.patterns.iter().map(|pattern| (*address, pattern.clone())))
            .collect()
    }

    /// Those that one of the address's names matches, whether or not it is still open.
    pub fn patterns_of(&self, address: IpAddr) -> &[DomainPattern] {
        self.addresses.get(&address).map_or(&[], |known| &known.patterns)
    }

    pub fn has(&self, address: IpAddr) -> bool {
        self.addresses.contains_key(&address)
    }

    /// The name for which the address was last given, and those that have not expired.
    pub fn names_of(&self, address: IpAddr, now: Instant) -> (Option<DomainName>, Vec<DomainName>) {
        let open = self.of(address).iter().filter(|record| record.open_until > now);
        (self.of(address).last().map(|last| last.name.clone()), open.map(|each| each.name.clone()).collect())
    }

    /// Sorted by name.
    pub fn learned(&self, now: Instant) -> Vec<Learned> {
        let mut by_name = BTreeMap::new();
        for (address, record) in self.all().filter(|(_, record)| record.open_until > now) {
            let new = || Learned { name: record.name.clone(), addresses: Vec::new(), until: now };
            let learned = by_name.entry(&record.name).or_insert_with(new);
            learned.addresses.push(address);
            learned.until = learned.until.max(record.open_until);
        }
        by_name.retain(|name, _| !matching(&self.patterns, name).is_empty());
        by_name.values_mut().for_each(|learned| learned.addresses.sort_unstable());
        by_name.into_values().collect()
    }

    pub fn is_over_limit(&self) -> bool {
        self.names.len() > self.limits.names || self.size > self.limits.addresses
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.all().any(|(_, record)| record.closed_by < now)
    }

    /// Takes the addresses that had a connection, in a search that began at `began`. Drops what had closed by then,
    /// and past the limits the oldest, but nothing that a connection rests on. Returns what the kernel is to lose.
    pub fn sweep(&mut self, connected: &HashSet<IpAddr>, began: Instant) -> Vec<(IpAddr, DomainPattern)> {
        let (mut candidates, mut lost) = (Vec::new(), self.in_kernel());
        for (&address, Address { records, .. }) in &self.addresses {
            let mut seen = BTreeSet::new();
            for (rank, record) in records.iter().rev().enumerate() {
                let patterns = matching(&self.patterns, &record.name);
                let (is_matched, known) = (!patterns.is_empty(), seen.len());
                seen.extend(patterns);
                let is_needed =
                    connected.contains(&address) && (rank < NAMES_OF_A_CONNECTION || seen.len() > known);
                if !is_needed && record.answered < began {
                    let has_closed = record.closed_by < began;
                    candidates.push((
                        Reverse(has_closed),
                        is_matched,
                        record.answered,
                        address,
                        record.name.clone(),
                    ));
                }
            }
        }
        candidates.sort_unstable();
        for (Reverse(has_closed), .., address, name) in candidates {
            if !has_closed && !self.is_over_limit() {
                break;
            }
            self.remove(address, &name);
        }
        self.addresses.shrink_to(2 * self.addresses.len());
        self.addresses.values_mut().for_each(|address| address.match_again(&self.patterns));
        lost.retain(|(address, pattern)| !self.patterns_of(*address).contains(pattern));
        lost
    }

    fn reopen(
        &mut self,
        patterns: &BTreeSet<DomainPattern>,
        is_chosen: impl Fn(IpAddr, bool) -> bool,
        now: Instant,
    ) -> Vec<Opening> {
        let mut openings = Vec::new();
        for (&address, known) in self.addresses.iter_mut().filter(|_| !patterns.is_empty()) {
            if is_chosen(address, known.records.iter().any(|record| record.is_adopted)) {
                let longest = known.timeouts(patterns, &self.timeouts, now);
                openings.extend(longest.into_iter().map(|(pattern, timeout)| Opening {
                    address,
                    pattern,
                    timeout,
                }));
            }
        }
        openings
    }

    /// Whether another record stays within so many halves of the limits.
    fn has_room(&self, name: &DomainName, halves: usize) -> bool {
        2 * self.size < halves * self.limits.addresses
            && (2 * self.names.len() < halves * self.limits.names || self.names.contains_key(name))
    }

    fn of(&self, address: IpAddr) -> &[Record] {
        self.addresses.get(&address).map_or(&[], |known| &known.records)
    }

    fn all(&self) -> impl Iterator<Item = (IpAddr, &Record)> {
        self.addresses
            .iter()
            .flat_map(|(address, known)| known.records.iter().map(|record| (*address, record)))
    }

    /// An earlier answer for the name keeps its time.
    fn put(&mut self, address: IpAddr, mut record: Record) {
        if let Some(old) = self.remove(address, &record.name) {
            record.is_adopted |= old.is_adopted && old.closed_by > record.closed_by;
            record.open_until = record.open_until.max(old.open_until);
            record.closed_by = record.closed_by.max(old.closed_by);
        }
        let name = self.names.entry(record.name);
        record.name = name.key().clone();
        *name.or_default() += 1;
        self.size += 1;
        let new = || Address { records: Vec::with_capacity(1), patterns: Vec::with_capacity(1) };
        let known = self.addresses.entry(address).or_insert_with(new);
        for pattern in matching(&self.patterns, &record.name) {
            known.patterns.extend((!known.patterns.contains(&pattern)).then_some(pattern));
        }
        known.records.push(record);
    }

    /// The address keeps its patterns.
    fn remove(&mut self, address: IpAddr, name: &DomainName) -> Option<Record> {
        let records = &mut self.addresses.get_mut(&address)?.records;
        let record = records.remove(records.iter().position(|record| record.name == *name)?);
        if records.is_empty() {
            self.addresses.remove(&address);
        }
        self.size -= 1;
        let users = self.names.get_mut(name)?;
        *users -= 1;
        if *users == 0 {
            self.names.remove(name);
        }
        Some(record)
    }
}
