//! Revokes open connections, and deletes those of released addresses.
//!
//! It has a thread and a copy of the table to itself, so no scan delays a commit. The copy takes
//! each plan before the kernel does, so no flow is evaluated by a table older than the flow. It also
//! takes them in the middle of a scan, so a change reaches every flow within one round.

use std::{
    collections::HashSet,
    mem,
    net::IpAddr,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

use compiler::{SETTLING_TIME, inspect};
use netlink::{Conntrack, Flow, FlowUpdate, Routes};

use super::tracer::FlowTracer;
use crate::{Event, Metrics, reconciler::Progress};

/// Even an empty scan walks the kernel's whole hash table, so under churn they start no more often than
/// this. The longer the last one took, the shorter the period, so that a change still acts in 250 ms.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);

pub enum Message {
    Table(Progress),
    Routes(Arc<Routes>),
    Paused(bool),
    /// To be answered once every flow has been evaluated by the commits so far.
    NotifyWhenScanned(Instant),
    /// The addresses of the live sandboxes, and of those that have gone.
    Sandboxes {
        held: Vec<IpAddr>,
        released: Vec<IpAddr>,
    },
}

pub struct Scanner<R> {
    messages: Receiver<Message>,
    mark: Option<u32>,
    metrics: Arc<Metrics>,
    report: R,
    tracer: FlowTracer,
    due: bool,
    /// Whether some flow may have the mark.
    marked: bool,
    /// Released addresses: by commits still to be made, for the next scan, and for this one.
    releasing: HashSet<IpAddr>,
    released: HashSet<IpAddr>,
    deleting: HashSet<IpAddr>,
    awaited: Option<Instant>,
}

impl<R: Fn(Event)> Scanner<R> {
    pub fn new(messages: Receiver<Message>, mark: Option<u32>, metrics: Arc<Metrics>, report: R) -> Self {
        let (tracer, releasing, released, deleting, awaited) = Default::default();
        let (due, marked) = (false, mark.is_some());
        Self { messages, mark, metrics, report, tracer, due, marked, releasing, released, deleting, awaited }
    }

    /// Runs until the messages end.
    pub fn run(mut self) {
        let (mut conntrack, mut next, mut failing) = (None, Instant::now(), false);
        loop {
            while !self.due {
                self.awaited.take().map(Event::ScannedAsOf).into_iter().for_each(&self.report);
                let Ok(message) = self.messages.recv() else { return };
                self.take(message);
            }
            thread::sleep(next.saturating_duration_since(Instant::now()));
            self.catch_up();
            self.due = false;
            self.deleting = mem::take(&mut self.released);
            let revokes = self.mark.is_some() && (self.marked || inspect::has_policy(self.tracer.table()));
            if !revokes && self.deleting.is_empty() {
                continue;
            }
            let awaited = self.awaited.take();
            // A first packet that the old table let through must have been entered.
            thread::sleep(SETTLING_TIME);
            let started = Instant::now();
            let outcome = conntrack.take().map_or_else(Conntrack::open, Ok).and_then(|mut open| {
                self.scan(&mut open)?;
                conntrack = Some(open);
                Ok(())
            });
            next = started + LONGEST_PERIOD.saturating_sub(2 * started.elapsed()).max(SHORTEST_PERIOD);
            match outcome {
                Ok(()) if mem::take(&mut failing) => (self.report)(Event::Scanned(Ok(()))),
                Ok(()) => {}
                Err(error) if self.mark.is_none() => {
                    tracing::warn!("released addresses keep their connections: {error}")
                }
                Err(error) => {
                    (self.report)(Event::Scanned(Err(error.to_string())));
                    (failing, self.due, self.marked, next) = (true, true, true, Instant::now() + RETRY);
                    self.released.extend(self.deleting.drain());
                }
            }
            // After a failure the agent is not ready, which whoever waits will find.
            awaited.map(Event::ScannedAsOf).into_iter().for_each(&self.report);
        }
    }

    fn scan(&mut self, conntrack: &mut Conntrack) -> Result<(), netlink::Error> {
        let _timer = self.metrics.scan_seconds.start_timer();
        self.marked = false;
        conntrack.scan(|flows| {
            self.catch_up();
            let verdicts =
                if self.mark.is_some() { self.tracer.allows(flows) } else { vec![None; flows.len()] };
            flows.iter().zip(verdicts).map(|(flow, allowed)| self.update(flow, allowed)).collect()
        })
    }

    fn update(&mut self, flow: &Flow, allowed: Option<bool>) -> Option<FlowUpdate> {
        if self.deleting.contains(&flow.source) || self.deleting.contains(&flow.destination) {
            self.metrics.deleted_flows.inc();
            return Some(FlowUpdate::Delete);
        }
        let (bit, allowed) = self.mark.zip(allowed)?;
        self.marked |= !allowed;
        match (allowed, flow.mark & bit != 0) {
            (false, false) => self.metrics.revoked_flows.inc(),
            (false, true) if flow.is_offloaded() => {}
            (true, true) => {
                self.metrics.restored_flows.inc();
                return Some(FlowUpdate::Unmark(bit));
            }
            _ => return None,
        }
        // It may be offloaded between the dump and the mark, which only another scan shows.
        self.due = true;
        Some(FlowUpdate::Mark(bit))
    }

    fn catch_up(&mut self) {
        while let Ok(message) = self.messages.try_recv() {
            self.take(message);
        }
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Table(Progress::Planned(plan)) => {
                let ops = || plan.iter().flat_map(|commit| &commit.ops);
                self.tracer.edit_table(|table| ops().for_each(|op| _ = table.apply(op.clone())));
                self.note_claims(ops().flat_map(inspect::claims));
            }
            Message::Table(Progress::Rebuilding(table, plan)) => {
                self.tracer.edit_table(|old| *old = table);
                self.marked |= self.mark.is_some();
                self.note_claims(plan.iter().flat_map(|commit| &commit.ops).flat_map(inspect::claims));
            }
            Message::Table(Progress::Committed(effect)) => {
                self.released.extend(self.releasing.drain());
                self.due |= effect.denies() || effect.allows() && self.marked;
            }
            Message::Paused(paused) => (self.tracer.paused, self.due) = (paused, true),
            Message::NotifyWhenScanned(time) => self.awaited = Some(time),
            Message::Routes(routes) => self.tracer.routes = routes,
            Message::Sandboxes { held, released } => {
                self.released
                    .extend(released.into_iter().filter(|_| inspect::has_policy(self.tracer.table())));
                self.note_claims(held.into_iter().map(|address| (address, true)));
                self.due |= !self.released.is_empty();
            }
        }
    }

    /// A claim calls a deletion off, since the new owner may have flows already. With no policy
    /// there is nothing that an old flow could get around.
    fn note_claims(&mut self, claims: impl IntoIterator<Item = (IpAddr, bool)>) {
        for (address, held) in claims {
            if held {
                for each in [&mut self.releasing, &mut self.released, &mut self.deleting] {
                    each.remove(&address);
                }
            } else if inspect::has_policy(self.tracer.table()) {
                self.releasing.insert(address);
            }
        }
    }
}
