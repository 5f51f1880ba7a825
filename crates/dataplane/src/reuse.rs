//! Clears what the kernel holds for an address, before another pod can get it.

use std::{
    collections::{BTreeSet, HashSet},
    net::IpAddr,
    thread,
};

use compiler::{Commit, SETTLING_TIME, inspect};
use netlink::{Conntrack, Filter, FlowUpdate, Links};

use crate::Metrics;

/// Deletes the connections of the addresses that these commits are about to give to another veth. They are
/// all the last owner's, since the address has been closed to the new one.
pub(crate) fn forget_connections<'a>(commits: impl Iterator<Item = &'a Commit>, metrics: &Metrics) {
    let addresses: HashSet<IpAddr> =
        commits.flat_map(|commit| &commit.ops).flat_map(inspect::binds).collect();
    if addresses.is_empty() {
        return;
    }
    let update = |flow: &netlink::Flow| {
        let is_old = addresses.contains(&flow.source) || addresses.contains(&flow.destination);
        is_old.then_some(FlowUpdate::Delete).inspect(|_| metrics.deleted_flows.inc())
    };
    let decide = |flows: &[netlink::Flow]| {
        metrics.flows_read.inc_by(flows.len() as u64);
        flows.iter().map(update).collect()
    };
    metrics.conntrack_dumps.inc();
    let outcome = Conntrack::open().and_then(|mut open| open.scan(Filter::All, decide));
    _ = outcome.inspect_err(|error| tracing::warn!("reused addresses keep their connections: {error}"));
}

/// Takes the bridge table's commits that are about to give addresses to another port, or to any. Packets that
/// the last owner's rules let through may still be waiting for an answer to ARP.
pub(crate) fn forget_neighbours(commits: &[Commit], bridges: &BTreeSet<u32>) {
    let ops = commits.iter().flat_map(|commit| &commit.ops);
    let addresses = Vec::from_iter(ops.flat_map(|op| inspect::binds(op).chain(inspect::frees(op))));
    if addresses.is_empty() || bridges.is_empty() {
        return;
    }
    thread::sleep(SETTLING_TIME);
    let outcome = Links::open().and_then(|mut links| {
        let mut entries =
            bridges.iter().flat_map(|bridge| addresses.iter().map(move |address| (*bridge, *address)));
        entries.try_for_each(|(bridge, address)| links.forget_neighbour(bridge, address))
    });
    _ = outcome.inspect_err(|error| tracing::warn!("packets may be waiting for a released address: {error}"));
}
