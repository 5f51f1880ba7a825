//! Tells the cluster, through the Node's taints and labels, that this node enforces.

use std::time::Duration;

use k8s::{Api, TaintEdits};
use tokio::time::{sleep, timeout};

use crate::snapshot::{Snapshots, latest};

const READY_LABEL: &str = "podfence/ready";
const VERSION_LABEL: &str = "podfence/version";
/// The table outlives a restart, so an ordinary start does not flip the label.
const GRACE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub async fn run(api: Api, taints: TaintEdits, with_labels: bool, mut snapshots: Snapshots) {
    _ = timeout(GRACE, snapshots.wait_for(|snapshot| snapshot.is_ready())).await;
    let (node, mut last_failure) = (latest(&snapshots).node.clone(), String::new());
    loop {
        let (ready, uid) = {
            let now = snapshots.borrow();
            (now.is_ready(), now.node_uid.clone())
        };
        let labels =
            [(READY_LABEL, if ready { "true" } else { "false" }), (VERSION_LABEL, env!("CARGO_PKG_VERSION"))];
        let taints = if ready { taints.clone() } else { TaintEdits::default() };
        match api.patch_node(&node, if with_labels { &labels } else { &[] }, &taints).await {
            Ok(Some(true)) => tracing::info!(ready, "patched the Node"),
            Ok(Some(false)) => tracing::info!(ready, "the Node needs no patch"),
            Ok(None) => {}
            Err(error) => {
                if last_failure != error.to_string() {
                    last_failure = error.to_string();
                    tracing::error!("cannot patch the Node, and will keep trying: {error}");
                }
                sleep(RETRY).await;
                continue;
            }
        }
        last_failure.clear();
        // A Node that registers anew has its start-up taint again.
        if snapshots.wait_for(|now| now.is_ready() != ready || now.node_uid != uid).await.is_err() {
            return;
        }
    }
}
