//! Keeps the state folder in step with the table. It has a thread of its own, since a disk can stall.

use std::{
    io,
    time::{Duration, Instant},
};

use prometheus::IntGauge;
use tokio::runtime::Handle;

use crate::{
    snapshot::{Snapshot, Snapshots, latest},
    state::{State, StateDir},
};

/// How often the file is compared with what it should be, and a failed write is tried again.
const RECHECK: Duration = Duration::from_secs(5);

/// Runs until the main loop has ended, whose last snapshot it still records.
pub fn run(folder: &StateDir, has_boot_unit: bool, covered: &IntGauge, mut snapshots: Snapshots) {
    let (mut last, mut last_failure) = (None::<(State, Instant)>, String::new());
    while Handle::current().block_on(snapshots.changed()).is_ok() {
        let Some(state) = state_of(&latest(&snapshots)) else { continue };
        if last.as_ref().is_some_and(|(tried, time)| *tried == state && time.elapsed() < RECHECK) {
            continue;
        }
        let failure = store(folder, state.clone()).err().map(|error| error.to_string()).unwrap_or_default();
        if !failure.is_empty() && failure != last_failure {
            tracing::warn!("cannot write {:?}, so a reboot may leave pods open: {failure}", folder.file());
        }
        covered.set((has_boot_unit && failure.is_empty()).into());
        (last, last_failure) = (Some((state, Instant::now())), failure);
    }
}

/// `None` until the table is written. An agent that is not ready may not know every policy, so it can
/// turn the default deny on, and not off.
fn state_of(snapshot: &Snapshot) -> Option<State> {
    let default_deny = !snapshot.closed_ranges.is_empty() && !snapshot.audit_mode;
    let has_written = snapshot.table.chains > 0;
    (has_written && (default_deny || snapshot.is_ready())).then(|| State {
        default_deny,
        pod_ranges: snapshot.closed_ranges.clone(),
        shared_ranges: snapshot.shares_ranges,
        pod_bridges: snapshot.pod_bridges.clone(),
        ..State::default()
    })
}

fn store(folder: &StateDir, mut state: State) -> io::Result<()> {
    let stored = folder.read().ok().flatten();
    // After a boot there is no bridge until the first pod starts.
    if let Some(stored) = stored.as_ref().filter(|_| state.pod_bridges.is_empty()) {
        state.pod_bridges.clone_from(&stored.pod_bridges);
    }
    if stored.as_ref() == Some(&state) { Ok(()) } else { folder.write(&state) }
}
