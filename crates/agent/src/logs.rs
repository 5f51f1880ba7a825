//! Takes log lines to standard error on a thread of its own, so that a reader who stops holds nothing up.
//!
//! `tracing-appender` is not used: it bounds lines and not bytes, and when it ends with a full queue it
//! prints to standard output, which may be the same full pipe.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    collections::VecDeque,
    io::{self, Write},
    panic, process,
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tracing::Level;

const MOST_BYTES: usize = 1 << 20;
/// Lines below a warning, such as flows, leave the rest to those that matter more.
const MOST_BYTES_OF_INFO: usize = MOST_BYTES / 4 * 3;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct LogQueue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    pushed: Condvar,
    emptied: Condvar,
}

#[derive(Default)]
struct State {
    lines: VecDeque<Box<[u8]>>,
    /// Of those, and of the one that is being written.
    bytes: usize,
    dropped: u64,
}

impl LogQueue {
    pub fn start(output: impl Write + Send + 'static) -> io::Result<Self> {
        let (queue, writer) = (Self::default(), thread::Builder::new().name("logs".into()));
        let shared = queue.clone();
        writer.spawn(move || shared.write_to(output))?;
        Ok(queue)
    }

    /// A line that does not fit is dropped.
    pub fn push(&self, level: Level, line: &[u8]) {
        let most = if level <= Level::WARN { MOST_BYTES } else { MOST_BYTES_OF_INFO };
        let mut state = self.0.state.lock();
        if state.bytes + line.len() > most {
            state.dropped += 1;
            return;
        }
        state.bytes += line.len();
        state.lines.push_back(line.into());
        drop(state);
        self.0.pushed.notify_one();
    }

    /// The lines that did not fit, or that could not be written.
    pub fn dropped(&self) -> u64 {
        self.0.state.lock().dropped
    }

    /// Waits until every line is written, or gives up after a short time.
    pub fn flush(&self) {
        self.0.emptied.wait_while_for(&mut self.0.state.lock(), |state| state.bytes > 0, FLUSH_TIMEOUT);
    }

    /// An agent that had lost a thread would look healthy. The usual hook is not called, since it would wait
    /// for standard error.
    pub fn abort_on_panic(&self) {
        let queue = self.clone();
        panic::set_hook(Box::new(move |panic| {
            let trace =
                Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
            let backtrace = trace.map(tracing::field::display);
            tracing::error!(thread = thread::current().name(), backtrace, "{panic}");
            queue.flush();
            process::abort()
        }));
    }

    fn write_to(&self, mut output: impl Write) {
        let (Shared { state, pushed, emptied }, mut reported) = (&*self.0, 0);
        loop {
            let line = {
                let mut state = state.lock();
                pushed.wait_while(&mut state, |state| state.lines.is_empty());
                state.lines.pop_front().unwrap_or_default()
            };
            let is_written = output.write_all(&line).is_ok();
            let (dropped, is_last) = {
                let mut state = state.lock();
                state.dropped += u64::from(!is_written);
                (state.dropped, state.lines.is_empty())
            };
            if is_written && is_last && dropped > reported {
                tracing::warn!(
                    lines = dropped - reported,
                    "log lines were dropped, since they were not read"
                );
                reported = dropped;
            }
            state.lock().bytes -= line.len();
            emptied.notify_all();
        }
    }
}
