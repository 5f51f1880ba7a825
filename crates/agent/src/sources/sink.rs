//! Carries what the watches learn to the loop and the metrics.

use std::{pin::Pin, sync::Arc};

use k8s::{Sink, Source, Update};
use policy::Kind;

use crate::{
    metrics::Metrics,
    queue::{Input, Queue},
};

pub struct LoopSink {
    pub inputs: Arc<Queue>,
    pub metrics: Arc<Metrics>,
}

impl Sink for LoopSink {
    fn update(&self, update: Update) {
        self.inputs.push(Input::Objects(update));
    }

    fn room(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        self.metrics.watch_stalls.inc_by(self.inputs.is_full().into());
        Box::pin(self.inputs.room())
    }

    fn count(&self, kind: Kind, seen: usize, filtered: usize) {
        self.metrics.count_events(kind, seen, filtered);
    }

    fn responded(&self, source: Source) {
        // A page of large objects keeps the thread from all else, its timer included.
        self.metrics.watches.beat();
        if let Source::Watch(kind) = source {
            self.metrics.note_contact(kind);
        }
    }

    fn set_error(&self, source: Source, cause: Option<String>) {
        self.metrics.source_failing.with_label_values(&[source.as_str()]).set(cause.is_some().into());
        self.inputs.push(Input::SourceError(source, cause));
    }
}
