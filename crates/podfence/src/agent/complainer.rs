//! Puts an Event on each policy that fails closed.

use std::{collections::BTreeMap, time::Duration};

use cluster::api::Api;
use policy::{Id, Name};
use tokio::sync::watch;

pub type Faults = BTreeMap<Id, String>;

/// A policy that the kernel refuses is tried again and again, and must not be reported as often.
const PACE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(60);

pub async fn run(api: Api, node: Name, mut faults: watch::Receiver<Faults>) -> anyhow::Result<()> {
    let (mut reported, mut last_failure) = (Faults::new(), String::new());
    loop {
        let next = {
            let faults = faults.borrow_and_update();
            reported.retain(|policy, fault| faults.get(policy) == Some(fault));
            faults
                .iter()
                .find(|(policy, _)| !reported.contains_key(policy))
                .map(|(policy, fault)| (policy.clone(), fault.clone()))
        };
        let Some((policy, fault)) = next else {
            faults.changed().await?;
            continue;
        };
        match api.complain(&policy, &fault, &node).await {
            Ok(()) => _ = reported.insert(policy, fault),
            Err(error) => {
                if last_failure != error.to_string() {
                    last_failure = error.to_string();
                    tracing::warn!(%policy, "cannot create an Event, and will keep trying: {error}");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
        tokio::time::sleep(PACE).await;
    }
}
