//! Caps the open connections of a listener.
//!
//! A cap that refused new connections would let one client keep all others out. So a new one is always
//! taken, and the client that has the most loses its oldest.

use std::{hash::Hash, io, time::Duration};

use itertools::Itertools;
use prometheus::IntCounter;
use tokio::{
    task::{AbortHandle, yield_now},
    time::sleep,
};

const MOST_CONNECTIONS: usize = 32;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Connections<C> {
    /// The oldest first, each with its client.
    open: Vec<(C, AbortHandle)>,
    evicted: IntCounter,
}

impl<C: Eq + Hash> Connections<C> {
    pub fn new(evicted: IntCounter) -> Self {
        Self { open: Vec::new(), evicted }
    }

    /// Runs the task that owns a connection.
    pub async fn spawn(&mut self, client: C, task: impl Future<Output: Send> + Send + 'static) {
        self.open.retain(|(_, task)| !task.is_finished());
        self.open.push((client, tokio::spawn(task).abort_handle()));
        if self.open.len() > MOST_CONNECTIONS {
            let counts = self.open.iter().counts_by(|(client, _)| client);
            let most = counts.values().max();
            let oldest = self.open.iter().position(|(client, _)| counts.get(client) == most);
            self.open.remove(oldest.unwrap_or_default()).1.abort();
            self.evicted.inc();
        }
        // The evicted one closes, and the others are served, before the next is accepted.
        yield_now().await;
    }
}

/// A failure, such as a lack of descriptors, leaves the listener and the connections that wait on it.
pub async fn accept<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    let mut reported = false;
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut reported, true) {
                    tracing::error!("cannot accept a connection, and will keep trying: {error}");
                }
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
