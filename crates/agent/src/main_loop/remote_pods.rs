//! Whether the pods of other nodes are watched. Every agent's watch of them is work for the API server, so it
//! ends once no verdict has rested on them, and no flow has needed a name, for some time.

use std::time::{Duration, Instant};

use k8s::{Source, Update};
use policy::Kind;
use tokio::sync::watch;

/// A list may take this long before a table that waits for it counts as out of step.
const LIST_TIME: Duration = Duration::from_secs(10);
/// After a list that only flows asked for has failed, they ask for none for this long.
const PAUSE: Duration = Duration::from_secs(60);

pub struct RemotePods {
    /// Tells the watch.
    wanted: watch::Sender<bool>,
    timeout: Duration,
    last_needed: Instant,
    state: State,
    /// Whether the list that was requested has failed.
    has_failed: bool,
    given_up_at: Option<Instant>,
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
        Self {
            wanted,
            timeout,
            last_needed: Instant::now(),
            state: State::Watched,
            has_failed: false,
            given_up_at: None,
        }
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

    pub(super) fn source_failed(&mut self, source: Source) {
        self.has_failed |= source == Source::Watch(Kind::Pod);
    }

    pub(super) fn flow_logged(&mut self, now: Instant) {
        if self.state != State::Unwatched || self.given_up_at.is_none_or(|time| now >= time + PAUSE) {
            self.need("a flow needs a name", now);
        }
    }

    /// `cause` is for the log.
    pub(super) fn need(&mut self, cause: &str, now: Instant) {
        self.last_needed = self.last_needed.max(now);
        if self.state == State::Unwatched {
            tracing::info!("watching the pods of other nodes again, because {cause}");
            (self.state, self.has_failed) = (State::Requested(Instant::now()), false);
            self.wanted.send_replace(true);
        }
    }

    /// Notes that nothing but flows can need them now.
    pub(super) fn idle(&mut self, now: Instant) {
        match self.state {
            State::Watched if now >= self.last_needed + self.timeout => {
                tracing::info!("watching only this node's pods, since nothing here needs the others");
            }
            // The node's own pods are not watched meanwhile, and a name is not worth that.
            State::Requested(_) if self.has_failed => {
                tracing::warn!(
                    "watching only this node's pods, since all cannot be listed; flows lack names"
                );
                self.given_up_at = Some(now);
            }
            _ => return,
        }
        self.state = State::Unwatched;
        self.wanted.send_replace(false);
    }
}
