//! How a source of objects reports to the agent.

use std::{pin::Pin, time::Instant};

use policy::{Event, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Files,
    /// Of Nodes, this is the agent's own.
    Watch(Kind),
    /// Watched only while a rule selects nodes.
    OtherNodes,
    CniResults,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Watch(kind) => kind.into_str(),
            Self::OtherNodes => "other nodes",
            Self::CniResults => "CNI results",
        }
    }
}

/// Receives the changes and the state of each source.
pub trait Sink: Send + Sync + 'static {
    /// Events to be applied together. It never waits.
    fn update(&self, update: Update);

    /// Completes once more events are wanted. Until then a watch leaves them with the API server.
    fn room(&self) -> Pin<Box<dyn Future<Output = ()> + '_>>;

    /// Counts objects that were seen, and how many of them changed nothing in the model.
    fn count(&self, kind: Kind, seen: usize, filtered: usize);

    /// The API server has answered, whether or not anything has changed.
    fn responded(&self, source: Source);

    /// The source cannot be read (`Some`), or can again.
    fn set_error(&self, source: Source, cause: Option<String>);
}

#[derive(Debug)]
pub struct Update {
    pub events: Vec<Event>,
    /// The kinds of which the model is complete once these events are applied.
    pub synced: Vec<Kind>,
    /// The kinds of which the model then has every change that was made before a time.
    pub current: Vec<(Kind, Instant)>,
    /// When the change arrived, before any decoding.
    pub received: Instant,
}

impl Update {
    pub fn of(events: Vec<Event>, received: Instant) -> Self {
        Self { events, synced: Vec::new(), current: Vec::new(), received }
    }
}
