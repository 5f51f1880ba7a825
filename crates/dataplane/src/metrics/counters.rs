//! Turns the kernel's counters into metrics.
//!
//! The kernel counts by address. So the counts are collected before an address leaves its namespace,
//! and the totals here outlast the pod.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    net::IpAddr,
    time::{Duration, Instant},
};

use compiler::{AUDIT_TABLE, Compiler, SUPPRESSED, TABLE, TABLES, pod_counts, unowned_count};
use engine::Engine;
use netlink::{Error, Nftables};
use nft::{Family, Name, TableFamily, TableId};
use policy::{Direction, Origin};
use prometheus::{IntCounter, IntCounterVec, IntGauge, Registry};

use super::registry::{add, counters, gauge, opts};

/// How long a namespace keeps its series after its last local pod, so that the end is scraped.
const SERIES_RETENTION: Duration = Duration::from_secs(300);
const MOST_RULES: usize = 5_000;

/// The table, the set or counter, and the set's element.
type CounterId = (TableId, Name, Option<IpAddr>);

/// Each count of a table, with the total that it adds to.
type Counts = HashMap<CounterId, (IntCounter, u64)>;

pub struct PacketCounters {
    nftables: Option<Nftables>,
    seen: HashMap<CounterId, u64>,
    /// The namespace of each local address, once that is known.
    owners: Option<HashMap<IpAddr, policy::Name>>,
    /// When each namespace that has series was last seen to have a local pod.
    namespaces: HashMap<policy::Name, Instant>,
    rules: BTreeMap<Name, Origin>,
    /// Of the engine and the compiler, when those were taken.
    revisions: (Option<u64>, u64),
    denied: IntCounterVec,
    /// By the node's mode, and by audited policies.
    audited: [IntCounterVec; 2],
    suppressed: IntCounter,
    allowed: IntCounterVec,
    rules_omitted: IntGauge,
}

impl PacketCounters {
    pub fn new(registry: &Registry, suppressed: IntCounter) -> prometheus::Result<Self> {
        let by_end = ["pod_namespace", "direction"];
        let audited = |scope: &str| {
            let opts =
                opts("audited_packets_total", "Packets that would have been denied, and were let through.");
            add(registry, IntCounterVec::new(opts.const_label("scope", scope), &by_end))
        };
        let packets = Self {
            nftables: None,
            seen: HashMap::new(),
            owners: None,
            namespaces: HashMap::new(),
            rules: BTreeMap::new(),
            revisions: (None, 0),
            denied: counters(registry, "denied_packets_total", &by_end, "Packets that the kernel denied.")?,
            audited: [audited("node")?, audited("policy")?],
            suppressed,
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
        };
        packets.each_series("", |totals, labels| _ = totals.with_label_values(labels));
        Ok(packets)
    }

    /// Counts from now on. What the kernel holds already was an earlier agent's to report.
    pub fn open(&mut self) -> Result<(), Error> {
        self.nftables = Some(Nftables::open()?);
        self.read(false)
    }

    /// To be called before the table follows. Returns whether an address has left a namespace, and then
    /// [`PacketCounters::collect`] is to be called once it has.
    pub fn label(&mut self, engine: &Engine, compiler: &Compiler) -> bool {
        let (mut rules, revision) = compiler.rule_counters();
        let known = mem::replace(&mut self.revisions, (Some(engine.local_revision()), revision));
        if known.1 != revision {
            self.rules = rules
                .by_ref()
                .take(MOST_RULES)
                .map(|(name, origin)| (name.clone(), origin.clone()))
                .collect();
            self.rules_omitted.set(rules.count() as i64);
        }
        if known.0 == self.revisions.0 {
            return false;
        }
        let owners: HashMap<_, _> =
            engine.view().endpoints().map(|(address, pod, _)| (address, pod.id.namespace.clone())).collect();
        let released =
            self.owners.iter().flatten().any(|(address, namespace)| owners.get(address) != Some(namespace));
        if released {
            self.collect();
        }
        self.owners = Some(owners);
        self.update_series();
        released
    }

    pub fn collect(&mut self) {
        if self.owners.is_some() {
            self.update_series();
            _ = self.read(true).inspect_err(|error| tracing::warn!("cannot read the counters: {error}"));
        }
    }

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

    fn read(&mut self, counts: bool) -> Result<(), Error> {
        for (table, _) in TABLES {
            let Some(found) = self.find(table)? else {
                self.seen.retain(|id, _| id.0 != table);
                continue;
            };
            let owned =
                |address: &IpAddr| self.owners.as_ref().is_some_and(|owners| owners.contains_key(address));
            // A dump may skip an element, so one is forgotten only once its pod has gone too.
            self.seen
                .retain(|id, _| id.0 != table || found.contains_key(id) || id.2.as_ref().is_some_and(owned));
            for (id, (total, count)) in found {
                // A smaller count is that of a counter which was made anew.
                let before = self.seen.insert(id, count).filter(|before| *before <= count);
                total.inc_by(if counts { count - before.unwrap_or(0) } else { 0 });
            }
        }
        Ok(())
    }

    /// The rules' counts are exported as they are.
    fn find(&mut self, table: TableId) -> Result<Option<Counts>, Error> {
        let Some(nftables) = &mut self.nftables else { return Ok(None) };
        let counters: HashMap<Name, u64> = nftables.counters(table)?.into_iter().collect();
        if counters.is_empty() {
            return Ok(None);
        }
        let mut found = HashMap::new();
        let mut put =
            |name: Name, address, total, count| found.insert((table, name, address), (total, count));
        let count_of = |name: &str| counters.get(name).copied().unwrap_or(0);
        put(SUPPRESSED.into(), None, self.suppressed.clone(), count_of(SUPPRESSED));
        for (denied, direction) in kinds() {
            let totals = if denied {
                &self.denied
            } else {
                &self.audited[usize::from(table.name == AUDIT_TABLE.name)]
            };
            let total = |namespace: &str| totals.with_label_values(&[namespace, &direction.to_string()]);
            let unowned = unowned_count(denied, direction);
            put(unowned.clone(), None, total(""), count_of(&unowned));
            let sets = Family::ALL.map(|family| pod_counts(denied, direction, family));
            for set in sets.into_iter().filter(|_| table.family == TableFamily::Inet) {
                let counts = match nftables.element_counts(table, &set) {
                    Err(error) if error.is_missing_object() => continue,
                    counts => counts?,
                };
                for (address, count) in counts {
                    let owner = self.owners.as_ref().and_then(|owners| owners.get(&address));
                    put(set.clone(), Some(address), total(owner.map_or("", |namespace| namespace)), count);
                }
            }
        }
        if table == TABLE {
            self.allowed.reset();
            for (name, Origin { policy, direction, rule, .. }) in &self.rules {
                let labels = [&*policy.namespace, &policy.name, &direction.to_string(), &rule.to_string()];
                self.allowed.with_label_values(&labels).inc_by(count_of(name));
            }
        }
        Ok(Some(found))
    }
}

/// Denied or else audited, in each direction.
fn kinds() -> impl Iterator<Item = (bool, Direction)> {
    [true, false].into_iter().flat_map(|denied| Direction::ALL.map(|direction| (denied, direction)))
}
