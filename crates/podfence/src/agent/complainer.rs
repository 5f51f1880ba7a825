//! Puts an Event on each policy that fails closed.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use k8s::api::Api;
use policy::{Id, Name};
use tokio::{sync::watch, time::timeout};

pub type Faults = BTreeMap<Id, String>;

/// A policy that the kernel refuses is tried again and again, and must not be reported as often.
const PACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(60);
/// The API server forgets an Event after an hour. Until then it refuses a second.
const REMINDER: Duration = Duration::from_secs(1800);

pub async fn run(api: Api, node: Name, mut faults: watch::Receiver<Faults>) -> anyhow::Result<()> {
    let (mut resting, mut last_failure) = (BTreeMap::<Id, (String, Instant)>::new(), String::new());
    loop {
        let next = {
            let faults = faults.borrow_and_update();
            resting.retain(|policy, (fault, until)| {
                faults.get(policy) == Some(fault) && Instant::now() < *until
            });
            faults
                .iter()
                .find(|(policy, _)| !resting.contains_key(policy))
                .map(|(policy, fault)| (policy.clone(), fault.clone()))
        };
        let Some((policy, fault)) = next else {
            timeout(RETRY, faults.changed()).await.unwrap_or(Ok(()))?;
            continue;
        };
        let failure = api.complain(&policy, &fault, &node).await.err().map(|error| error.to_string());
        if let Some(failure) = failure.clone().filter(|failure| *failure != last_failure) {
            tracing::warn!(%policy, "cannot create an Event, and will keep trying: {failure}");
            last_failure = failure;
        }
        resting.insert(policy, (fault, Instant::now() + if failure.is_some() { RETRY } else { REMINDER }));
        tokio::time::sleep(PACE).await;
    }
}
