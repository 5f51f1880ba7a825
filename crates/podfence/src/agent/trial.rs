//! Keeps the table that judges by the audited policies too.
//!
//! It drops nothing, so its commits wait for nothing and its failures stop nothing. They are reported.

use std::collections::BTreeSet;

use compiler::{Commit, Compiler, Settings, TRIAL_TABLE, reading};
use engine::Engine;
use kernel::{Error, Nftables};
use nft::Op;

#[derive(Default)]
pub struct Trial {
    compiler: Option<Compiler>,
    interfaces: BTreeSet<u32>,
    /// Whether the kernel is known to hold the last plan, or no such table if there is none.
    in_step: bool,
    /// Whether the table is still to be removed.
    ending: bool,
    pub failure: Option<String>,
}

impl Trial {
    /// Follows [`Engine::changes`]. Returns whether the trial has just begun.
    pub fn follow(&mut self, engine: &mut Engine, settings: &Settings) -> bool {
        let was_on = self.compiler.is_some();
        match engine.trial_changes() {
            Some(changes) => {
                self.compiler.get_or_insert_with(|| Compiler::new(settings.for_trial())).apply(changes)
            }
            None => self.compiler = None,
        }
        self.ending |= was_on && self.compiler.is_none();
        self.in_step &= was_on == self.compiler.is_some();
        !was_on && self.compiler.is_some()
    }

    pub fn set_pod_interfaces(&mut self, interfaces: BTreeSet<u32>) {
        self.interfaces = interfaces;
    }

    pub fn doubt(&mut self) {
        self.in_step = false;
    }

    pub fn is_ending(&self) -> bool {
        self.ending
    }

    /// Returns false at a new failure. That is tried again after the next [`Trial::doubt`].
    pub fn write(&mut self, nftables: &mut Nftables) -> bool {
        if self.failure.is_some() && self.in_step {
            // The journal of edits must not grow meanwhile.
            self.compiler.iter_mut().for_each(|compiler| drop(compiler.plan()));
            return true;
        }
        let outcome = self.commit(nftables).or_else(|_| {
            self.doubt();
            self.commit(nftables)
        });
        (self.in_step, self.ending) = (true, false);
        self.failure =
            outcome.err().map(|error| format!("audited policies record nothing or too little: {error}"));
        self.failure.iter().for_each(|failure| tracing::error!("{failure}"));
        self.failure.is_none()
    }

    fn commit(&mut self, nftables: &mut Nftables) -> Result<(), Error> {
        let Some(compiler) = &mut self.compiler else {
            let is_left = !self.in_step && nftables.exists(TRIAL_TABLE)?;
            return if is_left { nftables.commit_to(TRIAL_TABLE, &[Op::DeleteTable]) } else { Ok(()) };
        };
        compiler.set_pod_interfaces(self.interfaces.clone());
        let plan = if self.in_step { compiler.plan() } else { adopt(compiler, nftables)? };
        plan.iter().try_for_each(|commit| nftables.commit_to(TRIAL_TABLE, &commit.ops))
    }
}

fn adopt(compiler: &mut Compiler, nftables: &mut Nftables) -> Result<Vec<Commit>, Error> {
    let mut found = nftables.read_from(TRIAL_TABLE, compiler.table())?;
    if found
        .take_if(|found| found.dormant || !reading::is_adoptable(&found.table, compiler.table()))
        .is_some()
    {
        nftables.commit_to(TRIAL_TABLE, &[Op::DeleteTable])?;
    }
    Ok(compiler.plan_from(found.as_ref().map(|found| &found.table)))
}
