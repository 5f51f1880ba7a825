//! The thread that drops expired addresses once they have no connection, and keeps each pod within its limits.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use netlink::{Conntrack, Error, Filter, Flow};

use super::DnsLookups;
use crate::Metrics;

const TICK: Duration = Duration::from_millis(500);
/// Each sweep takes a conntrack dump, so only a pod past its limits gets one sooner.
const PERIOD: Duration = Duration::from_secs(60);
/// The pause after a dump is at least this many times as long as it took.
const PAUSE_FACTOR: u32 = 10;

pub(super) fn run(lookups: &DnsLookups, metrics: &Arc<Metrics>) -> ! {
    let mut checked = Instant::now();
    loop {
        let (now, mut is_due, mut totals) = (Instant::now(), false, (0, 0));
        let is_routine = now - checked >= PERIOD;
        lookups.for_each_pod(|clients, pod| {
            let cache = &clients.pods[pod].cache;
            is_due |= cache.is_over_limit() || is_routine && cache.has_expired(now);
            totals = (totals.0 + cache.size().0, totals.1 + cache.size().1);
        });
        metrics.dns.names.set(totals.0 as i64);
        metrics.dns.addresses.set(totals.1 as i64);
        // What the main loop has not deleted yet must not pile up.
        if is_due && lookups.lock().discarded.is_empty() {
            _ = sweep(lookups, metrics)
                .inspect_err(|error| lookups.lock().warn("old lookups are not dropped", error));
        }
        if is_routine {
            checked = now;
        }
        thread::sleep(TICK.max(PAUSE_FACTOR * now.elapsed()).min(PERIOD));
    }
}

fn sweep(lookups: &DnsLookups, metrics: &Metrics) -> Result<(), Error> {
    let (began, mut connected) = (Instant::now(), HashMap::<_, HashSet<_>>::new());
    metrics.conntrack_dumps.inc();
    Conntrack::open()?.scan(Filter::All, |flows| {
        let clients = lookups.lock();
        for &Flow { source, destination, .. } in flows.iter().filter(|flow| !flow.has_ended) {
            if let Some(pod) = clients.owner(source).filter(|pod| clients.pods[*pod].cache.has(destination)) {
                connected.entry(pod.clone()).or_default().insert(destination);
            }
        }
        Vec::new()
    })?;
    lookups
        .for_each_pod(|clients, pod| clients.sweep(pod, &connected.remove(pod).unwrap_or_default(), began));
    Ok(())
}
