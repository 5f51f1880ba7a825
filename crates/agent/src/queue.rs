//! The inputs that wait for the loop. No sender blocks, and each kind of input has a bound.
//!
//! | Input | What waits |
//! |---|---|
//! | Objects | The newest version of each. With [`MOST_OBJECTS`] of them the watches stop reading. |
//! | A source's errors | Its last error and its last recovery |
//! | Sandboxes, routes, outcomes of scans, signs of flows | The newest |
//! | Other programs' edits | [`MOST_EDITS`], and then one order to read everything back |
//! | Pauses | [`MOST_PAUSES`]. Another is refused. |

use std::{mem, net::IpAddr, time::Duration};

use dataplane::Event;
use itertools::{Itertools, chain};
use k8s::{Backlog, Source, Update};
use netlink::{Edit, Routes};
use parking_lot::{Condvar, Mutex};
use policy::Sandbox;
use tokio::sync::{Notify, oneshot};

pub const MOST_OBJECTS: usize = 10_000;
/// A change of the sandboxes gets a turn to itself if more objects than this wait.
pub const FEW_OBJECTS: usize = 200;
const MOST_EDITS: usize = 64;
const MOST_PAUSES: usize = 16;

pub enum Input {
    Objects(Update),
    /// A source cannot be read, for this cause, or else it can.
    SourceError(Source, Option<String>),
    /// Every live sandbox, and the addresses of those that have gone.
    Sandboxes(Vec<Sandbox>, Vec<IpAddr>),
    Routes(Routes),
    Dataplane(Event),
    /// Begins a pause, or ends it.
    Pause(Option<Duration>, oneshot::Sender<Result<(), String>>),
    /// A flow was recorded whose ends may be pods of other nodes.
    FlowLogged,
    /// podfence is being removed from the cluster. It ends the loop too.
    Uninstalled,
    Stop,
}

#[derive(Default)]
pub struct Queue {
    waiting: Mutex<Waiting>,
    pushed: Condvar,
    taken: Notify,
}

#[derive(Default)]
struct Waiting {
    objects: Backlog,
    errors: Vec<(Source, Option<String>)>,
    /// All else, which goes before those.
    first: Vec<Input>,
    /// Whether the last turn left the objects here. The next one does not.
    were_overtaken: bool,
}

/// The inputs of one turn.
pub struct Batch {
    pub inputs: Vec<Input>,
    /// Whether there are changes that it lacks: in the queue, or in watches that have stopped reading.
    pub is_behind: bool,
}

impl Queue {
    pub fn push(&self, input: Input) {
        let mut waiting = self.waiting.lock();
        match input {
            Input::Objects(update) => waiting.objects.push(update),
            Input::SourceError(source, cause) => {
                waiting.errors.retain(|(other, old)| (*other, old.is_some()) != (source, cause.is_some()));
                waiting.errors.push((source, cause));
            }
            input => merge(&mut waiting.first, input),
        }
        drop(waiting);
        self.pushed.notify_one();
    }

    /// Waits for at most this long, unless there is any input.
    pub fn take(&self, wait: Duration) -> Batch {
        let mut waiting = self.waiting.lock();
        let is_empty =
            |all: &mut Waiting| all.first.is_empty() && all.errors.is_empty() && all.objects.is_empty();
        self.pushed.wait_while_for(&mut waiting, is_empty, wait);
        let (mut inputs, objects) = (mem::take(&mut waiting.first), waiting.objects.objects());
        waiting.were_overtaken = !waiting.were_overtaken
            && objects > FEW_OBJECTS
            && inputs.iter().any(|input| matches!(input, Input::Sandboxes(..)));
        if !waiting.were_overtaken {
            let update = waiting.objects.take().map(Input::Objects);
            let errors = waiting.errors.drain(..).map(|(source, cause)| Input::SourceError(source, cause));
            inputs.extend(chain(update, errors));
            self.taken.notify_waiters();
        }
        Batch { inputs, is_behind: waiting.were_overtaken || objects >= MOST_OBJECTS }
    }

    /// How many changed objects wait.
    pub fn objects(&self) -> usize {
        self.waiting.lock().objects.objects()
    }

    pub fn is_full(&self) -> bool {
        self.objects() >= MOST_OBJECTS
    }

    /// Completes once it is not full.
    pub async fn room(&self) {
        loop {
            let taken = self.taken.notified();
            if !self.is_full() {
                return;
            }
            taken.await;
        }
    }
}

fn merge(waiting: &mut Vec<Input>, input: Input) {
    let like = Vec::from_iter(waiting.iter().positions(|other| is_same_kind(other, &input)));
    let input = match input {
        Input::Pause(_, reply) if like.len() >= MOST_PAUSES => {
            _ = reply.send(Err("too many requests wait for the main loop".into()));
            return;
        }
        Input::Dataplane(Event::Edited(_)) if like.len() >= MOST_EDITS => {
            waiting.remove(like[like.len() - 1]);
            Input::Dataplane(Event::Edited(Edit::Overflow))
        }
        Input::Pause(..) | Input::Dataplane(Event::Edited(_)) => input,
        input => match (like.first().map(|position| waiting.remove(*position)), input) {
            (Some(Input::Sandboxes(_, earlier)), Input::Sandboxes(live, released)) => {
                Input::Sandboxes(live, chain(earlier, released).unique().collect())
            }
            (_, input) => input,
        },
    };
    waiting.push(input);
}

fn is_same_kind(one: &Input, other: &Input) -> bool {
    match (one, other) {
        (Input::Dataplane(one), Input::Dataplane(other)) => {
            mem::discriminant(one) == mem::discriminant(other)
        }
        _ => mem::discriminant(one) == mem::discriminant(other),
    }
}
