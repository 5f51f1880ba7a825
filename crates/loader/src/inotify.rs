//! Watches folders with inotify, through a queue that has a bound.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver},
    },
    time::Duration,
};

use notify::{
    Config, ErrorKind, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, AccessMode, Flag},
};

const MOST_EVENTS: usize = 1024;
const EMFILE: i32 = 24;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the node has run out of inotify watches (raise the sysctl fs.inotify.max_user_watches)")]
    NoWatches,
    #[error(
        "the node has run out of inotify instances (raise the sysctl fs.inotify.max_user_instances), or the agent \
         out of descriptors"
    )]
    NoInstances,
    #[error("the folder has gone")]
    NotFound,
    #[error(transparent)]
    Other(notify::Error),
}

impl From<notify::Error> for Error {
    fn from(error: notify::Error) -> Self {
        match &error.kind {
            ErrorKind::MaxFilesWatch => Self::NoWatches,
            ErrorKind::PathNotFound => Self::NotFound,
            ErrorKind::Io(cause) if cause.kind() == io::ErrorKind::NotFound => Self::NotFound,
            ErrorKind::Io(cause) if cause.raw_os_error() == Some(EMFILE) => Self::NoInstances,
            _ => Self::Other(error),
        }
    }
}

pub struct Inotify {
    watcher: RecommendedWatcher,
    events: Receiver<Event>,
    overflowed: Arc<AtomicBool>,
}

impl Inotify {
    /// Whatever the kinds, the reading of a file is no event.
    pub fn new(kinds: EventKindMask) -> Result<Self, Error> {
        let ((sender, events), overflowed) =
            (mpsc::sync_channel(MOST_EVENTS), Arc::new(AtomicBool::new(false)));
        let lost = overflowed.clone();
        // This must not wait, since the same thread adds the watches.
        let queue = move |event: notify::Result<Event>| {
            let event = event.unwrap_or_else(|_| rescan());
            let is_closed = event.kind == EventKind::Access(AccessKind::Close(AccessMode::Write));
            if (is_closed || !event.kind.is_access()) && sender.try_send(event).is_err() {
                lost.store(true, Ordering::SeqCst);
                // The reader may have emptied the queue meanwhile.
                _ = sender.try_send(rescan());
            }
        };
        let watcher = RecommendedWatcher::new(queue, Config::default().with_event_kinds(kinds))?;
        Ok(Self { watcher, events, overflowed })
    }

    pub fn watch(&mut self, folder: &Path) -> Result<(), Error> {
        Ok(self.watcher.watch(folder, RecursiveMode::NonRecursive)?)
    }

    pub fn unwatch(&mut self, folder: &Path) {
        _ = self.watcher.unwatch(folder);
    }

    /// Waits for at most this long. Lost events come as one that needs a rescan, as they do from the kernel.
    pub fn next(&self, wait: Duration) -> Option<Event> {
        if self.overflowed.swap(false, Ordering::SeqCst) {
            return Some(rescan());
        }
        self.events.recv_timeout(wait).ok()
    }
}

fn rescan() -> Event {
    Event::new(EventKind::Other).set_flag(Flag::Rescan)
}

#[cfg(test)]
mod tests {
    use std::{fs, iter};

    use super::*;

    #[test]
    fn events_that_do_not_fit_become_a_rescan() {
        let (folder, mut inotify) = (tempfile::tempdir().unwrap(), Inotify::new(EventKindMask::ALL).unwrap());
        inotify.watch(folder.path()).unwrap();
        // That is more than the kernel queues too.
        (0..10_000).for_each(|number| fs::write(folder.path().join(number.to_string()), "x").unwrap());
        assert!(iter::from_fn(|| inotify.next(Duration::from_secs(30))).any(|event| event.need_rescan()));
    }
}
