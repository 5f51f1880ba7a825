//! A thread with a Tokio runtime of its own.

use std::{
    io,
    thread::{self, JoinHandle},
};

use tokio::{runtime, sync::oneshot};

/// Dropping it ends the work, and waits until that has been dropped.
pub struct RuntimeThread(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl RuntimeThread {
    pub fn start(name: &str, work: impl Future<Output = ()> + Send + 'static) -> io::Result<Self> {
        let (runtime, (stop, stopped)) =
            (runtime::Builder::new_current_thread().enable_all().build()?, oneshot::channel());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            runtime.spawn(work);
            _ = runtime.block_on(stopped);
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for RuntimeThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
