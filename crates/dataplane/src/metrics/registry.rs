//! Registers metrics under the prefix `podfence_`.

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    core::Collector,
};

const LATENCY_BUCKETS: [f64; 18] = [
    0.0001, 0.0002, 0.0003, 0.0005, 0.00075, 0.001, 0.0015, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1,
    0.25, 1.0, 5.0, 30.0,
];

pub fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("podfence")
}

pub fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

pub fn counter(registry: &Registry, name: &str, help: &str) -> Result<IntCounter> {
    add(registry, IntCounter::with_opts(opts(name, help)))
}

pub fn counters(registry: &Registry, name: &str, labels: &[&str], help: &str) -> Result<IntCounterVec> {
    add(registry, IntCounterVec::new(opts(name, help), labels))
}

pub fn gauge(registry: &Registry, name: &str, help: &str) -> Result<IntGauge> {
    add(registry, IntGauge::with_opts(opts(name, help)))
}

pub fn gauges(registry: &Registry, name: &str, label: &str, help: &str) -> Result<IntGaugeVec> {
    add(registry, IntGaugeVec::new(opts(name, help), &[label]))
}

pub fn seconds(registry: &Registry, name: &str, help: &str) -> Result<Histogram> {
    add(registry, Histogram::with_opts(HistogramOpts::from(opts(name, help)).buckets(LATENCY_BUCKETS.into())))
}
