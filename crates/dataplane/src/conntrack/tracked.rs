//! Knows, while peers keep changing, which addresses have no tracked flow, so that those cost no dump.
//!
//! It learns the flows from one whole dump, and the later ones from conntrack's events. A rule of another program
//! can keep a flow's event back. So whatever was spared a dump gets a whole one within [`PERIOD`].

use std::{
    collections::{HashSet, VecDeque},
    thread,
    time::{Duration, Instant},
};

use compiler::SETTLING_TIME;
use netlink::{End, Flow, NewFlows};

use super::bloom::Bloom;

/// How long one dump is built on, and how long events are left alone once some have been lost.
const PERIOD: Duration = Duration::from_secs(30);
/// So many scans for addresses within a period cost about as much as a whole dump.
const CHURN: usize = 4;
/// How often the events are read, so that their queue has room.
const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct TrackedEnds {
    /// When the last few scans for addresses were.
    scans: VecDeque<Instant>,
    listening: Option<Listening>,
    /// When the whole dump is due that makes up for those which were spared.
    owed: Option<Instant>,
    failed: Option<Instant>,
}

struct Listening {
    events: NewFlows,
    ends: Bloom,
    until: Instant,
}

impl TrackedEnds {
    /// Keeps the ends that may have flows. Returns false if a whole dump is to be made instead.
    pub fn narrow(&mut self, ends: &mut HashSet<End>) -> bool {
        if ends.is_empty() {
            return true;
        }
        self.scans.truncate(CHURN - 1);
        self.scans.push_front(Instant::now());
        self.poll();
        let Some(Listening { ends: tracked, until, .. }) = &self.listening else {
            return !self.should_listen();
        };
        let before = ends.len();
        ends.retain(|end| tracked.may_contain(*end));
        if ends.len() < before {
            self.owed = Some(*until);
        }
        true
    }

    pub fn is_dump_due(&self) -> bool {
        self.owed.is_some_and(|time| time <= Instant::now())
    }

    /// Reads the events. Returns how long it can be left alone.
    pub fn poll(&mut self) -> Duration {
        self.listening.take_if(|listening| listening.until <= Instant::now());
        let Some(Listening { events, ends, .. }) = &mut self.listening else {
            return self.owed.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()));
        };
        if let Err(error) = events.receive(|flow| ends.insert(flow)) {
            self.fail(&error);
        }
        POLL
    }

    /// To be called before a whole dump, all of whose flows are then to be noted.
    pub fn restart(&mut self) {
        self.stop();
        match self.should_listen().then(NewFlows::open) {
            Some(Ok(events)) => {
                self.listening =
                    Some(Listening { events, ends: Bloom::default(), until: Instant::now() + PERIOD });
                // A flow whose first packet was on its way has no event, so the dump must find it.
                thread::sleep(SETTLING_TIME);
            }
            Some(Err(error)) => self.fail(&error),
            None => {}
        }
    }

    pub fn stop(&mut self) {
        (self.listening, self.owed) = (None, None);
    }

    pub fn note(&mut self, flow: &Flow) {
        if let Some(listening) = &mut self.listening {
            listening.ends.insert(flow);
        }
    }

    fn should_listen(&self) -> bool {
        let is_recent = |time: &Instant| time.elapsed() < PERIOD;
        self.scans.get(CHURN - 1).is_some_and(is_recent) && !self.failed.as_ref().is_some_and(is_recent)
    }

    fn fail(&mut self, error: &netlink::Error) {
        tracing::debug!("each change of peers takes a conntrack dump for now: {error}");
        (self.listening, self.failed) = (None, Some(Instant::now()));
    }
}
