//! Takes the compiler's plans to the kernel, at the pace that their order needs, and brings the
//! table back when it is found to differ.

mod pause;

use std::{
    collections::BTreeSet,
    sync::{Arc, mpsc::Sender},
    thread,
    time::Instant,
};

use anyhow::Context;
use compiler::{
    CLOSURE, Commit, Compiler, DenyAction, Effect, SETTLING_TIME, STAND_IN_TABLE, Settings, TABLE, dismantle,
    reading,
};
use kernel::{Error, Found, Lock, Monitor, Nftables};
use nft::{Name, Op};

use super::{Metrics, sweeper::Note};

const _: () = assert!(Lock::NFLOG_GROUP == compiler::NFLOG_GROUP);

pub struct Writer {
    pub nftables: Nftables,
    pub lock: Arc<Lock>,
    metrics: Arc<Metrics>,
    sweeper: Sender<Note>,
    /// Whether the last plan was committed, so that the next can build on it.
    in_step: bool,
    doubt: Option<Doubt>,
    /// The chains and sets whose contents are in doubt, unless more is.
    doubted: Option<BTreeSet<Name>>,
    last_denial: Instant,
    pause_end: Option<Instant>,
}

/// A reason to read back a table that should be in step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    Routine,
    /// Someone else is known to have changed it.
    Edited,
}

impl Writer {
    /// The monitor hears every edit that the first read-back could miss.
    pub fn open(
        settings: &Settings,
        metrics: Arc<Metrics>,
        sweeper: Sender<Note>,
    ) -> anyhow::Result<(Self, Monitor)> {
        let mut nftables = Nftables::open(TABLE)?;
        let lock = Lock::try_acquire(&nftables)?
            .with_context(|| format!("another agent holds the lock (NFLOG group {})", Lock::NFLOG_GROUP))?;
        nftables.check_modules(settings.deny_action == DenyAction::Reject, settings.flow_rate > 0)?;
        let monitor = nftables.monitor()?;
        // The agent before this one may just have denied something.
        let last_denial = Instant::now();
        let mut writer = Self {
            nftables,
            lock: lock.into(),
            metrics,
            sweeper,
            in_step: false,
            doubt: None,
            doubted: None,
            last_denial,
            pause_end: None,
        };
        writer.inherit_pause()?;
        Ok((writer, monitor))
    }

    pub fn doubt(&mut self, doubt: Doubt, parts: Option<BTreeSet<Name>>) {
        let earlier = if self.doubt.is_some() { self.doubted.take() } else { Some(BTreeSet::new()) };
        self.doubted = earlier.zip(parts).map(|(earlier, parts)| &earlier | &parts);
        self.doubt = self.doubt.max(Some(doubt));
    }

    pub fn has_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Whether the kernel has a table, other than one that lacks the cluster-wide policies or only audits.
    pub fn has_whole_table(&mut self) -> Result<bool, Error> {
        Ok(self
            .nftables
            .read()?
            .is_some_and(|found| !reading::is_partial(&found.table) && !reading::is_auditing(&found.table)))
    }

    /// Gives the closure its full time again, in whichever table has one.
    pub fn renew(&mut self) {
        for table in [TABLE, STAND_IN_TABLE] {
            let renewed = self.nftables.exists(table).and_then(|exists| {
                if exists { self.nftables.commit_to(table, &[Op::Renew(CLOSURE.into())]) } else { Ok(()) }
            });
            if let Some(error) = renewed.err().filter(|error| !error.is_missing_object()) {
                self.metrics.commit_failures.inc();
                tracing::error!("the closure of new pods may lapse: {error}");
            }
        }
    }

    /// Brings the kernel to the compiler's table, and returns whether that took a commit.
    pub fn write(&mut self, compiler: &mut Compiler) -> Result<bool, Error> {
        let mut committed = false;
        if self.in_step {
            match self.advance(compiler.plan()) {
                Ok(any) if self.doubt.is_none() => return Ok(any),
                Ok(any) => committed = any,
                Err(error) => {
                    self.in_step = false;
                    self.doubt = self.doubt.max(error.is_conflict().then_some(Doubt::Edited));
                    self.metrics.commit_failures.inc();
                    tracing::warn!("reading the table back, because {error}");
                }
            }
        }
        match self.adopt(compiler) {
            Ok(any) => Ok(committed || any),
            // A busy neighbour must not hold up changes, and the doubt stays.
            Err(Error::Unsteady) if self.in_step && self.doubt == Some(Doubt::Routine) => Ok(committed),
            Err(error) => {
                self.metrics.commit_failures.inc();
                Err(error)
            }
        }
    }

    fn advance(&mut self, plan: Vec<Commit>) -> Result<bool, Error> {
        if plan.is_empty() {
            return Ok(false);
        }
        let plan = Arc::<[Commit]>::from(plan);
        self.tell(Note::Planned(plan.clone()));
        self.commit(TABLE, &plan)?;
        let any = |has: fn(Effect) -> bool| plan.iter().any(|commit| has(commit.effect));
        self.tell(Note::Committed(Effect::of(any(Effect::denies), any(Effect::allows))));
        Ok(true)
    }

    /// Starts from what the kernel holds.
    fn adopt(&mut self, compiler: &mut Compiler) -> Result<bool, Error> {
        let parts = self.doubted.take().filter(|_| self.in_step);
        let found = match parts.and_then(|parts| self.nftables.read_parts(compiler.table(), &parts).ok()) {
            None => self.nftables.read_from(TABLE, compiler.table())?,
            found => found,
        };
        self.metrics.read_backs.inc();
        let differs = found.as_ref().is_none_or(|found| found.dormant || found.table != *compiler.table());
        let is_repair = differs && (self.doubt == Some(Doubt::Edited) || self.in_step);
        if differs || !self.in_step {
            self.in_step = false;
            self.doubt = is_repair.then_some(Doubt::Edited);
            self.rebuild(found, compiler)?;
        }
        let is_repair = self.mend_pause()? || is_repair;
        (self.in_step, self.doubt) = (true, None);
        self.tell(Note::Committed(Effect::Mixed));
        if is_repair {
            self.metrics.repairs.inc();
            tracing::warn!("repaired the table");
        }
        Ok(differs)
    }

    fn rebuild(&mut self, mut found: Option<Found>, compiler: &mut Compiler) -> Result<(), Error> {
        if let Some(old) = found.take_if(|found| !reading::is_adoptable(&found.table, compiler.table())) {
            tracing::warn!(
                "rebuilding the table behind a stand-in, because its layout is not this version's"
            );
            let mut left = self.nftables.read_from(STAND_IN_TABLE, compiler.table())?;
            if let Some(unfit) = left.take_if(|left| !reading::is_adoptable(&left.table, compiler.table())) {
                self.commit(STAND_IN_TABLE, &dismantle(&unfit.table))?;
            }
            self.tell(Note::Rebuilt(compiler.table().clone(), Arc::default()));
            self.commit(STAND_IN_TABLE, &self.paused_from_the_start(plan_from(left.as_ref(), compiler)))?;
            self.commit(TABLE, &dismantle(&old.table))?;
        }
        let plan = Arc::<[Commit]>::from(self.paused_from_the_start(plan_from(found.as_ref(), compiler)));
        if found.is_some() {
            tracing::info!(commits = plan.len(), "adopting the table");
        }
        self.tell(Note::Rebuilt(compiler.table().clone(), plan.clone()));
        self.commit(TABLE, &plan)?;
        // It may also be left by an agent that was killed halfway.
        match self.nftables.read_from(STAND_IN_TABLE, compiler.table())? {
            Some(stand_in) => self.commit(STAND_IN_TABLE, &dismantle(&stand_in.table)),
            None => Ok(()),
        }
    }

    fn commit(&mut self, table: &str, commits: &[Commit]) -> Result<(), Error> {
        for commit in commits {
            if commit.effect.allows() {
                thread::sleep(SETTLING_TIME.saturating_sub(self.last_denial.elapsed()));
            }
            let outcome = self.nftables.commit_to(table, &commit.ops);
            if commit.effect.denies() {
                self.last_denial = Instant::now();
            }
            outcome?;
            self.metrics.commits.inc();
            self.metrics.element_changes.inc_by(commit.ops.iter().map(Op::elements).sum::<usize>() as u64);
        }
        Ok(())
    }

    fn tell(&self, note: Note) {
        // The sweeper is gone only when the process is ending.
        _ = self.sweeper.send(note);
    }
}

fn plan_from(found: Option<&Found>, compiler: &mut Compiler) -> Vec<Commit> {
    let mut commits = compiler.plan_from(found.map(|found| &found.table));
    if found.is_some_and(|found| found.dormant) {
        commits.push(Commit { effect: Effect::Denies, ops: vec![Op::AddTable] });
    }
    commits
}
