//! Puts an Event on a local pod whose packets policy denies, so that `kubectl describe pod` explains a timeout.

mod denials;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s::Api;
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{MissedTickBehavior, interval, sleep},
};

use self::denials::Denials;
use crate::{
    flows::Record,
    snapshot::{Snapshots, latest},
};

const PERIOD: Duration = Duration::from_millis(500);
/// After the API server has refused the agent.
const RETRY: Duration = Duration::from_secs(60);
const FORBIDDEN: u16 = 403;

pub async fn run(api: Api, snapshots: Snapshots, mut records: Receiver<Arc<Record>>) {
    let (mut denials, mut ticks, mut has_warned) = (Denials::new(Instant::now()), interval(PERIOD), false);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            record = records.recv() => match record {
                Ok(record) => {
                    let view = &latest(&snapshots).flow_names.enforced;
                    denials.add(&record, |address| Some(view.holder(address)?.precedence.uid.to_string()), Instant::now());
                }
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            },
            _ = ticks.tick(), if !denials.is_empty() => {
                let node = latest(&snapshots).node.clone();
                while let Some((key, event, name)) = denials.next(Instant::now()) {
                    let outcome = api.put_pod_event(&event, name.as_deref(), &node).await;
                    denials.written(&key, outcome.as_ref().ok().cloned());
                    // Only RBAC names the user. One namespace can refuse with the same code, as when it is being deleted.
                    let is_refused = |error: &k8s::RequestError| error.code() == Some(FORBIDDEN) && error.to_string().contains("forbidden: User");
                    if let Some(error) = outcome.err().filter(is_refused) {
                        if !std::mem::replace(&mut has_warned, true) {
                            tracing::warn!("pods get no Events, so grant create and patch on them or give --pod-events=false: {error}");
                        }
                        sleep(RETRY).await;
                    }
                }
            }
        }
    }
}
