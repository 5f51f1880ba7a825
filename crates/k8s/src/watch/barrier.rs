//! Brings the watches back from an outage together.
//!
//! Today's policies with yesterday's labels can allow what neither day did. So the changes of the
//! first watch to return are held until the others have caught up, and all is applied at once. A
//! watch that keeps failing is not waited for long.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{Backlog, RequestError, Sink, Source, Update};

/// How long the others are waited for, from the last sign that one of them is catching up.
const CATCH_UP_WAIT: Duration = Duration::from_millis(2500);
/// However those signs go on, as with a list that always breaks off.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// A resumed watch first replays what was missed, and nothing marks the end of that.
const REPLAY: Duration = Duration::from_millis(250);

pub(super) struct Barrier<'a> {
    pub sink: &'a dyn Sink,
    state: RefCell<State>,
    deadline_moved: Notify,
    recovered: Notify,
    lost: Notify,
}

#[derive(Default)]
struct State {
    behind: BTreeSet<Source>,
    /// Those of them that have reached the server again, and wait for its list.
    returning: BTreeSet<Source>,
    hold: Option<Hold>,
}

struct Hold {
    since: Instant,
    until: Instant,
    updates: Backlog,
}

impl Hold {
    fn new() -> Self {
        Self { since: Instant::now(), until: Instant::now(), updates: Backlog::default() }
    }
}

impl<'a> Barrier<'a> {
    pub fn new(sink: &'a dyn Sink) -> Self {
        let (state, deadline_moved, recovered, lost) = Default::default();
        Self { sink, state, deadline_moved, recovered, lost }
    }

    pub fn update(&self, update: Update) {
        match &mut self.state.borrow_mut().hold {
            None => self.sink.update(update),
            Some(hold) => hold.updates.push(update),
        }
    }

    /// Completes once a watch may read another event. During a hold it may at once, since the others wait for it.
    pub async fn room(&self) {
        if self.state.borrow().hold.is_none() {
            self.sink.room().await;
        }
    }

    pub fn failed(&self, source: Source, error: &RequestError) {
        let mut state = self.state.borrow_mut();
        if state.behind.insert(source) && error.affects_all_watches() {
            self.lost.notify_waiters();
        }
        // The server is there and a list will follow, or the others need not wait long any more.
        if state.returning.remove(&source) || error.needs_list() {
            self.extend(&mut state, CATCH_UP_WAIT);
        }
    }

    /// A watch is back, after too long a time to resume, and a list will follow.
    pub fn interrupted(&self, source: Source) {
        let mut state = self.state.borrow_mut();
        if state.behind.insert(source) {
            self.lost.notify_waiters();
        }
        state.returning.insert(source);
        self.begin(&mut state);
        self.extend(&mut state, CATCH_UP_WAIT);
    }

    /// A watch has ended in order to list other objects. The others go on, and their changes wait for it.
    pub fn starts_over(&self, source: Source) {
        let mut state = self.state.borrow_mut();
        state.behind.insert(source);
        state.returning.insert(source);
        state.hold.get_or_insert_with(Hold::new);
        self.extend(&mut state, CATCH_UP_WAIT);
    }

    /// Completes when another watch has lost its connection or its place. This one may have too, and
    /// it might take much longer to notice.
    pub async fn other_interrupted(&self, source: Source) {
        self.lost.notified().await;
        self.state.borrow_mut().behind.insert(source);
    }

    /// Some more of a list has arrived.
    pub fn listing(&self, source: Source) {
        self.sink.responded(source);
        let mut state = self.state.borrow_mut();
        if state.behind.contains(&source) {
            self.begin(&mut state);
            self.extend(&mut state, CATCH_UP_WAIT);
        }
    }

    /// The server has accepted a watch.
    pub fn watching(&self, source: Source) {
        self.sink.set_error(source, None);
        let mut state = self.state.borrow_mut();
        if state.behind.contains(&source) {
            self.begin(&mut state);
            state.behind.remove(&source);
            state.returning.remove(&source);
            let wait = if state.behind.is_empty() { REPLAY } else { CATCH_UP_WAIT };
            self.extend(&mut state, wait);
        }
    }

    /// A watch is no longer needed.
    pub fn forget(&self, source: Source) {
        self.sink.set_error(source, None);
        let mut state = self.state.borrow_mut();
        state.behind.remove(&source);
        if state.returning.remove(&source) {
            self.extend(&mut state, CATCH_UP_WAIT);
        }
    }

    /// Completes when a watch is back, which is a reason for the others to try at once.
    pub async fn recovery(&self) {
        self.recovered.notified().await;
    }

    /// Releases what is held when its time has come. It never ends.
    pub async fn run(&self) {
        loop {
            let deadline = self.state.borrow().hold.as_ref().map(|hold| hold.until);
            let Some(deadline) = deadline else {
                self.deadline_moved.notified().await;
                continue;
            };
            if timeout_at(deadline, self.deadline_moved.notified()).await.is_err()
                && let Some(update) =
                    self.state.borrow_mut().hold.take().and_then(|mut hold| hold.updates.take())
            {
                self.sink.update(update);
            }
        }
    }

    /// A watch that fell behind alone has nothing to wait for.
    fn begin(&self, state: &mut State) {
        if state.behind.len() > 1 && state.hold.is_none() {
            state.hold = Some(Hold::new());
            self.recovered.notify_waiters();
        }
    }

    fn extend(&self, state: &mut State, wait: Duration) {
        // A busy server may take long over the first byte of a list.
        let wait = if state.returning.is_empty() { wait } else { LONGEST_HOLD };
        if let Some(hold) = &mut state.hold {
            hold.until = (Instant::now() + wait).min(hold.since + LONGEST_HOLD);
            self.deadline_moved.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;

    use parking_lot::Mutex;
    use policy::Kind;
    use tokio::time::timeout;

    use super::*;

    #[derive(Default)]
    struct Updates(Mutex<Vec<Update>>);

    impl Sink for Updates {
        fn update(&self, update: Update) {
            self.0.lock().push(update);
        }

        fn room(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
            Box::pin(async {})
        }

        fn count(&self, _: Kind, _: usize, _: usize) {}
        fn responded(&self, _: Source) {}
        fn set_error(&self, _: Source, _: Option<String>) {}
    }

    #[tokio::test]
    async fn while_the_watch_of_pods_starts_over_no_policy_gets_ahead_of_their_labels() {
        let (sink, pods) = (Updates::default(), Source::Watch(Kind::Pod));
        let barrier = Barrier::new(&sink);
        barrier.starts_over(pods);
        barrier.update(Update::of(Vec::new(), std::time::Instant::now()));
        _ = timeout(2 * REPLAY, barrier.run()).await;
        assert!(sink.0.lock().is_empty());
        barrier.watching(pods);
        _ = timeout(2 * REPLAY, barrier.run()).await;
        assert_eq!(sink.0.lock().len(), 1);
    }
}
