//! Kubernetes objects as events of the model.
//!
//! ```text
//! API server ─► api ─► objects (only the needed fields) ─► Update
//! ```

pub mod api;
pub mod fault;
pub mod objects;
mod taints;

use std::time::Instant;

use policy::{Event, Kind, Name};
pub use taints::TaintEdits;

pub const DEFAULT_NAMESPACE: Name = arcstr::literal!("default");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Files,
    /// Of Nodes, this is the agent's own.
    Watch(Kind),
    /// Watched only while a rule selects nodes.
    OtherNodes,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Watch(kind) => kind.as_str(),
            Self::OtherNodes => "other nodes",
        }
    }
}

/// Where a source sends what it learns.
pub trait Sink: Send + Sync + 'static {
    /// Events to be applied together.
    fn update(&self, update: Update);

    /// Counts objects that were seen, and how many of them changed nothing in the model.
    fn count(&self, kind: Kind, seen: usize, filtered: usize);

    /// The API server has answered, whether or not with news.
    fn heard(&self, source: Source);

    /// The source cannot be read (`Some`), or can again.
    fn trouble(&self, source: Source, cause: Option<String>);
}

#[derive(Debug)]
pub struct Update {
    pub events: Vec<Event>,
    /// The kinds of which the model is complete once these events are applied.
    pub completes: Vec<Kind>,
    /// The kinds of which the model then has every change that was made before a time.
    pub current: Vec<(Kind, Instant)>,
    /// When the news arrived, before any decoding.
    pub received: Instant,
}

impl Update {
    pub fn of(events: Vec<Event>, received: Instant) -> Self {
        Self { events, completes: Vec::new(), current: Vec::new(), received }
    }

    /// Adds a later update to those that are held back.
    pub(crate) fn join(self, held: &mut Option<Self>) {
        match held {
            None => *held = Some(self),
            Some(held) => {
                held.events.extend(self.events);
                held.completes.extend(self.completes);
                held.current.extend(self.current);
            }
        }
    }
}
