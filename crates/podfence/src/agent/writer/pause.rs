//! The pause. It is an element with a timeout in the table, so it outlasts a restart, needs no model,
//! and ends on time even if no agent runs.

use std::time::{Duration, Instant};

use compiler::{Commit, Effect, PAUSED, STAND_IN_TABLE, TABLE};
use jiff::Timestamp;
use kernel::Error;
use nft::Op;

use super::{Note, Writer};

/// By how much the kernel's clock may differ from the agent's.
const TOLERANCE: Duration = Duration::from_secs(5);

impl Writer {
    pub fn paused_until(&self) -> Option<Timestamp> {
        Timestamp::now().checked_add(self.pause_left()?).ok()
    }

    /// With no table yet, it takes effect with the first.
    pub fn pause(&mut self, time: Option<Duration>) -> Result<(), Error> {
        self.hold(time)?;
        self.note_pause(time);
        Ok(())
    }

    /// Notices that the time is up.
    pub fn review_pause(&mut self) {
        if self.pause_end.is_some() && self.pause_left().is_none() {
            _ = self.hold(None);
            self.note_pause(None);
        }
    }

    /// Takes over an earlier agent's pause. One with no end is not an agent's.
    pub(super) fn inherit_pause(&mut self) -> Result<(), Error> {
        let left =
            self.nftables.time_left(TABLE, PAUSED)?.max(self.nftables.time_left(STAND_IN_TABLE, PAUSED)?);
        self.note_pause(left.filter(|left| *left < Duration::MAX));
        Ok(())
    }

    /// Undoes what someone else has done to the switch, and returns whether anything was.
    pub(super) fn mend_pause(&mut self) -> Result<bool, Error> {
        let (wanted, found) = (self.pause_left(), self.nftables.time_left(TABLE, PAUSED)?);
        let differs = match self.pause_end {
            None => found.is_some(),
            Some(_) => wanted.unwrap_or_default().abs_diff(found.unwrap_or_default()) > TOLERANCE,
        };
        if differs {
            self.hold(wanted)?;
        }
        Ok(differs)
    }

    /// Has a table that is built during a pause paused before its hooks are made.
    pub(super) fn paused_from_the_start(&self, mut plan: Vec<Commit>) -> Vec<Commit> {
        if let (Some(first), Some(left)) = (plan.first_mut(), self.pause_left()) {
            first.ops.push(Op::Hold(PAUSED.into(), Some(left)));
        }
        plan
    }

    fn pause_left(&self) -> Option<Duration> {
        self.pause_end?.checked_duration_since(Instant::now())
    }

    fn hold(&mut self, time: Option<Duration>) -> Result<(), Error> {
        let commit = [Commit { effect: Effect::Mixed, ops: vec![Op::Hold(PAUSED.into(), time)] }];
        // A rebuild that was broken off leaves the stand-in.
        for table in [STAND_IN_TABLE, TABLE] {
            if self.nftables.exists(table)? {
                self.commit(table, &commit)?;
            }
        }
        Ok(())
    }

    fn note_pause(&mut self, time: Option<Duration>) {
        let was = std::mem::replace(&mut self.pause_end, time.map(|time| Instant::now() + time));
        self.metrics.paused.set(time.is_some().into());
        match self.paused_until() {
            Some(until) => tracing::warn!(%until, "paused: nothing is denied, and what would be is recorded"),
            None if was.is_some() => tracing::info!("the pause has ended"),
            None => return,
        }
        self.tell(Note::Paused(time.is_some()));
    }
}
