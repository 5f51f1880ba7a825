//! The Prometheus metrics. Their names and labels are a stable interface.

mod latency;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use dataplane::metrics::registry::{add, counter, counters, gauge, gauges, opts};
use parking_lot::Mutex;
use policy::Kind;
use prometheus::{
    GaugeVec, IntCounterVec, IntGauge, IntGaugeVec, Registry, Result, TextEncoder,
    process_collector::ProcessCollector,
};

pub use self::latency::Latency;
use crate::snapshot::{Snapshot, Snapshots, latest};

pub struct Metrics {
    pub dataplane: Arc<dataplane::Metrics>,
    pub latency: Latency,
    pub source_failing: IntGaugeVec,
    pub boot_covered: IntGauge,
    events: IntCounterVec,
    events_filtered: IntCounterVec,
    api_silence: GaugeVec,
    last_contact: Mutex<BTreeMap<Kind, Instant>>,
    as_kube_router: bool,
    registry: Registry,
}

impl Metrics {
    pub fn new(from_api: bool, as_kube_router: bool) -> Result<Self> {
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
                "1 while a watch or the files cannot be read.",
            )?,
            boot_covered: gauge(
                &registry,
                "boot_covered",
                "1 while the boot unit is installed and its state is current.",
            )?,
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

    pub fn routes(self: Arc<Self>, path: &str, snapshots: Snapshots) -> Router {
        let scrape = async move || match self.render(&latest(&snapshots)) {
            Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        };
        Router::new().route(path, get(scrape))
    }

    pub fn render(&self, snapshot: &Snapshot) -> Result<String> {
        for (kind, time) in self.last_contact.lock().iter() {
            self.api_silence.with_label_values(&[kind.into_str()]).set(time.elapsed().as_secs_f64());
        }
        let mut families = {
            let mut counters = self.dataplane.counters.lock();
            counters.collect();
            self.registry.gather()
        };
        families.extend(of_snapshot(snapshot, self.as_kube_router)?.gather());
        TextEncoder::new().encode_to_string(&families)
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
