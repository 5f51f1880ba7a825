//! Carries what a source learns to the enforcer, the metrics and the log.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError, mpsc::Sender},
};

use cluster::{Sink, Update};
use policy::Kind;

use super::{Input, Metrics, Readiness, readiness::Condition};

pub struct Feed {
    inputs: Sender<Input>,
    readiness: Arc<Readiness>,
    metrics: Arc<Metrics>,
    /// The trouble last logged for each source, so that a retry does not repeat it.
    troubles: Mutex<BTreeMap<Option<Kind>, String>>,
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

    fn heard(&self, kind: Kind) {
        self.metrics.heard(kind);
    }

    fn trouble(&self, kind: Option<Kind>, cause: Option<String>) {
        let source = kind.map_or("files", Kind::as_str);
        let mut troubles = self.troubles.lock().unwrap_or_else(PoisonError::into_inner);
        match &cause {
            Some(cause) if troubles.insert(kind, cause.clone()).as_ref() != Some(cause) => {
                tracing::error!(source, "cannot read, so the last good state stays: {cause}");
                let blocked = kind.map_or(vec![Condition::Files], |kind| {
                    vec![Condition::List(kind), Condition::Watch(kind)]
                });
                blocked.into_iter().for_each(|condition| self.readiness.explain(condition, cause));
            }
            None if troubles.remove(&kind).is_some() => tracing::info!(source, "readable again"),
            _ => {}
        }
        if let (Some(kind), None) = (kind, &cause) {
            self.readiness.met(Condition::Watch(kind));
        }
        self.metrics.source_failing.with_label_values(&[source]).set(cause.is_some().into());
    }
}
