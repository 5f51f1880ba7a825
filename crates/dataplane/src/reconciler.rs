//! Keeps one table as desired: it commits each plan at the pace that its order needs, reads the table
//! back, repairs it, and replaces one that cannot be changed in place. It knows no table's contents.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use compiler::{Commit, DesiredTable, Effect, SETTLING_TIME, dismantle};
use netlink::{Error, Found, Nftables};
use nft::{Name, Op, SetKind, Table, TableId};
use parking_lot::Mutex;

use crate::{
    check::{self, Check},
    metrics::Metrics,
};

/// By how much the kernel's clock may differ from the agent's.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

pub struct Reconciler {
    table: TableId,
    /// Takes the table's place while that is replaced.
    temporary: TableId,
    state: State,
    /// With the chains and sets that are to be read back, unless more is.
    resync: Option<(Resync, Option<BTreeSet<Name>>)>,
    check: Check,
    /// Tables that decide one verdict together share it.
    last_denial: Arc<Mutex<Instant>>,
    /// When each switch that is on ends.
    switches: BTreeMap<Name, Instant>,
    has_new_tagged_sets: bool,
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
    /// There is no cause for doubt, so a large table may be read in slices.
    Periodic,
    Routine,
    /// Someone else is known to have changed it.
    Edited,
}

/// What is done once in a plan, after the commits that only deny. It is shown the others, and says whether they
/// may follow.
type Work<'a> = Box<dyn FnOnce(&mut Nftables, &[Commit]) -> bool + 'a>;

struct Midway<'a> {
    work: Option<Work<'a>>,
    has_failed: bool,
}

impl Midway<'_> {
    fn pass(&mut self, nftables: &mut Nftables, rest: &[Commit]) -> bool {
        self.has_failed |= self.work.take().is_some_and(|work| !work(nftables, rest));
        !self.has_failed
    }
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
        let (last_denial, switches) = (Arc::new(Instant::now().into()), BTreeMap::new());
        Self {
            table,
            temporary,
            state: State::Unknown,
            resync: None,
            check: Check::default(),
            last_denial,
            switches,
            has_new_tagged_sets: false,
            observer: None,
            metrics,
        }
    }

    /// Takes another table's pace and switches.
    pub(crate) fn join(&mut self, other: &Self) {
        (self.last_denial, self.switches) = (other.last_denial.clone(), other.switches.clone());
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

    /// Whether the periodic read-back has more slices to read.
    pub(crate) fn is_checking(&self) -> bool {
        self.check.is_running()
    }

    /// Whether such a set has been made since the last call. No plan has its elements.
    pub(crate) fn take_new_tagged_sets(&mut self) -> bool {
        mem::take(&mut self.has_new_tagged_sets)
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
        self.apply_around(nftables, desired, |_, _| true)
    }

    /// The same, with other work between the commits that only deny and the rest. That is done whatever else fails.
    pub(crate) fn apply_around(
        &mut self,
        nftables: &mut Nftables,
        desired: Option<&mut DesiredTable>,
        midway: impl FnOnce(&mut Nftables, &[Commit]) -> bool,
    ) -> Result<bool, Error> {
        let mut midway = Midway { work: Some(Box::new(midway)), has_failed: false };
        let outcome = match desired {
            Some(desired) => self.update(nftables, desired, &mut midway),
            None if self.state == State::Absent && self.resync.is_none() => Ok(false),
            None => {
                self.state = State::Unknown;
                let removed = self.remove(nftables, self.table);
                (removed.and_then(|removed| Ok(self.remove(nftables, self.temporary)? || removed)))
                    .inspect(|_| (self.state, self.resync) = (State::Absent, None))
            }
        };
        if midway.has_failed {
            self.state = State::Unknown;
        }
        midway.pass(nftables, &[]);
        outcome.inspect_err(|_| self.metrics.commit_failures.inc())
    }

    fn update(
        &mut self,
        nftables: &mut Nftables,
        desired: &mut DesiredTable,
        midway: &mut Midway<'_>,
    ) -> Result<bool, Error> {
        let mut committed = false;
        if !desired.has_been_planned() {
            self.state = State::Unknown;
        } else if self.is_in_sync() {
            match self.advance(nftables, desired.plan(), midway) {
                Ok(any) if !midway.has_failed && self.check_slice(nftables, desired.table())? => {
                    return Ok(any);
                }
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
        match self.read_back(nftables, desired, midway) {
            // Another program's commits must not hold up changes, and the read-back is still owed.
            Err(Error::DumpInterrupted) if self.is_in_sync() && !self.was_edited() => Ok(committed),
            outcome => Ok(outcome? || committed),
        }
    }

    fn advance(
        &mut self,
        nftables: &mut Nftables,
        plan: Vec<Commit>,
        midway: &mut Midway<'_>,
    ) -> Result<bool, Error> {
        if plan.is_empty() {
            return Ok(false);
        }
        let plan = Arc::<[Commit]>::from(plan);
        self.report(|| Progress::Planned(plan.clone()));
        self.commit_plan(nftables, &plan, midway)?;
        let any = |has: fn(Effect) -> bool| plan.iter().any(|commit| has(commit.effect));
        self.report(|| Progress::Committed(Effect::of(any(Effect::denies), any(Effect::allows))));
        Ok(true)
    }

    /// Goes on with the periodic read-back of a large table. Returns whether it did, and found nothing amiss.
    fn check_slice(&mut self, nftables: &mut Nftables, desired: &Table) -> Result<bool, Error> {
        let is_periodic =
            |(reason, _): &mut (Resync, _)| *reason == Resync::Periodic && check::is_large(desired);
        let begins = self.resync.take_if(is_periodic).is_some();
        if self.resync.is_some() || !begins && !self.check.is_running() {
            return Ok(false);
        }
        let is_right = match self.check.advance(nftables, self.table, desired) {
            Ok(true) if !self.check.is_running() => {
                self.metrics.read_backs.inc();
                self.report(|| Progress::Committed(Effect::Mixed));
                let repaired = self.repair_switches(nftables, desired)?;
                self.metrics.repairs.inc_by(repaired.into());
                true
            }
            // What was not read has its turn the next time.
            Err(Error::DumpInterrupted) => true,
            outcome => outcome.unwrap_or(false),
        };
        if !is_right {
            self.resync(Resync::Routine, None);
        }
        Ok(is_right)
    }

    /// Starts from what the kernel holds.
    fn read_back(
        &mut self,
        nftables: &mut Nftables,
        desired: &mut DesiredTable,
        midway: &mut Midway<'_>,
    ) -> Result<bool, Error> {
        self.check = Check::default();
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
            self.rebuild(nftables, found, desired, midway)?;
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
        midway: &mut Midway<'_>,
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
        self.commit_plan(nftables, &plan, midway)?;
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

    fn commit_plan(
        &mut self,
        nftables: &mut Nftables,
        plan: &[Commit],
        midway: &mut Midway<'_>,
    ) -> Result<(), Error> {
        let (denying, rest) = plan.split_at(plan.iter().take_while(|commit| !commit.effect.allows()).count());
        self.commit(nftables, self.table, denying)?;
        if midway.pass(nftables, rest) { self.commit(nftables, self.table, rest) } else { Ok(()) }
    }

    fn commit(&mut self, nftables: &mut Nftables, table: TableId, commits: &[Commit]) -> Result<(), Error> {
        for commit in commits {
            if commit.effect.allows() {
                thread::sleep(SETTLING_TIME.saturating_sub(self.last_denial.lock().elapsed()));
            }
            self.has_new_tagged_sets |=
                commit.ops.iter().any(|op| matches!(op, Op::AddSet(_, SetKind::Tagged(_))));
            let outcome = nftables.commit(table, &commit.ops);
            if commit.effect.denies() {
                *self.last_denial.lock() = Instant::now();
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

/// Switches, whose elements time out and so are no part of a plan. A replacement that was broken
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

    /// Changes the table as it is found, in a way that the next read-back would undo.
    pub(crate) fn amend(
        &mut self,
        nftables: &mut Nftables,
        commits: impl Fn(&Table) -> Vec<Vec<Op>>,
    ) -> Result<(), Error> {
        for table in [self.table, self.temporary] {
            let commits = nftables.read(table)?.into_iter().flat_map(|found| commits(&found.table));
            self.commit(
                nftables,
                table,
                &Vec::from_iter(commits.map(|ops| Commit { effect: Effect::Mixed, ops })),
            )?;
        }
        Ok(())
    }

    fn time_left(&self, switch: &str) -> Option<Duration> {
        self.switches.get(switch)?.checked_duration_since(Instant::now())
    }

    /// Undoes what someone else has done to them, and returns whether anything was.
    fn repair_switches(&mut self, nftables: &mut Nftables, table: &Table) -> Result<bool, Error> {
        let mut repaired = false;
        for (name, _) in table.sets.iter().filter(|(_, set)| matches!(set.kind, SetKind::Switch(_))) {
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
