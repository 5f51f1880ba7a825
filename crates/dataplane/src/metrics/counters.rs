//! Turns the kernel's counters into metrics.
//!
//! The kernel counts by address. So the counts are collected before an address leaves its namespace,
//! and the totals here outlast the pod.
//!
//! The main loop and the scrapes each read the kernel on a socket of their own, and hold no lock that the other
//! needs meanwhile. Of two readings that overlap, only one is added to the totals.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use compiler::{AUDIT_TABLE, Compiler, SUPPRESSED, TABLE, TABLES, dns::OVER_RATE, pod_counts, unowned_count};
use engine::Engine;
use netlink::{Error, Nftables};
use nft::{Family, Name, TableFamily, TableId};
use parking_lot::Mutex;
use policy::{Direction, Origin};
use prometheus::{IntCounter, IntCounterVec, IntGauge, Registry};

use super::registry::{add, counters, gauge, opts};

/// How long a namespace keeps its series after its last local pod, so that the end is scraped.
const SERIES_RETENTION: Duration = Duration::from_secs(300);
const MOST_RULES: usize = 5_000;
const SCRAPE_ATTEMPTS: usize = 3;

/// The table, the set or counter, and the set's element.
type CounterId = (TableId, Name, Option<IpAddr>);

/// What the kernel has counted in the tables that exist.
#[derive(Default)]
struct Reading {
    tables: Vec<TableId>,
    /// Each with what it counts. `None` is packets that were not logged.
    counts: HashMap<CounterId, (Option<Kind>, u64)>,
    /// The named counters of the enforced table.
    of_rules: Option<HashMap<Name, u64>>,
}

/// Denied or else audited, and the direction.
type Kind = (bool, Direction);

pub struct PacketCounters {
    of_loop: Mutex<Option<Nftables>>,
    of_scrapes: Mutex<Option<Nftables>>,
    totals: Mutex<Totals>,
    allowed: IntCounterVec,
    rules_omitted: IntGauge,
}

struct Totals {
    /// Changes whenever a reading that is under way may be older than the totals, or be of other owners.
    version: u64,
    seen: HashMap<CounterId, u64>,
    /// The namespace of each local address, once that is known.
    owners: Option<HashMap<IpAddr, policy::Name>>,
    /// When each namespace that has series was last seen to have a local pod.
    namespaces: HashMap<policy::Name, Instant>,
    rules: Arc<BTreeMap<Name, Origin>>,
    /// Of the engine and the compiler, when those were taken.
    revisions: (Option<u64>, u64),
    denied: IntCounterVec,
    /// By the node's mode, and by audited policies.
    audited: [IntCounterVec; 2],
    suppressed: IntCounter,
    dns_unread: IntCounter,
}

impl PacketCounters {
    pub fn new(
        registry: &Registry,
        suppressed: IntCounter,
        dns_unread: IntCounter,
    ) -> prometheus::Result<Self> {
        let by_end = ["pod_namespace", "direction"];
        let audited = |scope: &str| {
            let opts =
                opts("audited_packets_total", "Packets that would have been denied, and were let through.");
            add(registry, IntCounterVec::new(opts.const_label("scope", scope), &by_end))
        };
        let totals = Totals {
            version: 0,
            seen: HashMap::new(),
            owners: None,
            namespaces: HashMap::new(),
            rules: Arc::default(),
            revisions: (None, 0),
            denied: counters(registry, "denied_packets_total", &by_end, "Packets that the kernel denied.")?,
            audited: [audited("node")?, audited("policy")?],
            suppressed,
            dns_unread,
        };
        totals.each_series("", |totals, labels| _ = totals.with_label_values(labels));
        Ok(Self {
            of_loop: None.into(),
            of_scrapes: None.into(),
            totals: totals.into(),
            allowed: counters(
                registry,
                "rule_connections_total",
                &["policy_namespace", "policy", "direction", "rule"],
                "First packets that a policy rule was the first to allow.",
            )?,
            rules_omitted: gauge(
                registry,
                "rule_counters_omitted",
                "Rules whose counter is not exported, being too many.",
            )?,
        })
    }

    /// Counts from now on. What the kernel holds already was an earlier agent's to report.
    pub fn open(&self) -> Result<(), Error> {
        let mut nftables = Nftables::open()?;
        let reading = Reading::take(&mut nftables)?;
        self.totals.lock().seen = reading.counts.into_iter().map(|(id, (_, count))| (id, count)).collect();
        *self.of_loop.lock() = Some(nftables);
        *self.of_scrapes.lock() = Some(Nftables::open()?);
        Ok(())
    }

    /// To be called before the table follows. Returns whether an address has left a namespace, and then
    /// [`PacketCounters::collect`] is to be called once it has.
    pub fn label(&self, engine: &Engine, compiler: &Compiler) -> bool {
        let ((mut rules, revision), local) = (compiler.rule_counters(), Some(engine.local_revision()));
        let known = mem::replace(&mut self.totals.lock().revisions, (local, revision));
        if known.1 != revision {
            let exported =
                rules.by_ref().take(MOST_RULES).map(|(name, origin)| (name.clone(), origin.clone()));
            let exported = Arc::new(exported.collect());
            self.totals.lock().rules = exported;
            self.rules_omitted.set(rules.count() as i64);
        }
        if known.0 == local {
            return false;
        }
        let owners: HashMap<_, _> =
            engine.view().endpoints().map(|(address, pod, _)| (address, pod.id.namespace.clone())).collect();
        let has_left = |(address, namespace)| owners.get(address) != Some(namespace);
        let released = self.totals.lock().owners.iter().flatten().any(has_left);
        if released {
            self.collect();
        }
        let mut totals = self.totals.lock();
        totals.version += 1;
        totals.owners = Some(owners);
        totals.update_series();
        released
    }

    /// For the main loop, around a commit that makes counters anew. If a scrape's reading takes the place of
    /// this one, it has begun later and ended sooner.
    pub fn collect(&self) {
        self.totals.lock().version += 1;
        self.read(&self.of_loop);
    }

    /// Brings the metrics up to date. One thread calls this, and gathers them afterwards.
    pub fn scrape(&self) {
        for _ in 0..SCRAPE_ATTEMPTS {
            let Some((reading, is_added)) = self.read(&self.of_scrapes) else { return };
            if let Some(counts) = reading.of_rules {
                self.export_rules(&counts);
            }
            if is_added {
                return;
            }
        }
    }

    /// Returns the reading, and whether it was added to the totals.
    fn read(&self, socket: &Mutex<Option<Nftables>>) -> Option<(Reading, bool)> {
        let version = Some(self.totals.lock()).filter(|totals| totals.owners.is_some())?.version;
        let reading = Reading::take(socket.lock().as_mut()?);
        let reading =
            reading.inspect_err(|error| tracing::warn!("cannot read the counters: {error}")).ok()?;
        let mut totals = self.totals.lock();
        let is_current = totals.version == version;
        if is_current {
            totals.add(&reading);
        }
        Some((reading, is_current))
    }

    /// The rules' counts are exported as they are.
    fn export_rules(&self, counts: &HashMap<Name, u64>) {
        let rules = self.totals.lock().rules.clone();
        self.allowed.reset();
        for (name, Origin { policy, direction, rule, .. }) in &*rules {
            let labels = [&*policy.namespace, &policy.name, &direction.to_string(), &rule.to_string()];
            self.allowed.with_label_values(&labels).inc_by(counts.get(name).copied().unwrap_or(0));
        }
    }
}

impl Totals {
    fn update_series(&mut self) {
        let now = Instant::now();
        for namespace in self.owners.iter().flat_map(HashMap::values) {
            // A series that begins at 0 shows its first packets as an increase.
            if self.namespaces.insert(namespace.clone(), now).is_none() {
                self.each_series(namespace, |totals, labels| _ = totals.with_label_values(labels));
            }
        }
        for (namespace, _) in
            Vec::from_iter(self.namespaces.extract_if(|_, seen| now - *seen > SERIES_RETENTION))
        {
            self.each_series(&namespace, |totals, labels| _ = totals.remove_label_values(labels));
        }
    }

    fn each_series(&self, namespace: &str, visit: impl Fn(&IntCounterVec, &[&str])) {
        for totals in self.audited.iter().chain([&self.denied]) {
            Direction::ALL.iter().for_each(|direction| visit(totals, &[namespace, &direction.to_string()]));
        }
    }

    fn add(&mut self, reading: &Reading) {
        self.version += 1;
        self.update_series();
        let owner = |address: Option<IpAddr>| self.owners.as_ref()?.get(&address?);
        // A dump may skip an element, so one is forgotten only once its pod has gone too.
        self.seen.retain(|id, _| {
            reading.counts.contains_key(id) || reading.tables.contains(&id.0) && owner(id.2).is_some()
        });
        for (id, &(kind, count)) in &reading.counts {
            // A smaller count is that of a counter which was made anew.
            let before = self.seen.insert(id.clone(), count).filter(|before| *before <= count);
            let Some(added) = Some(count - before.unwrap_or(0)).filter(|added| *added > 0) else { continue };
            let Some((denied, direction)) = kind else {
                if *id.1 == *SUPPRESSED { &self.suppressed } else { &self.dns_unread }.inc_by(added);
                continue;
            };
            let totals =
                if denied { &self.denied } else { &self.audited[usize::from(id.0.name == AUDIT_TABLE.name)] };
            let namespace = owner(id.2).map_or("", |namespace| namespace);
            totals.with_label_values(&[namespace, &direction.to_string()]).inc_by(added);
        }
    }
}

impl Reading {
    fn take(nftables: &mut Nftables) -> Result<Self, Error> {
        let mut reading = Self::default();
        TABLES.into_iter().try_for_each(|(table, _)| reading.add_table(nftables, table))?;
        Ok(reading)
    }

    fn add_table(&mut self, nftables: &mut Nftables, table: TableId) -> Result<(), Error> {
        let counters: HashMap<Name, u64> = nftables.counters(table)?.into_iter().collect();
        if counters.is_empty() {
            return Ok(());
        }
        self.tables.push(table);
        let mut put =
            |name: Name, address, kind, count| self.counts.insert((table, name, address), (kind, count));
        let count_of = |name: &str| counters.get(name).copied().unwrap_or(0);
        for unlogged in [SUPPRESSED, OVER_RATE] {
            put(unlogged.into(), None, None, count_of(unlogged));
        }
        for kind @ (denied, direction) in kinds() {
            let unowned = unowned_count(denied, direction);
            put(unowned.clone(), None, Some(kind), count_of(&unowned));
            let sets = Family::ALL.map(|family| pod_counts(denied, direction, family));
            for set in sets.into_iter().filter(|_| table.family == TableFamily::Inet) {
                let counts = match nftables.element_counts(table, &set) {
                    Err(error) if error.is_missing_object() => continue,
                    counts => counts?,
                };
                for (address, count) in counts {
                    put(set.clone(), Some(address), Some(kind), count);
                }
            }
        }
        if table == TABLE {
            self.of_rules = Some(counters);
        }
        Ok(())
    }
}

fn kinds() -> impl Iterator<Item = Kind> {
    [true, false].into_iter().flat_map(|denied| Direction::ALL.map(|direction| (denied, direction)))
}
