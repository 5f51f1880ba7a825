//! What the main loop publishes after each turn. Readers take it from here, and never ask the loop.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use compiler::TableSize;
use dataplane::DnsLookups;
use engine::{Stats, View};
use ipnet::IpNet;
use jiff::Timestamp;
use netlink::Routes;
use policy::{Id, Name};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub published: Option<Instant>,
    pub node: Name,
    /// A Node that registers anew has another.
    pub node_uid: Option<Name>,
    pub node_addresses: Vec<IpAddr>,
    /// A line for each condition of readiness that is not met.
    pub awaiting: Vec<String>,
    pub warnings: Vec<String>,
    pub audit_mode: bool,
    pub paused_until: Option<Timestamp>,
    /// The table and the open connections obey every change to policies and namespaces that was made before.
    pub current_as_of: Option<Instant>,
    /// The pods, and the policies that the last commits were for.
    pub pods: View,
    /// Whether those of other nodes are not watched now.
    pub lacks_remote_pods: bool,
    pub closed_ranges: Vec<IpNet>,
    /// Whether other nodes' pods are in those too.
    pub shares_ranges: bool,
    pub pod_bridges: Vec<String>,
    /// The policies that fail closed, or would unless audited, each with the reason.
    pub faults: BTreeMap<Id, String>,
    pub audited: Arc<BTreeSet<Id>>,
    pub stats: Stats,
    pub table: TableSize,
    /// How many pods have no CNI result, are outside the pod ranges, are remote but inside them, and are orphans.
    pub suspect_pods: [usize; 4],
    pub flow_names: FlowNames,
    pub lookups: DnsLookups,
}

/// This part is published before the commits too, so that it is never older than a logged packet.
#[derive(Clone, Default)]
pub struct FlowNames {
    pub enforced: View,
    pub audit: Option<View>,
    pub routes: Arc<Routes>,
}

impl Snapshot {
    pub fn is_ready(&self) -> bool {
        self.awaiting.is_empty()
    }
}

pub type Snapshots = watch::Receiver<Arc<Snapshot>>;

/// The channel is locked only while the pointer is copied. The loop turns every second, so a snapshot
/// that is a minute old is not ready.
pub fn latest(snapshots: &Snapshots) -> Arc<Snapshot> {
    let mut snapshot = snapshots.borrow().clone();
    if snapshot.is_ready() && snapshot.published.is_some_and(|time| time.elapsed() > Duration::from_secs(60))
    {
        Arc::make_mut(&mut snapshot).awaiting.push("waiting for the main loop, which is stuck".into());
    }
    snapshot
}

/// Only a NetworkPolicy's name has a namespace.
pub fn fault_line(policy: &str, fault: &str) -> String {
    format!("{policy} {}: {fault}", if policy.contains('/') { "allows nothing" } else { "fails closed" })
}
