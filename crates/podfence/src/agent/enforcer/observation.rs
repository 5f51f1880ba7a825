//! What the loop does for those who look on: the status, names for flows, counters and faults.

use tokio::sync::{oneshot, watch};

use super::{Batch, Enforcer, Faults, Status};
use crate::agent::naming;

/// Answered after the commits.
pub enum Question {
    Status(oneshot::Sender<Status>),
    Names(Batch),
}

#[derive(Default)]
pub struct Observation {
    faults: watch::Sender<Faults>,
    /// The revisions of the local addresses and of the rules that the counters know of.
    local_revision: Option<u64>,
    rule_revision: u64,
    /// Whether counters are about to go, or have gone, so that they are to be read before and after a commit.
    pub uncollected: bool,
}

impl Enforcer {
    pub fn faults(&self) -> watch::Receiver<Faults> {
        self.observation.faults.subscribe()
    }

    pub(super) fn answer(&self, question: Question) {
        match question {
            Question::Names(batch) => {
                batch.answer(|packet| {
                    naming::name(packet, &self.engine, &self.node, self.interfaces.routes())
                });
            }
            Question::Status(asker) => {
                let exposed = self.exposure.warnings(&self.engine, &self.compiler);
                let warnings =
                    self.inputs.warnings().chain(exposed).chain(self.trial.failure.clone()).collect();
                let (awaited, paused) = (
                    self.links.readiness.awaited(),
                    self.writer.as_ref().and_then(|writer| writer.paused_until()),
                );
                _ = asker.send(Status::new(
                    &self.node,
                    &self.engine,
                    &self.compiler,
                    &awaited,
                    warnings,
                    paused,
                ));
            }
        }
    }

    pub(super) fn publish_faults(&self) {
        let faults = self.engine.faults();
        self.observation.faults.send_if_modified(|known| {
            let differs = known
                .iter()
                .map(|(policy, fault)| (policy, &**fault))
                .ne(faults.iter().map(|(policy, fault)| (*policy, *fault)));
            if differs {
                *known = faults.iter().map(|(&policy, &fault)| (policy.clone(), fault.into())).collect();
            }
            differs
        });
    }

    pub(super) fn count_before_commit(&mut self) {
        let (seen, metrics) = (&mut self.observation, &self.links.metrics);
        seen.uncollected |= self.trial.is_ending();
        if seen.uncollected {
            metrics.tallies().collect();
        }
        if seen.local_revision.replace(self.engine.local_revision()) != seen.local_revision {
            let owners = self.engine.endpoints().map(|(address, pod, _)| (address, pod.id.namespace.clone()));
            seen.uncollected |= metrics.tallies().set_owners(owners.collect());
        }
    }

    pub(super) fn count_after_commit(&mut self) {
        let (rules, revision) = self.compiler.rule_counters();
        if std::mem::replace(&mut self.observation.rule_revision, revision) != revision {
            self.links.metrics.tallies().set_rules(rules);
        }
        if std::mem::take(&mut self.observation.uncollected) {
            self.links.metrics.tallies().collect();
        }
    }
}
