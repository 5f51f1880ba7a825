//! Revokes open connections, and deletes those of released addresses.
//!
//! It has a thread and a copy of the table to itself, so no sweep delays a commit. The copy takes
//! each plan before the kernel does, so no flow is judged by a table older than the flow. It also
//! takes them in the middle of a sweep, so a change reaches every flow within one round.

use std::{
    collections::HashSet,
    mem,
    net::IpAddr,
    sync::{Arc, mpsc::Receiver},
    thread,
    time::{Duration, Instant},
};

use compiler::{Commit, Effect, SETTLING_TIME, reading};
use kernel::{Conntrack, Flow, Routes, Treatment};
use nft::Table;
use tokio::sync::oneshot;

use super::{Metrics, Readiness, judge::Judge, readiness::Condition};

/// Even an empty sweep walks the kernel's whole hash table, so under churn they start no more often than
/// this. The longer the last one took, the shorter the period, so that a change still acts in 250 ms.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);

pub enum Note {
    /// These commits are about to be made.
    Planned(Arc<[Commit]>),
    /// These commits are about to make this table of whatever the kernel holds.
    Rebuilt(Table, Arc<[Commit]>),
    Committed(Effect),
    Routes(Arc<Routes>),
    Paused(bool),
    /// To be answered once every flow has been judged by the commits so far.
    Barrier(oneshot::Sender<()>),
    /// What the runtime's records show: addresses in use, and those whose sandbox has gone.
    Recorded {
        held: Vec<IpAddr>,
        released: Vec<IpAddr>,
    },
}

pub struct Sweeper {
    notes: Receiver<Note>,
    mark: Option<u32>,
    metrics: Arc<Metrics>,
    readiness: Arc<Readiness>,
    judge: Judge,
    due: bool,
    /// Whether some flow may have the mark.
    marked: bool,
    /// Released addresses: by commits still to be made, for the next sweep, and for this one.
    releasing: HashSet<IpAddr>,
    released: HashSet<IpAddr>,
    deleting: HashSet<IpAddr>,
    barriers: Vec<oneshot::Sender<()>>,
}

impl Sweeper {
    pub fn new(
        notes: Receiver<Note>,
        mark: Option<u32>,
        metrics: Arc<Metrics>,
        readiness: Arc<Readiness>,
    ) -> Self {
        let (judge, releasing, released, deleting) = Default::default();
        Self {
            notes,
            mark,
            metrics,
            readiness,
            judge,
            due: false,
            marked: mark.is_some(),
            releasing,
            released,
            deleting,
            barriers: Vec::new(),
        }
    }

    /// Runs until the notes end.
    pub fn run(mut self) {
        let (mut conntrack, mut next) = (None, Instant::now());
        loop {
            while !self.due {
                self.barriers.drain(..).for_each(|barrier| _ = barrier.send(()));
                let Ok(note) = self.notes.recv() else { return };
                self.take(note);
            }
            thread::sleep(next.saturating_duration_since(Instant::now()));
            self.catch_up();
            self.due = false;
            self.deleting = mem::take(&mut self.released);
            let barriers = mem::take(&mut self.barriers);
            let judges = self.mark.is_some() && (self.marked || reading::has_policy(self.judge.table()));
            if !judges && self.deleting.is_empty() {
                barriers.into_iter().for_each(|barrier| _ = barrier.send(()));
                continue;
            }
            // A first packet that the old table let through must have been entered.
            thread::sleep(SETTLING_TIME);
            let started = Instant::now();
            let outcome = conntrack.take().map_or_else(Conntrack::open, Ok).and_then(|mut open| {
                self.sweep(&mut open)?;
                conntrack = Some(open);
                Ok(())
            });
            next = started + LONGEST_PERIOD.saturating_sub(2 * started.elapsed()).max(SHORTEST_PERIOD);
            if self.mark.is_none() {
                _ = outcome.inspect_err(|error| {
                    tracing::warn!("released addresses keep their connections: {error}")
                });
            } else if !self.readiness.report(Condition::Conntrack, outcome) {
                (self.due, self.marked, next) = (true, true, Instant::now() + RETRY);
                self.released.extend(self.deleting.drain());
            }
            // After a failure the agent is not ready, which they will find.
            barriers.into_iter().for_each(|barrier| _ = barrier.send(()));
        }
    }

    fn sweep(&mut self, conntrack: &mut Conntrack) -> Result<(), kernel::Error> {
        let _timer = self.metrics.sweep_seconds.start_timer();
        self.marked = false;
        conntrack.sweep(|flows| {
            self.catch_up();
            let verdicts =
                if self.mark.is_some() { self.judge.allows(flows) } else { vec![None; flows.len()] };
            flows.iter().zip(verdicts).map(|(flow, allowed)| self.treatment(flow, allowed)).collect()
        })
    }

    fn treatment(&mut self, flow: &Flow, allowed: Option<bool>) -> Option<Treatment> {
        if self.deleting.contains(&flow.source) || self.deleting.contains(&flow.destination) {
            self.metrics.deleted_flows.inc();
            return Some(Treatment::Delete);
        }
        let (bit, allowed) = self.mark.zip(allowed)?;
        self.marked |= !allowed;
        let (counter, treatment) = match (allowed, flow.mark & bit != 0) {
            (false, false) => (&self.metrics.revoked_flows, Treatment::Mark(bit)),
            (true, true) => (&self.metrics.restored_flows, Treatment::Unmark(bit)),
            _ => return None,
        };
        counter.inc();
        Some(treatment)
    }

    fn catch_up(&mut self) {
        while let Ok(note) = self.notes.try_recv() {
            self.take(note);
        }
    }

    fn take(&mut self, note: Note) {
        match note {
            Note::Planned(plan) => {
                let ops = || plan.iter().flat_map(|commit| &commit.ops);
                self.judge.edit_table(|table| ops().for_each(|op| _ = table.apply(op.clone())));
                self.note_claims(ops().flat_map(reading::claims));
            }
            Note::Rebuilt(table, plan) => {
                self.judge.edit_table(|old| *old = table);
                self.marked |= self.mark.is_some();
                self.note_claims(plan.iter().flat_map(|commit| &commit.ops).flat_map(reading::claims));
            }
            Note::Committed(effect) => {
                self.released.extend(self.releasing.drain());
                self.due |= effect.denies() || effect.allows() && self.marked;
            }
            Note::Paused(paused) => (self.judge.paused, self.due) = (paused, true),
            Note::Barrier(barrier) => self.barriers.push(barrier),
            Note::Routes(routes) => self.judge.set_routes(routes),
            Note::Recorded { held, released } => {
                self.released
                    .extend(released.into_iter().filter(|_| reading::has_policy(self.judge.table())));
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
            } else if reading::has_policy(self.judge.table()) {
                self.releasing.insert(address);
            }
        }
    }
}
