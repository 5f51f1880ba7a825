//! Revokes open connections, and deletes those of released addresses.
//!
//! It has a thread and a copy of the table to itself, so no scan delays a commit. The copy takes
//! each plan before the kernel does, so no flow is evaluated by a table older than the flow. It also
//! takes them in the middle of a scan, so a change reaches every flow within one round.
//!
//! A scan reads only the flows that the commits since the last one can have denied, and the marked ones if they
//! can have allowed any of those.

use std::{
    collections::HashSet,
    mem,
    net::IpAddr,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use compiler::{SETTLING_TIME, inspect};
use netlink::{Conntrack, End, Error, Filter, Flow, FlowUpdate};
use nft::Side;

use super::{
    bloom::Bloom,
    queue::Receiver,
    scope::{Affected, Scope},
    tracked::TrackedEnds,
};
use crate::{Event, Metrics};

/// Even an empty dump walks the kernel's whole hash table, so under churn scans start no more often than
/// this. The longer the last one took, the shorter the period, so that a change still acts in 250 ms.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);
/// To ask for more flows one by one costs more than a dump.
const MOST_LOOKUPS: usize = 1024;

/// The flows that one scan reads.
#[derive(Default)]
struct Selection {
    all: bool,
    ends: HashSet<End>,
    marked: bool,
    flows: Vec<Flow>,
}

impl Selection {
    fn needs_dump(&self) -> bool {
        self.all || self.marked || !self.ends.is_empty()
    }
}

pub struct Scanner<R> {
    queue: Receiver,
    mark: Option<u32>,
    metrics: Arc<Metrics>,
    report: R,
    tracked: TrackedEnds,
    /// Whether some flow may have the mark.
    marked: bool,
    /// The ends of those flows.
    marked_ends: Bloom,
    /// What the last scan marked, up to one more than [`MOST_LOOKUPS`]. A flow may have been offloaded between
    /// the dump and the mark, which only another look shows.
    recheck: Vec<Flow>,
    has_failed: bool,
}

impl<R: Fn(Event)> Scanner<R> {
    pub fn new(queue: Receiver, mark: Option<u32>, metrics: Arc<Metrics>, report: R) -> Self {
        let (tracked, marked_ends, recheck, has_failed) = Default::default();
        Self {
            queue,
            mark,
            metrics,
            report,
            tracked,
            marked: mark.is_some(),
            marked_ends,
            recheck,
            has_failed,
        }
    }

    /// Runs until the messages end.
    pub fn run(mut self) {
        let (mut conntrack, mut next) = (None, Instant::now());
        while self.await_work() {
            thread::sleep(next.saturating_duration_since(Instant::now()));
            let mut pending = self.queue.pending();
            let changed = pending.is_due() || self.has_failed || self.tracked.is_dump_due();
            let (affected, awaited) = (mem::take(&mut pending.affected), pending.awaited.take());
            pending.deleting = mem::take(&mut pending.released);
            self.marked |= mem::take(&mut pending.is_rebuilt);
            let revokes = self.mark.is_some() && (self.marked || inspect::has_policy(pending.tracer.table()));
            let of_released =
                |address: &IpAddr| [Side::Source, Side::Destination].map(|side| (side, *address));
            let released = Vec::from_iter(pending.deleting.iter().flat_map(of_released));
            drop(pending);

            // A first packet that the old table let through must have been entered.
            thread::sleep(SETTLING_TIME);
            let mut selection = if revokes { self.select(affected) } else { self.select_none() };
            selection.ends.extend(released);
            let (started, dumps) = (Instant::now(), selection.needs_dump());
            let outcome = self.scan(&mut conntrack, selection);
            // One recheck is enough, also where another program keeps clearing the mark.
            if !changed {
                self.recheck.clear();
            }
            if dumps {
                next = started + LONGEST_PERIOD.saturating_sub(2 * started.elapsed()).max(SHORTEST_PERIOD);
            }
            match outcome {
                Ok(()) if mem::take(&mut self.has_failed) => (self.report)(Event::Scanned(Ok(()))),
                Ok(()) => {}
                Err(error) if self.mark.is_none() => {
                    tracing::warn!("released addresses keep their connections: {error}")
                }
                Err(error) => {
                    (self.report)(Event::Scanned(Err(error.to_string())));
                    (self.has_failed, self.marked, next) = (true, true, Instant::now() + RETRY);
                    let pending = &mut *self.queue.pending();
                    pending.released.extend(pending.deleting.drain());
                }
            }
            // After a failure the agent is not ready, which whoever waits will find.
            awaited.map(Event::ScannedAsOf).into_iter().for_each(&self.report);
        }
    }

    /// Returns false if there will never be any.
    fn await_work(&mut self) -> bool {
        loop {
            let limit = self.tracked.poll();
            let mut pending = self.queue.pending();
            if pending.is_due() || self.has_failed || !self.recheck.is_empty() || self.tracked.is_dump_due() {
                return true;
            }
            let awaited = pending.awaited.take();
            drop(pending);
            awaited.map(Event::ScannedAsOf).into_iter().for_each(&self.report);
            if !self.queue.wait(limit) {
                return false;
            }
        }
    }

    fn select(&mut self, Affected { denied, allowed }: Affected) -> Selection {
        let mut selection = Selection { flows: mem::take(&mut self.recheck), ..Selection::default() };
        selection.all = match denied {
            Scope::All => true,
            Scope::Ends(ends) => {
                selection.ends = ends;
                !self.tracked.narrow(&mut selection.ends)
            }
        };
        selection.all |= self.has_failed || self.tracked.is_dump_due();
        let restores = match allowed {
            Scope::All => true,
            Scope::Ends(ends) => ends.into_iter().any(|end| self.marked_ends.may_contain(end)),
        };
        selection.marked = self.marked && restores || selection.flows.len() > MOST_LOOKUPS;
        selection
    }

    fn select_none(&mut self) -> Selection {
        self.tracked.stop();
        self.recheck.clear();
        Selection::default()
    }

    /// The connection is opened at the first need, and again after a failure.
    fn scan(&mut self, kept: &mut Option<Conntrack>, selection: Selection) -> Result<(), Error> {
        if !selection.needs_dump() && selection.flows.is_empty() {
            return Ok(());
        }
        let mut conntrack = kept.take().map_or_else(Conntrack::open, Ok)?;
        let _timer = selection.needs_dump().then(|| self.metrics.scan_seconds.start_timer());
        let filters = match selection.all {
            true => vec![Filter::All],
            false => conntrack.filters(&selection.ends, self.mark.filter(|_| selection.marked))?,
        };
        if filters == [Filter::All] && self.mark.is_some() {
            self.tracked.restart();
        }
        if filters.iter().any(|filter| matches!(filter, Filter::All | Filter::Mark(_))) {
            (self.marked, self.marked_ends) = Default::default();
        } else {
            conntrack.look_up(&selection.flows, |flows| self.decide(flows))?;
        }
        for filter in filters {
            self.metrics.conntrack_dumps.inc();
            conntrack.scan(filter, |flows| self.decide(flows))?;
        }
        *kept = Some(conntrack);
        Ok(())
    }

    fn decide(&mut self, flows: &[Flow]) -> Vec<Option<FlowUpdate>> {
        self.metrics.flows_read.inc_by(flows.len() as u64);
        let pending = self.queue.pending();
        let verdicts =
            if self.mark.is_some() { pending.tracer.allows(flows) } else { vec![None; flows.len()] };
        let is_released =
            |flow: &Flow| flow.ends().iter().any(|(_, address)| pending.deleting.contains(address));
        let found = Vec::from_iter(flows.iter().map(is_released).zip(verdicts));
        drop(pending);
        flows
            .iter()
            .zip(found)
            .map(|(flow, (is_released, allowed))| self.update(flow, is_released, allowed))
            .collect()
    }

    fn update(&mut self, flow: &Flow, is_released: bool, allowed: Option<bool>) -> Option<FlowUpdate> {
        self.tracked.note(flow);
        if is_released {
            self.metrics.deleted_flows.inc();
            return Some(FlowUpdate::Delete);
        }
        let bit = self.mark?;
        let has_bit = flow.mark & bit != 0;
        if !allowed.unwrap_or(!has_bit) {
            self.marked_ends.insert(flow);
        }
        let allowed = allowed?;
        self.marked |= !allowed;
        match (allowed, has_bit) {
            (false, false) => self.metrics.revoked_flows.inc(),
            (false, true) if flow.is_offloaded() => {}
            (true, true) => {
                self.metrics.restored_flows.inc();
                return Some(FlowUpdate::Unmark(bit));
            }
            _ => return None,
        }
        if self.recheck.len() <= MOST_LOOKUPS {
            self.recheck.push(flow.clone());
        }
        Some(FlowUpdate::Mark(bit))
    }
}
