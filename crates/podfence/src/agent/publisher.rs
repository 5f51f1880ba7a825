//! Tells the cluster, through the Node's taints and labels, that this node enforces.

use std::{sync::Arc, time::Duration};

use k8s::{TaintEdits, api::Api};
use policy::Name;
use tokio::{sync::watch, time::timeout};

use super::Readiness;

const READY_LABEL: &str = "podfence/ready";
const VERSION_LABEL: &str = "podfence/version";
/// The table outlives a restart, so an ordinary start does not flip the label.
const GRACE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub struct Publisher {
    pub api: Api,
    pub node: Name,
    pub taints: TaintEdits,
    pub labels: bool,
    pub readiness: Arc<Readiness>,
    /// The Node's UID. A Node that registers anew has its start-up taint again.
    pub uid: watch::Receiver<Option<Name>>,
}

impl Publisher {
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut ready = self.readiness.subscribe();
        _ = timeout(GRACE, ready.wait_for(|ready| *ready)).await;
        let mut last_failure = String::new();
        loop {
            let is_ready = *ready.borrow_and_update();
            self.uid.mark_unchanged();
            let labels = [
                (READY_LABEL, if is_ready { "true" } else { "false" }),
                (VERSION_LABEL, env!("CARGO_PKG_VERSION")),
            ];
            let taints = if is_ready { self.taints.clone() } else { TaintEdits::default() };
            match self.api.publish(&self.node, if self.labels { &labels } else { &[] }, &taints).await {
                Ok(Some(true)) => tracing::info!(ready = is_ready, "patched the Node"),
                Ok(Some(false)) => tracing::info!(ready = is_ready, "the Node needs no patch"),
                Ok(None) => {}
                Err(error) => {
                    if last_failure != error.to_string() {
                        last_failure = error.to_string();
                        tracing::error!("cannot patch the Node, and will keep trying: {error}");
                    }
                    tokio::time::sleep(RETRY).await;
                    continue;
                }
            }
            last_failure.clear();
            tokio::select! {
                changed = ready.changed() => changed?,
                changed = self.uid.changed() => changed?,
            }
        }
    }
}
