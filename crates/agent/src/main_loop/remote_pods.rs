//! Whether the pods of other nodes are watched. Every agent's watch of them is work for the API server, so it
//! ends once no verdict has rested on them, and no flow has needed a name, for some time.

use std::time::{Duration, Instant};

use k8s::Update;
use policy::Kind;
use tokio::sync::watch;

/// A list may take this long before a table that waits for it counts as out of step.
const LIST_TIME: Duration = Duration::from_secs(10);

pub struct RemotePods {
    /// Tells the watch.
    wanted: watch::Sender<bool>,
    timeout: Duration,
    last_needed: Instant,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// They are in the model, or come with the first list.
    Watched,
    Unwatched,
    /// A list that began before this time may be one that was ended since.
    Requested(Instant),
}

impl RemotePods {
    pub fn new(wanted: watch::Sender<bool>, timeout: Duration) -> Self {
        Self { wanted, timeout, last_needed: Instant::now(), state: State::Watched }
    }

    pub fn are_known(&self) -> bool {
        self.state == State::Watched
    }

    pub(super) fn are_overdue(&self, now: Instant) -> bool {
        matches!(self.state, State::Requested(since) if now > since + LIST_TIME)
    }

    pub(super) fn objects(&mut self, update: &Update) {
        if let State::Requested(since) = self.state
            && update.current.iter().any(|&(kind, began)| kind == Kind::Pod && began >= since)
        {
            self.state = State::Watched;
        }
    }

    /// `cause` is for the log.
    pub(super) fn need(&mut self, cause: &str, now: Instant) {
        self.last_needed = self.last_needed.max(now);
        if self.state == State::Unwatched {
            tracing::info!("watching the pods of other nodes again, because {cause}");
            self.state = State::Requested(Instant::now());
            self.wanted.send_replace(true);
        }
    }

    /// Notes that nothing needs them now.
    pub(super) fn idle(&mut self, now: Instant) {
        if self.are_known() && now >= self.last_needed + self.timeout {
            tracing::info!("watching only this node's pods, since nothing here needs the others");
            self.state = State::Unwatched;
            self.wanted.send_replace(false);
        }
    }
}
