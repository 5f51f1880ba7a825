//! Carries what the watches learn to the loop and the metrics.

use std::sync::{Arc, mpsc::Sender};

use k8s::{Sink, Source, Update};
use policy::Kind;

use crate::{main_loop::Input, metrics::Metrics};

/// The loop is gone only when the process is ending, so a failure to send is ignored.
pub struct LoopSink {
    pub inputs: Sender<Input>,
    pub metrics: Arc<Metrics>,
}

impl Sink for LoopSink {
    fn update(&self, update: Update) {
        _ = self.inputs.send(Input::Objects(update));
    }

    fn count(&self, kind: Kind, seen: usize, filtered: usize) {
        self.metrics.count_events(kind, seen, filtered);
    }

    fn responded(&self, source: Source) {
        if let Source::Watch(kind) = source {
            self.metrics.note_contact(kind);
        }
    }

    fn set_error(&self, source: Source, cause: Option<String>) {
        self.metrics.source_failing.with_label_values(&[source.as_str()]).set(cause.is_some().into());
        _ = self.inputs.send(Input::SourceError(source, cause));
    }
}
