//! Takes the compiler's plans to the kernel, at the pace that their order needs.

use std::{sync::Arc, thread, time::Instant};

use anyhow::Context;
use compiler::{Commit, Compiler, Effect, SETTLING_TIME, TABLE};
use kernel::{Lock, Nftables};
use nft::Op;

use super::Metrics;

pub struct Writer {
    nftables: Nftables,
    _lock: Lock,
    metrics: Arc<Metrics>,
    /// Whether the kernel is known to hold what the last plan led to.
    in_step: bool,
    last_denial: Instant,
}

impl Writer {
    pub fn open(rejects: bool, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let mut nftables = Nftables::open(TABLE)?;
        let lock = Lock::try_acquire(&nftables)?
            .with_context(|| format!("another agent holds the lock (NFLOG group {})", Lock::NFLOG_GROUP))?;
        nftables.check_modules(rejects)?;
        // The agent before this one may just have denied something.
        Ok(Self { nftables, _lock: lock, metrics, in_step: false, last_denial: Instant::now() })
    }

    /// Brings the kernel to the compiler's table, and returns whether that took a commit.
    pub fn write(&mut self, compiler: &mut Compiler) -> Result<bool, kernel::Error> {
        if self.in_step {
            match self.commit(&compiler.plan()) {
                Err(error) => {
                    self.metrics.commit_failures.inc();
                    tracing::warn!("reading the table back, because {error}");
                }
                done => return done,
            }
        }
        let outcome = self.adopt(compiler);
        self.in_step = outcome.is_ok();
        outcome.inspect_err(|_| self.metrics.commit_failures.inc())
    }

    /// Starts from what the kernel holds.
    fn adopt(&mut self, compiler: &mut Compiler) -> Result<bool, kernel::Error> {
        let found = self.nftables.read()?;
        let mut commits = compiler.plan_from(found.as_ref().map(|found| &found.table));
        if let Some(found) = found {
            let clashes = found.table.clashes(compiler.table());
            if !clashes.is_empty() {
                tracing::warn!(?clashes, "replacing the table, because someone has redefined parts of it");
            }
            if found.dormant {
                commits.push(Commit { effect: Effect::Denies, ops: vec![Op::AddTable] });
            }
            tracing::info!(commits = commits.len(), "adopting the table");
        }
        self.commit(&commits)
    }

    fn commit(&mut self, commits: &[Commit]) -> Result<bool, kernel::Error> {
        for commit in commits {
            if commit.effect.allows() {
                thread::sleep(SETTLING_TIME.saturating_sub(self.last_denial.elapsed()));
            }
            let outcome = self.nftables.commit(&commit.ops);
            if commit.effect.denies() {
                self.last_denial = Instant::now();
            }
            outcome?;
            self.metrics.commits.inc();
            self.metrics.element_changes.inc_by(commit.ops.iter().map(Op::elements).sum::<usize>() as u64);
        }
        Ok(!commits.is_empty())
    }
}
