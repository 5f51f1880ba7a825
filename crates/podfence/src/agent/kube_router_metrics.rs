//! The policy metrics of kube-router's nftables mode, for dashboards that were built on them.

use std::time::Duration;

use nft::Table;
use prometheus::{Histogram, HistogramOpts, IntGauge, Opts, Registry, Result};

use super::metrics::add;

pub struct KubeRouterMetrics {
    sync_times: [Histogram; 2],
    chains: IntGauge,
    sets: IntGauge,
}

impl KubeRouterMetrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("kube_router_controller");
        let time = |name| {
            add(
                registry,
                Histogram::with_opts(HistogramOpts::from(opts(
                    name,
                    "Seconds that a change of the table took.",
                ))),
            )
        };
        let gauge = |name, help| add(registry, IntGauge::with_opts(opts(name, help)));
        Ok(Self {
            sync_times: [time("iptables_sync_time")?, time("policy_chains_sync_time")?],
            chains: gauge("policy_chains", "Chains that hold the rules of policies.")?,
            sets: gauge("policy_ipsets", "Sets that those rules match against.")?,
        })
    }

    /// podfence writes chains and sets in one plan, so both times are the same.
    pub fn synced(&self, took: Duration, table: &Table) {
        self.sync_times.iter().for_each(|times| times.observe(took.as_secs_f64()));
        self.chains.set(table.chains.keys().filter(|name| compiler::is_from_policies(name)).count() as i64);
        self.sets.set(table.sets.keys().filter(|name| compiler::is_from_policies(name)).count() as i64);
    }
}
