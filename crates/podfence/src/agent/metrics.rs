//! The Prometheus metrics. Their names and labels are a stable interface.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use engine::Stats;
use nft::Table;
use policy::Kind;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result, TextEncoder, core::Collector, process_collector::ProcessCollector,
};

use super::{kube_router_metrics::KubeRouterMetrics, tallies::Tallies};

const LATENCY_BUCKETS: [f64; 18] = [
    0.0001, 0.0002, 0.0003, 0.0005, 0.00075, 0.001, 0.0015, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1,
    0.25, 1.0, 5.0, 30.0,
];

pub struct Metrics {
    pub commits: IntCounter,
    pub commit_failures: IntCounter,
    pub element_changes: IntCounter,
    pub event_to_commit: Histogram,
    pub read_backs: IntCounter,
    pub repairs: IntCounter,
    pub revoked_flows: IntCounter,
    pub restored_flows: IntCounter,
    pub deleted_flows: IntCounter,
    pub sweep_seconds: Histogram,
    pub closure_active: IntGauge,
    pub pods_without_record: IntGauge,
    pub pods_outside_ranges: IntGauge,
    pub remote_pods_in_ranges: IntGauge,
    pub unknown_sandboxes: IntGauge,
    pub source_failing: IntGaugeVec,
    pub paused: IntGauge,
    pub audit_mode: IntGauge,
    pub packets_suppressed: IntCounter,
    pub kube_router: Option<KubeRouterMetrics>,
    events: IntCounterVec,
    events_filtered: IntCounterVec,
    selector_evaluations: IntCounter,
    model_objects: IntGaugeVec,
    local_pods: IntGauge,
    faulty_policies: IntGauge,
    address_conflicts: IntGauge,
    table_objects: IntGaugeVec,
    api_silence: GaugeVec,
    ready: IntGauge,
    enforcing: IntGauge,
    audited_policies: IntGauge,
    tallies: Mutex<Tallies>,
    last_heard: Mutex<BTreeMap<Kind, Instant>>,
    registry: Registry,
}

pub fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

impl Metrics {
    pub fn new(from_api: bool, as_kube_router: bool) -> Result<Self> {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("podfence");
        let counter = |name, help| add(&registry, IntCounter::with_opts(opts(name, help)));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help)));
        let counters = |name, label, help| add(&registry, IntCounterVec::new(opts(name, help), &[label]));
        let gauges = |name, label, help| add(&registry, IntGaugeVec::new(opts(name, help), &[label]));

        registry.register(Box::new(ProcessCollector::for_self()))?;
        gauges("build_info", "version", "Always 1, with the version as a label.")?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let seconds = |name, help| {
            add(
                &registry,
                Histogram::with_opts(HistogramOpts::from(opts(name, help)).buckets(LATENCY_BUCKETS.into())),
            )
        };
        let silence = opts("api_silence_seconds", "Time since the API server last answered about a kind.");
        let watched = Kind::ALL.into_iter().filter(|_| from_api);
        let packets_suppressed = counter(
            "flow_packets_suppressed_total",
            "Denied and audited packets that are in no flow's count.",
        )?;
        let metrics = Self {
            tallies: Tallies::new(&registry, packets_suppressed.clone())?.into(),
            packets_suppressed,
            paused: gauge("paused", "1 during a pause.")?,
            audit_mode: gauge("audit_mode", "1 if the agent runs with --audit.")?,
            enforcing: gauge(
                "enforcing",
                "1 while the agent is ready, and neither paused nor in audit mode.",
            )?,
            audited_policies: gauge("audited_policies", "Policies that are audited, and so not enforced.")?,
            commits: counter("commits_total", "Commits that the kernel accepted.")?,
            commit_failures: counter(
                "commit_failures_total",
                "Attempts to read or change the table that failed.",
            )?,
            element_changes: counter(
                "element_changes_total",
                "Set and map elements added, removed or repointed.",
            )?,
            event_to_commit: seconds(
                "event_to_commit_seconds",
                "Time from receiving an event to the last commit that it caused.",
            )?,
            read_backs: counter("read_backs_total", "Times that the table was read back from the kernel.")?,
            repairs: counter(
                "repairs_total",
                "Times that the table was mended after someone else changed it.",
            )?,
            revoked_flows: counter("revoked_flows_total", "Open connections that a change has cut.")?,
            restored_flows: counter("restored_flows_total", "Cut connections that were allowed again.")?,
            deleted_flows: counter(
                "deleted_flows_total",
                "Connections forgotten because their address was released.",
            )?,
            sweep_seconds: seconds("sweep_seconds", "Time to judge every tracked connection once.")?,
            closure_active: gauge("closure_active", "1 while addresses that no pod has claimed are closed.")?,
            pods_without_record: gauge(
                "pods_without_record",
                "Local pods with an address and no record from the runtime.",
            )?,
            pods_outside_ranges: gauge("pods_outside_ranges", "Local pods outside the node's pod ranges.")?,
            remote_pods_in_ranges: gauge(
                "remote_pods_in_ranges",
                "Other nodes' pods inside this node's pod ranges.",
            )?,
            unknown_sandboxes: gauge("unknown_sandboxes", "Live sandboxes whose pod the API does not show.")?,
            source_failing: gauges(
                "source_failing",
                "source",
                "1 while a watch or the files cannot be read.",
            )?,
            events: counters("events_total", "kind", "Objects received, in lists and as changes.")?,
            events_filtered: counters(
                "events_filtered_total",
                "kind",
                "Objects received that changed nothing relevant.",
            )?,
            selector_evaluations: counter(
                "selector_evaluations_total",
                "Times that a selector was matched against labels.",
            )?,
            model_objects: gauges("model_objects", "kind", "Objects in the model.")?,
            local_pods: gauge("local_pods", "Pods of this node on the pod network.")?,
            faulty_policies: gauge(
                "faulty_policies",
                "Policies that fail closed: not understood, not supported, past a limit, or refused by the kernel.",
            )?,
            address_conflicts: gauge("address_conflicts", "Addresses that several pods show.")?,
            table_objects: gauges("table_objects", "kind", "Chains, rules, sets and elements in the table.")?,
            api_silence: add(&registry, GaugeVec::new(silence, &["kind"]))?,
            ready: gauge("ready", "1 while /readyz answers 200.")?,
            kube_router: as_kube_router.then(|| KubeRouterMetrics::new(&registry)).transpose()?,
            last_heard: Mutex::new(watched.map(|kind| (kind, Instant::now())).collect()),
            registry,
        };
        Kind::ALL.into_iter().for_each(|kind| metrics.count_events(kind, 0, 0));
        Ok(metrics)
    }

    pub fn count_events(&self, kind: Kind, seen: usize, filtered: usize) {
        self.events.with_label_values(&[kind.as_str()]).inc_by(seen as u64);
        self.events_filtered.with_label_values(&[kind.as_str()]).inc_by(filtered as u64);
    }

    pub fn tallies(&self) -> MutexGuard<'_, Tallies> {
        self.tallies.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn heard(&self, kind: Kind) {
        self.last_heard.lock().unwrap_or_else(PoisonError::into_inner).insert(kind, Instant::now());
    }

    pub fn describe_model(&self, stats: Stats) {
        for (kind, count) in [
            (Kind::Namespace, stats.namespaces),
            (Kind::Pod, stats.pods),
            (Kind::NetworkPolicy, stats.policies),
            (Kind::ClusterNetworkPolicy, stats.cluster_policies),
        ] {
            self.model_objects.with_label_values(&[kind.as_str()]).set(count as i64);
        }
        self.audited_policies.set(stats.audited_policies as i64);
        self.local_pods.set(stats.local_pods as i64);
        self.faulty_policies.set(stats.faulty_policies as i64);
        self.address_conflicts.set(stats.contested_addresses as i64);
        self.selector_evaluations.inc_by(stats.selector_evaluations - self.selector_evaluations.get());
    }

    pub fn describe_table(&self, table: &Table) {
        for (kind, count) in [
            ("chain", table.chains.len()),
            ("rule", table.chains.values().map(|chain| chain.rules.len()).sum()),
            ("set", table.sets.len()),
            ("element", table.sets.values().map(|set| set.elements.len()).sum()),
        ] {
            self.table_objects.with_label_values(&[kind]).set(count as i64);
        }
    }

    pub fn render(&self, ready: bool) -> Result<String> {
        self.ready.set(ready.into());
        self.enforcing.set((ready && self.paused.get() + self.audit_mode.get() == 0).into());
        let mut tallies = self.tallies();
        tallies.collect();
        for (kind, heard) in self.last_heard.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            self.api_silence.with_label_values(&[kind.as_str()]).set(heard.elapsed().as_secs_f64());
        }
        let families = self.registry.gather();
        drop(tallies);
        TextEncoder::new().encode_to_string(&families)
    }
}
