//! The Prometheus metrics. Their names and labels are a stable interface.

mod latency;
mod scraper;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use dataplane::metrics::{
    Heartbeat,
    registry::{add, counter, counters, gauge, gauges, opts},
};
use parking_lot::Mutex;
use policy::Kind;
use prometheus::{
    Gauge, GaugeVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, Result, TextEncoder,
    process_collector::ProcessCollector,
};

pub use self::{latency::Latency, scraper::Scraper};
use crate::{health::Heartbeats, logs::LogQueue, queue::Queue, snapshot::Snapshot};

pub struct Metrics {
    pub dataplane: Arc<dataplane::Metrics>,
    pub latency: Latency,
    pub source_failing: IntGaugeVec,
    pub boot_covered: IntGauge,
    pub watch_stalls: IntCounter,
    /// Of the thread that runs the watches.
    pub watches: Heartbeat,
    evicted: IntCounterVec,
    inputs: Arc<Queue>,
    logs: LogQueue,
    events: IntCounterVec,
    events_filtered: IntCounterVec,
    api_silence: GaugeVec,
    last_contact: Mutex<BTreeMap<Kind, Instant>>,
    as_kube_router: bool,
    registry: Registry,
}

impl Metrics {
    pub fn new(from_api: bool, as_kube_router: bool, inputs: Arc<Queue>, logs: LogQueue) -> Result<Self> {
        let registry = Registry::new();
        registry.register(Box::new(ProcessCollector::for_self()))?;
        gauges(&registry, "build_info", "version", "Always 1, with the version as a label.")?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let by_kind = |name, help| counters(&registry, name, &["kind"], help);
        let silence = opts("api_silence_seconds", "Time since the API server last answered about a kind.");
        let watched = Kind::ALL.into_iter().filter(|_| from_api);
        let metrics = Self {
            dataplane: dataplane::Metrics::new(&registry)?.into(),
            latency: Latency::new(&registry, as_kube_router)?,
            source_failing: gauges(
                &registry,
                "source_failing",
                "source",
                "1 while a watch, the files or the CNI results cannot be read.",
            )?,
            boot_covered: gauge(
                &registry,
                "boot_covered",
                "1 while the boot unit is installed and its state is current.",
            )?,
            watch_stalls: counter(
                &registry,
                "watch_stalls_total",
                "Times that a watch stopped reading, since the queue was full.",
            )?,
            watches: Heartbeat::default(),
            evicted: counters(
                &registry,
                "evicted_connections_total",
                &["listener"],
                "Clients' connections that were closed to make room for a newer one.",
            )?,
            inputs,
            logs,
            events: by_kind("events_total", "Objects received, in lists and as changes.")?,
            events_filtered: by_kind(
                "events_filtered_total",
                "Objects received that changed nothing relevant.",
            )?,
            api_silence: add(&registry, GaugeVec::new(silence, &["kind"]))?,
            last_contact: Mutex::new(watched.map(|kind| (kind, Instant::now())).collect()),
            as_kube_router,
            registry,
        };
        Kind::ALL.into_iter().for_each(|kind| metrics.count_events(kind, 0, 0));
        Ok(metrics)
    }

    pub fn count_events(&self, kind: Kind, seen: usize, filtered: usize) {
        self.events.with_label_values(&[kind.into_str()]).inc_by(seen as u64);
        self.events_filtered.with_label_values(&[kind.into_str()]).inc_by(filtered as u64);
    }

    pub fn note_contact(&self, kind: Kind) {
        self.last_contact.lock().insert(kind, Instant::now());
    }

    pub fn evicted_from(&self, listener: &str) -> IntCounter {
        self.evicted.with_label_values(&[listener])
    }

    pub fn heartbeats(&self) -> Heartbeats {
        [("main-loop", self.dataplane.heartbeat.clone()), ("watches", self.watches.clone())]
    }

    pub fn render(&self, snapshot: &Snapshot) -> Result<String> {
        for (kind, time) in self.last_contact.lock().iter() {
            self.api_silence.with_label_values(&[kind.into_str()]).set(time.elapsed().as_secs_f64());
        }
        self.dataplane.counters.scrape();
        let mut families = self.registry.gather();
        families.extend(self.of_threads()?.gather());
        families.extend(of_snapshot(snapshot, self.as_kube_router)?.gather());
        TextEncoder::new().encode_to_string(&families)
    }

    /// What no snapshot can tell, since it matters most while the loop publishes none.
    fn of_threads(&self) -> Result<Registry> {
        let registry = Registry::new();
        let ages = opts("heartbeat_age_seconds", "Time since a thread last made progress.");
        let ages = add(&registry, GaugeVec::new(ages, &["thread"]))?;
        for (thread, heartbeat) in self.heartbeats() {
            ages.with_label_values(&[thread]).set(heartbeat.age().as_secs_f64());
        }
        gauge(&registry, "queued_objects", "Changed objects that wait for the main loop.")?
            .set(self.inputs.objects() as i64);
        counter(&registry, "log_lines_dropped_total", "Log lines that were lost, since they were not read.")?
            .inc_by(self.logs.dropped());
        Ok(registry)
    }
}

fn of_snapshot(snapshot: &Snapshot, as_kube_router: bool) -> Result<Registry> {
    let (Snapshot { stats, table, audit_mode, .. }, registry) = (snapshot, Registry::new());
    let [without_cni_result, outside_ranges, remote_in_ranges, orphans] = snapshot.suspect_pods;
    let (ready, paused) = (snapshot.is_ready(), snapshot.paused_until.is_some());
    let set = |name, value: usize, help| gauge(&registry, name, help).map(|gauge| gauge.set(value as i64));
    set("ready", ready.into(), "1 while /readyz answers 200.")?;
    set("paused", paused.into(), "1 during a pause.")?;
    set("audit_mode", (*audit_mode).into(), "1 if the agent runs with --audit.")?;
    let enforcing = ready && !paused && !audit_mode;
    set("enforcing", enforcing.into(), "1 while the agent is ready, and neither paused nor in audit mode.")?;
    let closes = !snapshot.closed_ranges.is_empty();
    set("closure_active", closes.into(), "1 while addresses that no pod has claimed are closed.")?;
    set("audited_policies", snapshot.audited.len(), "Policies that are audited, and so not enforced.")?;
    let help =
        "Policies that fail closed: not understood, not supported, past a limit, or refused by the kernel.";
    set("faulty_policies", snapshot.faults.len(), help)?;
    let help = "Those of them that the node's budget has no room for.";
    set("policies_past_budget", stats.past_the_budget, help)?;
    let help = "The part of the node's budget for policies that is in use, from 0 to 1.";
    add(&registry, Gauge::with_opts(opts("budget_used_ratio", help)))?.set(stats.budget_used);
    let help = "Namespaces with a large change that is being written in slices.";
    set("loading_namespaces", stats.loading_namespaces, help)?;
    set("local_pods", stats.local_pods, "Pods of this node on the pod network.")?;
    set("address_conflicts", stats.contested_addresses, "Addresses that several pods show.")?;
    set("pods_without_record", without_cni_result, "Local pods with an address and no CNI result.")?;
    set("pods_outside_ranges", outside_ranges, "Local pods outside the node's pod ranges.")?;
    set("remote_pods_in_ranges", remote_in_ranges, "Other nodes' pods inside this node's pod ranges.")?;
    set("unknown_sandboxes", orphans, "Live sandboxes whose pod the API does not show.")?;
    counter(&registry, "selector_evaluations_total", "Times that a selector was matched against labels.")?
        .inc_by(stats.selector_evaluations);

    let by_kind = |name, help, counts: [(&str, usize); 4]| {
        let gauges = gauges(&registry, name, "kind", help)?;
        counts.into_iter().for_each(|(kind, count)| gauges.with_label_values(&[kind]).set(count as i64));
        Result::Ok(())
    };
    let objects = [
        ("Namespace", stats.namespaces),
        ("Pod", stats.pods),
        ("NetworkPolicy", stats.policies),
        ("ClusterNetworkPolicy", stats.cluster_policies),
    ];
    by_kind("model_objects", "Objects in the model.", objects)?;
    let objects =
        [("chain", table.chains), ("rule", table.rules), ("set", table.sets), ("element", table.elements)];
    by_kind("table_objects", "Chains, rules, sets and elements in the table.", objects)?;

    if as_kube_router {
        let set = |name, value: usize, help| {
            add(&registry, IntGauge::new(format!("kube_router_controller_{name}"), help))
                .map(|gauge| gauge.set(value as i64))
        };
        set("policy_chains", table.policy_chains, "Chains that hold the rules of policies.")?;
        set("policy_ipsets", table.policy_sets, "Sets that those rules match against.")?;
    }
    Ok(registry)
}
