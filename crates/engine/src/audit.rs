//! Keeps audited policies apart.
//!
//! They never enter the engine that enforces, so they can change no verdict and use up no limit. While
//! there are any, a second engine shares its objects and takes every policy.

use std::{collections::BTreeSet, sync::Arc};

use policy::{Id, Policy};

use crate::{Change, Engine};

impl Engine {
    pub fn audited(&self) -> &BTreeSet<Id> {
        &self.audited
    }

    /// The engine that judges by the enforced and the audited policies together. It comes with the
    /// first audited policy, and goes at the [`Engine::changes`] after the last.
    pub fn trial(&self) -> Option<&Self> {
        self.trial.as_deref()
    }

    pub fn trial_changes(&mut self) -> Option<Vec<Change>> {
        Some(self.trial.as_mut()?.changes())
    }

    pub(crate) fn route_policy(&mut self, id: Id, policy: Option<Arc<Policy>>) {
        if policy.as_ref().is_some_and(|policy| policy.audited) {
            self.audited.insert(id.clone());
            self.begin_trial();
        } else {
            self.audited.remove(&id);
        }
        self.trial.iter_mut().for_each(|trial| trial.apply_policy(id.clone(), policy.clone()));
        self.apply_policy(id, policy.filter(|policy| !policy.audited));
    }

    fn begin_trial(&mut self) {
        if self.trial.is_none() {
            let mut trial = Self::new(self.peers.pods.node().clone(), Vec::new());
            self.peers.pods.replay().for_each(|event| trial.apply(event));
            self.peers.nodes.all().for_each(|node| trial.apply_node(&node.id.name, Some(node.clone())));
            self.subjects
                .all()
                .for_each(|policy| trial.apply_policy(policy.id.clone(), Some(policy.clone())));
            self.trial = Some(trial.into());
        }
    }

    pub(crate) fn end_idle_trial(&mut self) {
        self.trial.take_if(|_| self.audited.is_empty());
    }
}
