//! The thread that drops expired addresses once they have no connection, and keeps each pod within its limits.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use netlink::{Conntrack, Error, Filter, Flow};

use super::{
    DnsLookups,
    clients::{Client, PodKey},
};
use crate::Metrics;

const TICK: Duration = Duration::from_millis(500);
/// Each sweep takes a conntrack dump, so only a pod past its limits gets one sooner.
const PERIOD: Duration = Duration::from_secs(60);
/// The pause after a dump is at least this many times as long as it took.
const PAUSE_FACTOR: u32 = 10;

pub(super) fn run(lookups: &DnsLookups, metrics: &Arc<Metrics>) -> ! {
    let mut checked = Instant::now();
    loop {
        let (now, mut due, mut totals) = (Instant::now(), HashMap::new(), (0, 0));
        let is_routine = now - checked >= PERIOD;
        lookups.for_each_pod(|clients, pod| {
            let Client { cache, is_stuck_until, .. } = &clients.pods[pod];
            let needs_room = cache.is_over_limit() && is_stuck_until.is_none_or(|time| time < now);
            due.extend(
                (needs_room || is_routine && cache.has_expired(now)).then(|| (pod.clone(), HashSet::new())),
            );
            totals = (totals.0 + cache.size().0, totals.1 + cache.size().1);
        });
        metrics.dns.names.set(totals.0 as i64);
        metrics.dns.addresses.set(totals.1 as i64);
        // What the main loop has not deleted yet must not pile up.
        if !due.is_empty() && lookups.lock().discarded.is_empty() {
            _ = sweep(due, lookups, metrics)
                .inspect_err(|error| lookups.lock().warn("old lookups are not dropped", error));
        }
        if is_routine {
            checked = now;
        }
        thread::sleep(TICK.max(PAUSE_FACTOR * now.elapsed()).min(PERIOD));
    }
}

/// Takes the pods, each with an empty set for the addresses that it has connections to.
fn sweep(
    mut pods: HashMap<PodKey, HashSet<IpAddr>>,
    lookups: &DnsLookups,
    metrics: &Metrics,
) -> Result<(), Error> {
    let began = Instant::now();
    metrics.conntrack_dumps.inc();
    Conntrack::open()?.scan(Filter::All, |flows| {
        let clients = lookups.lock();
        for &Flow { source, destination, .. } in flows.iter().filter(|flow| !flow.has_ended) {
            let pod = clients.owner(source).filter(|pod| clients.pods[*pod].cache.has(destination));
            pod.and_then(|pod| pods.get_mut(pod))
                .into_iter()
                .for_each(|connected| _ = connected.insert(destination));
        }
        Vec::new()
    })?;
    lookups.for_each_pod(|clients, pod| {
        pods.get(pod).into_iter().for_each(|connected| clients.sweep(pod, connected, began))
    });
    Ok(())
}
