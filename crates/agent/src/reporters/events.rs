//! Puts an Event on each policy that fails closed.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use k8s::Api;
use policy::Id;
use tokio::time::sleep;

use crate::snapshot::{Snapshot, Snapshots, latest};

/// A policy that the kernel refuses is tried again and again, and must not be reported as often.
const PACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(60);
/// The API server forgets an Event after an hour. Until then it refuses a second.
const REMINDER: Duration = Duration::from_secs(1800);

pub async fn run(api: Api, snapshots: Snapshots) {
    let (mut reported, mut last_failure) = (BTreeMap::<Id, (String, Instant)>::new(), String::new());
    loop {
        sleep(PACE).await;
        let Snapshot { node, faults, .. } = &*latest(&snapshots);
        reported
            .retain(|policy, (fault, until)| faults.get(policy) == Some(fault) && Instant::now() < *until);
        let Some((policy, fault)) = faults.iter().find(|(policy, _)| !reported.contains_key(policy)) else {
            continue;
        };
        let failure = api.record_event(policy, fault, node).await.err().map(|error| error.to_string());
        if let Some(failure) = failure.clone().filter(|failure| *failure != last_failure) {
            tracing::warn!(%policy, "cannot create an Event, and will keep trying: {failure}");
            last_failure = failure;
        }
        reported.insert(
            policy.clone(),
            (fault.clone(), Instant::now() + if failure.is_some() { RETRY } else { REMINDER }),
        );
    }
}
