//! How long changes take to reach the kernel.

use std::time::Instant;

use dataplane::metrics::registry::{add, seconds};
use prometheus::{Histogram, HistogramOpts, Registry, Result};

const MOST_PENDING: usize = 10_000;

#[derive(Clone)]
pub struct Latency {
    event_to_commit: Histogram,
    /// kube-router's two. podfence writes chains and sets in one plan, so they are the same.
    sync_times: Vec<Histogram>,
    /// When each update arrived that is still to be committed.
    pending: Vec<Instant>,
}

impl Latency {
    pub fn new(registry: &Registry, as_kube_router: bool) -> Result<Self> {
        let sync_time = |name| {
            let opts = HistogramOpts::new(name, "Seconds that a change of the table took.");
            add(registry, Histogram::with_opts(opts.namespace("kube_router_controller")))
        };
        let sync_times =
            ["iptables_sync_time", "policy_chains_sync_time"].into_iter().filter(|_| as_kube_router);
        let help = "Time from receiving an event to the last commit that it caused.";
        Ok(Self {
            event_to_commit: seconds(registry, "event_to_commit_seconds", help)?,
            sync_times: sync_times.map(sync_time).collect::<Result<_>>()?,
            pending: Vec::new(),
        })
    }

    pub(crate) fn received(&mut self, time: Instant) {
        if self.pending.len() < MOST_PENDING {
            self.pending.push(time);
        }
    }

    pub(crate) fn finished(&mut self, committed: bool, is_first: bool, started: Instant) {
        for arrival in self.pending.drain(..).filter(|_| committed) {
            self.event_to_commit.observe(arrival.elapsed().as_secs_f64());
        }
        for times in self.sync_times.iter().filter(|_| committed || is_first) {
            times.observe(started.elapsed().as_secs_f64());
        }
    }
}
