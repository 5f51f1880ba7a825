//! Brings the watches back from an outage together.
//!
//! Today's policies with yesterday's labels can allow what neither day did. So the news of the
//! first watch to return is held until the others have caught up, and all is applied at once. A
//! watch that keeps failing is not waited for long.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use policy::Kind;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::watch::Error;
use crate::{Sink, Update};

/// How long the others are waited for, from the last sign that one of them is catching up.
const PATIENCE: Duration = Duration::from_millis(2500);
/// However those signs go on, as with a list that always breaks off.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// A resumed watch first replays what was missed, and nothing marks the end of that.
const REPLAY: Duration = Duration::from_millis(250);

pub(super) struct Gate<'a> {
    pub sink: &'a dyn Sink,
    state: Mutex<State>,
    deadline_moved: Notify,
    recovered: Notify,
    lost: Notify,
}

#[derive(Default)]
struct State {
    behind: BTreeSet<Kind>,
    hold: Option<Hold>,
}

struct Hold {
    since: Instant,
    until: Instant,
    /// All that is held, as one.
    update: Option<Update>,
}

impl<'a> Gate<'a> {
    pub fn new(sink: &'a dyn Sink) -> Self {
        Self {
            sink,
            state: Mutex::default(),
            deadline_moved: Notify::new(),
            recovered: Notify::new(),
            lost: Notify::new(),
        }
    }

    pub fn update(&self, update: Update) {
        match &mut self.lock().hold {
            None => self.sink.update(update),
            Some(Hold { update: held @ None, .. }) => *held = Some(update),
            Some(Hold { update: Some(held), .. }) => {
                held.events.extend(update.events);
                held.completes.extend(update.completes);
            }
        }
    }

    pub fn failed(&self, kind: Kind, error: &Error) {
        self.sink.trouble(Some(kind), Some(error.to_string()));
        let mut state = self.lock();
        if state.behind.insert(kind) && error.is_lost_connection() {
            self.lost.notify_waiters();
        }
        // The server is there, and a list will follow.
        if error.needs_list() {
            self.extend(&mut state, PATIENCE);
        }
    }

    /// Completes when another watch has lost its connection. This one's is then in doubt too, and it
    /// might take much longer to notice.
    pub async fn doubt(&self, kind: Kind) {
        self.lost.notified().await;
        self.lock().behind.insert(kind);
    }

    /// A page of a list has arrived.
    pub fn listing(&self, kind: Kind) {
        self.sink.heard(kind);
        let mut state = self.lock();
        if state.behind.contains(&kind) {
            self.begin(&mut state);
            self.extend(&mut state, PATIENCE);
        }
    }

    /// The server has accepted a watch.
    pub fn watching(&self, kind: Kind) {
        self.sink.trouble(Some(kind), None);
        let mut state = self.lock();
        if state.behind.contains(&kind) {
            self.begin(&mut state);
            state.behind.remove(&kind);
            let wait = if state.behind.is_empty() { REPLAY } else { PATIENCE };
            self.extend(&mut state, wait);
        }
    }

    /// Completes when a watch is back, which is a reason for the others to try at once.
    pub async fn recovery(&self) {
        self.recovered.notified().await;
    }

    /// Releases what is held when its time has come. It never ends.
    pub async fn run(&self) {
        loop {
            let deadline = self.lock().hold.as_ref().map(|hold| hold.until);
            let Some(deadline) = deadline else {
                self.deadline_moved.notified().await;
                continue;
            };
            if timeout_at(deadline, self.deadline_moved.notified()).await.is_err()
                && let Some(Hold { update: Some(update), .. }) = self.lock().hold.take()
            {
                self.sink.update(update);
            }
        }
    }

    /// A watch that fell behind alone has nothing to wait for.
    fn begin(&self, state: &mut State) {
        if state.behind.len() > 1 && state.hold.is_none() {
            state.hold = Some(Hold { since: Instant::now(), until: Instant::now(), update: None });
            self.recovered.notify_waiters();
        }
    }

    fn extend(&self, state: &mut State, wait: Duration) {
        if let Some(hold) = &mut state.hold {
            hold.until = (Instant::now() + wait).min(hold.since + LONGEST_HOLD);
            self.deadline_moved.notify_one();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
