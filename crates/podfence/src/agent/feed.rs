//! Carries what a source learns to the enforcer, the metrics and the log.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError, mpsc::Sender},
};

use k8s::{Sink, Source, Update};
use policy::Kind;

use super::{Input, Metrics, Readiness, readiness::Condition};

pub struct Feed {
    inputs: Sender<Input>,
    readiness: Arc<Readiness>,
    metrics: Arc<Metrics>,
    /// The trouble last logged for each source, so that a retry does not repeat it.
    troubles: Mutex<BTreeMap<Source, String>>,
}

impl Feed {
    pub fn new(inputs: Sender<Input>, readiness: Arc<Readiness>, metrics: Arc<Metrics>) -> Self {
        Self { inputs, readiness, metrics, troubles: Mutex::default() }
    }
}

impl Sink for Feed {
    fn update(&self, update: Update) {
        // The enforcer is gone only when the process is ending.
        _ = self.inputs.send(Input::Cluster(update));
    }

    fn count(&self, kind: Kind, seen: usize, filtered: usize) {
        self.metrics.count_events(kind, seen, filtered);
    }

    fn heard(&self, source: Source) {
        if let Source::Watch(kind) = source {
            self.metrics.heard(kind);
        }
    }

    fn trouble(&self, source: Source, cause: Option<String>) {
        let name = source.as_str();
        self.metrics.source_failing.with_label_values(&[name]).set(cause.is_some().into());
        if let (Source::Watch(kind), None) = (source, &cause) {
            self.readiness.met(Condition::Watch(kind));
        }
        let mut troubles = self.troubles.lock().unwrap_or_else(PoisonError::into_inner);
        match &cause {
            Some(cause) if troubles.insert(source, cause.clone()).as_ref() != Some(cause) => {
                tracing::error!(source = name, "cannot read, so the last good state stays: {cause}");
                let blocked = match source {
                    Source::Files => vec![Condition::Files],
                    Source::Watch(kind) => vec![Condition::List(kind), Condition::Watch(kind)],
                    Source::OtherNodes => vec![Condition::List(Kind::ClusterNetworkPolicy)],
                };
                blocked.into_iter().for_each(|condition| self.readiness.explain(condition, cause));
            }
            None if troubles.remove(&source).is_some() => tracing::info!(source = name, "readable again"),
            _ => return,
        }
        _ = self.inputs.send(Input::Troubles(troubles.clone()));
    }
}
