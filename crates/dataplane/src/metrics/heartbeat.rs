//! When a thread last made progress.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Heartbeat(Arc<Mutex<Instant>>);

impl Default for Heartbeat {
    fn default() -> Self {
        Self(Arc::new(Instant::now().into()))
    }
}

impl Heartbeat {
    pub fn beat(&self) {
        let now = Instant::now();
        *self.0.lock() = now;
    }

    pub fn age(&self) -> Duration {
        let last = *self.0.lock();
        last.elapsed()
    }
}
