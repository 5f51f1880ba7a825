//! What the dataplane counts. The names and labels are a stable interface.

mod counters;
mod dns;
mod heartbeat;
pub mod registry;

use prometheus::{Histogram, IntCounter, Registry, Result};

pub use self::heartbeat::Heartbeat;
use self::{
    counters::PacketCounters,
    dns::DnsMetrics,
    registry::{counter, seconds},
};

pub struct Metrics {
    pub commits: IntCounter,
    pub commit_failures: IntCounter,
    pub element_changes: IntCounter,
    pub read_backs: IntCounter,
    pub repairs: IntCounter,
    pub revoked_flows: IntCounter,
    pub restored_flows: IntCounter,
    pub deleted_flows: IntCounter,
    pub conntrack_dumps: IntCounter,
    pub flows_read: IntCounter,
    pub scan_seconds: Histogram,
    pub packets_suppressed: IntCounter,
    pub counters: PacketCounters,
    pub dns: DnsMetrics,
    /// Of the thread that commits. Each batch counts, so a long commit shows progress.
    pub heartbeat: Heartbeat,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counter = |name, help| counter(registry, name, help);
        let packets_suppressed = counter(
            "flow_packets_suppressed_total",
            "Denied and audited packets that are in no flow's count.",
        )?;
        let dns = DnsMetrics::new(registry)?;
        Ok(Self {
            commits: counter("commits_total", "Commits that the kernel accepted.")?,
            commit_failures: counter(
                "commit_failures_total",
                "Attempts to read or change a table that failed.",
            )?,
            element_changes: counter(
                "element_changes_total",
                "Set and map elements added, removed or repointed.",
            )?,
            read_backs: counter("read_backs_total", "Times that a table was read back from the kernel.")?,
            repairs: counter(
                "repairs_total",
                "Times that a table was repaired after someone else changed it.",
            )?,
            revoked_flows: counter("revoked_flows_total", "Open connections that a change has cut.")?,
            restored_flows: counter("restored_flows_total", "Cut connections that were allowed again.")?,
            deleted_flows: counter(
                "deleted_flows_total",
                "Connections forgotten because their address was released.",
            )?,
            conntrack_dumps: counter("conntrack_dumps_total", "Walks of the kernel's table of connections.")?,
            flows_read: counter("conntrack_flows_read_total", "Tracked connections that were read.")?,
            scan_seconds: seconds(
                registry,
                "sweep_seconds",
                "Time to evaluate the tracked connections that a change concerns.",
            )?,
            counters: PacketCounters::new(registry, packets_suppressed.clone(), dns.unread.clone())?,
            dns,
            heartbeat: Heartbeat::default(),
            packets_suppressed,
        })
    }
}
