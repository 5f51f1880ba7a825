//! Keeps one table as desired: it commits each plan at the pace that its order needs, reads the table
//! back, repairs it, and replaces one that cannot be changed in place. It knows no table's contents.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use compiler::{Commit, DesiredTable, Effect, SETTLING_TIME, dismantle};
use netlink::{Error, Found, Nftables};
use nft::{Name, Op, SetKind, Table, TableId};

use crate::metrics::Metrics;

/// By how much the kernel's clock may differ from the agent's.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

pub struct Reconciler {
    table: TableId,
    /// Takes the table's place while that is replaced.
    temporary: TableId,
    state: State,
    /// With the chains and sets that are to be read back, unless more is.
    resync: Option<(Resync, Option<BTreeSet<Name>>)>,
    last_denial: Instant,
    /// When each switch that is on ends.
    switches: BTreeMap<Name, Instant>,
    observer: Option<Box<dyn Fn(Progress) + Send>>,
    metrics: Arc<Metrics>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unknown,
    Absent,
    /// The last plan was committed, so the next can build on it.
    InSync,
}

/// A reason to read back a table that should be in sync.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resync {
    Routine,
    /// Someone else is known to have changed it.
    Edited,
}

pub(crate) enum Progress {
    /// These commits are about to be made.
    Planned(Arc<[Commit]>),
    /// These commits are about to make this table of whatever the kernel holds.
    Rebuilding(Table, Arc<[Commit]>),
    Committed(Effect),
}

impl Reconciler {
    pub fn new((table, temporary): (TableId, TableId), metrics: Arc<Metrics>) -> Self {
        // The agent before this one may just have denied something.
        let (last_denial, switches) = (Instant::now(), BTreeMap::new());
        Self {
            table,
            temporary,
            state: State::Unknown,
            resync: None,
            last_denial,
            switches,
            observer: None,
            metrics,
        }
    }

    pub(crate) fn observe(&mut self, observer: impl Fn(Progress) + Send + 'static) {
        self.observer = Some(Box::new(observer));
    }

    /// Has the next [`Reconciler::apply`] read back these chains and sets, or else the whole table.
    pub fn resync(&mut self, reason: Resync, parts: Option<BTreeSet<Name>>) {
        self.resync = Some(match self.resync.take() {
            Some((earlier, others)) => (reason.max(earlier), parts.zip(others).map(|(a, b)| &a | &b)),
            None => (reason, parts),
        });
    }

    pub fn needs_resync(&self) -> bool {
        self.resync.is_some()
    }

    pub fn is_in_sync(&self) -> bool {
        self.state == State::InSync
    }

    /// Makes the table as desired, or removes it. Returns whether that took a commit.
    pub fn apply(
        &mut self,
        nftables: &mut Nftables,
        desired: Option<&mut DesiredTable>,
    ) -> Result<bool, Error> {
        match desired {
            Some(desired) => self.update(nftables, desired),
            None if self.state == State::Absent && self.resync.is_none() => Ok(false),
            None => {
                self.state = State::Unknown;
                let removed = self.remove(nftables, self.table)? | self.remove(nftables, self.temporary)?;
                (self.state, self.resync) = (State::Absent, None);
                Ok(removed)
            }
        }
        .inspect_err(|_| self.metrics.commit_failures.inc())
    }

    fn update(&mut self, nftables: &mut Nftables, desired: &mut DesiredTable) -> Result<bool, Error> {
        let mut committed = false;
        if !desired.has_been_planned() {
            self.state = State::Unknown;
        } else if self.is_in_sync() {
            match self.advance(nftables, desired.plan()) {
                Ok(any) if self.resync.is_none() => return Ok(any),
                Ok(any) => committed = any,
                Err(error) => {
                    self.state = State::Unknown;
                    self.resync(if error.is_conflict() { Resync::Edited } else { Resync::Routine }, None);
                    self.metrics.commit_failures.inc();
                    tracing::warn!(table = %self.table, "reading the table back, because {error}");
                }
            }
        }
        match self.read_back(nftables, desired) {
            // Another program's commits must not hold up changes, and the read-back is still owed.
            Err(Error::DumpInterrupted) if self.is_in_sync() && !self.was_edited() => Ok(committed),
            outcome => Ok(outcome? || committed),
        }
    }

    fn advance(&mut self, nftables: &mut Nftables, plan: Vec<Commit>) -> Result<bool, Error> {
        if plan.is_empty() {
            return Ok(false);
        }
        let plan = Arc::<[Commit]>::from(plan);
        self.report(|| Progress::Planned(plan.clone()));
        self.commit(nftables, self.table, &plan)?;
        let any = |has: fn(Effect) -> bool| plan.iter().any(|commit| has(commit.effect));
        self.report(|| Progress::Committed(Effect::of(any(Effect::denies), any(Effect::allows))));
        Ok(true)
    }

    /// Starts from what the kernel holds.
    fn read_back(&mut self, nftables: &mut Nftables, desired: &mut DesiredTable) -> Result<bool, Error> {
        let parts = self.resync.as_mut().and_then(|(_, parts)| parts.take()).filter(|_| self.is_in_sync());
        let found =
            match parts.and_then(|parts| nftables.read_parts(self.table, desired.table(), &parts).ok()) {
                None => nftables.read_like(self.table, desired.table())?,
                found => found,
            };
        self.metrics.read_backs.inc();
        let differs = found.as_ref().is_none_or(|found| found.dormant || found.table != *desired.table());
        let is_repair = differs && (self.was_edited() || self.is_in_sync());
        if differs || !self.is_in_sync() {
            (self.state, self.resync) = (State::Unknown, is_repair.then_some((Resync::Edited, None)));
            self.rebuild(nftables, found, desired)?;
        }
        let is_repair = self.repair_switches(nftables, desired.table())? || is_repair;
        (self.state, self.resync) = (State::InSync, None);
        self.report(|| Progress::Committed(Effect::Mixed));
        if is_repair {
            self.metrics.repairs.inc();
            tracing::warn!(table = %self.table, "repaired the table");
        }
        Ok(differs)
    }

    fn rebuild(
        &mut self,
        nftables: &mut Nftables,
        mut found: Option<Found>,
        desired: &mut DesiredTable,
    ) -> Result<(), Error> {
        if let Some(old) = found.take_if(|found| !desired.can_adopt(&found.table)) {
            tracing::warn!(table = %self.table, "replacing the table behind a temporary one, because its layout is another");
            let mut left = nftables.read_like(self.temporary, desired.table())?;
            if let Some(unfit) = left.take_if(|left| !desired.can_adopt(&left.table)) {
                self.commit(nftables, self.temporary, &dismantle(&unfit.table))?;
            }
            self.report(|| Progress::Rebuilding(desired.table().clone(), Arc::default()));
            self.commit(nftables, self.temporary, &self.plan_from(left.as_ref(), desired))?;
            self.commit(nftables, self.table, &dismantle(&old.table))?;
        }
        let plan = Arc::<[Commit]>::from(self.plan_from(found.as_ref(), desired));
        if found.is_some() {
            tracing::info!(table = %self.table, commits = plan.len(), "adopting the table");
        }
        self.report(|| Progress::Rebuilding(desired.table().clone(), plan.clone()));
        self.commit(nftables, self.table, &plan)?;
        // It may also be left by an agent that was killed halfway.
        self.remove(nftables, self.temporary).map(drop)
    }

    fn plan_from(&self, found: Option<&Found>, desired: &mut DesiredTable) -> Vec<Commit> {
        let mut plan = desired.plan_from(found.map(|found| &found.table));
        if found.is_some_and(|found| found.dormant) {
            plan.push(Commit { effect: Effect::Denies, ops: vec![Op::AddTable] });
        }
        // A table that is built while a switch is on has it on before its hooks are made.
        if let Some(first) = plan.first_mut() {
            first.ops.extend(self.switches.keys().map(|name| Op::Hold(name.clone(), self.time_left(name))));
        }
        plan
    }

    fn remove(&mut self, nftables: &mut Nftables, table: TableId) -> Result<bool, Error> {
        let Some(found) = nftables.read(table)? else { return Ok(false) };
        self.commit(nftables, table, &dismantle(&found.table)).map(|()| true)
    }

    fn commit(&mut self, nftables: &mut Nftables, table: TableId, commits: &[Commit]) -> Result<(), Error> {
        for commit in commits {
            if commit.effect.allows() {
                thread::sleep(SETTLING_TIME.saturating_sub(self.last_denial.elapsed()));
            }
            let outcome = nftables.commit(table, &commit.ops);
            if commit.effect.denies() {
                self.last_denial = Instant::now();
            }
            outcome?;
            self.metrics.commits.inc();
            self.metrics.element_changes.inc_by(commit.ops.iter().map(Op::elements).sum::<usize>() as u64);
        }
        Ok(())
    }

    fn was_edited(&self) -> bool {
        matches!(self.resync, Some((Resync::Edited, _)))
    }

    fn report(&self, progress: impl FnOnce() -> Progress) {
        if let Some(observer) = &self.observer {
            observer(progress());
        }
    }
}

/// Switches and leases, whose elements time out and so are no part of a plan. A replacement that was broken
/// off leaves the temporary table in force, so they are kept in both.
impl Reconciler {
    /// Turns a switch on for a time, or off.
    pub fn set_switch(
        &mut self,
        nftables: &mut Nftables,
        name: &str,
        time: Option<Duration>,
    ) -> Result<(), Error> {
        self.switches.retain(|other, end| **other != *name || *end > Instant::now());
        for table in [self.temporary, self.table] {
            if nftables.exists(table)? {
                self.commit(nftables, table, &hold(name, time))?;
            }
        }
        self.switches.remove(name);
        self.switches.extend(time.map(|time| (name.into(), Instant::now() + time)));
        Ok(())
    }

    /// Takes over a switch that an earlier agent turned on, and returns its time. One with no end is not an agent's.
    pub fn adopt_switch(&mut self, nftables: &mut Nftables, name: &str) -> Result<Option<Duration>, Error> {
        let left = nftables.time_left(self.table, name)?.max(nftables.time_left(self.temporary, name)?);
        let left = left.filter(|left| *left < Duration::MAX);
        self.switches.extend(left.map(|left| (name.into(), Instant::now() + left)));
        Ok(left)
    }

    pub fn has_expired(&self, switch: &str) -> bool {
        self.switches.contains_key(switch) && self.time_left(switch).is_none()
    }

    /// Gives a lease its full time again, wherever there is one.
    pub fn renew(&self, nftables: &mut Nftables, lease: &str) -> Result<(), Error> {
        let mut renew =
            |table| match nftables.exists(table)?.then(|| nftables.commit(table, &[Op::Renew(lease.into())]))
            {
                Some(Err(error)) if !error.is_missing_object() => Err(error),
                _ => Ok(()),
            };
        renew(self.table).and(renew(self.temporary))
    }

    fn time_left(&self, switch: &str) -> Option<Duration> {
        self.switches.get(switch)?.checked_duration_since(Instant::now())
    }

    /// Undoes what someone else has done to them, and returns whether anything was.
    fn repair_switches(&mut self, nftables: &mut Nftables, table: &Table) -> Result<bool, Error> {
        let mut repaired = false;
        for (name, _) in table.sets.iter().filter(|(_, set)| set.kind == SetKind::Switch) {
            let (wanted, found) = (self.time_left(name), nftables.time_left(self.table, name)?);
            let differs = match self.switches.contains_key(name) {
                true => wanted.unwrap_or_default().abs_diff(found.unwrap_or_default()) > CLOCK_TOLERANCE,
                false => found.is_some(),
            };
            if differs {
                self.commit(nftables, self.table, &hold(name, wanted))?;
                repaired = true;
            }
        }
        Ok(repaired)
    }
}

fn hold(switch: &str, time: Option<Duration>) -> [Commit; 1] {
    [Commit { effect: Effect::Mixed, ops: vec![Op::Hold(switch.into(), time)] }]
}
