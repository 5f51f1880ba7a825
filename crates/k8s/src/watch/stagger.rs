//! Keeps agents that start or reconnect together from listing the pods at the same moment.

use std::time::Duration;

use kube::api::ListParams;
use tokio::time::{Instant, sleep_until};

use crate::{
    Api,
    client::with_timeout,
    objects::{Node, Object},
};

const PER_NODE: Duration = Duration::from_millis(20);
/// Stale policy has a cost too, and the list must still end before the barrier gives up on it.
const LONGEST: Duration = Duration::from_secs(10);
const SIGN_OF_LIFE: Duration = Duration::from_secs(1);

/// Waits for a random part of a time that grows with the number of nodes, and calls `meanwhile` now and then.
/// If the nodes cannot be counted it does not wait, so that the list says what is wrong.
pub(super) async fn wait(api: &Api, meanwhile: impl Fn()) {
    let nodes = api.dynamic(&Node::resource(), "");
    let Ok(first) = with_timeout(nodes.list_metadata(&ListParams::default().limit(1))).await else { return };
    let nodes = first.items.len() as i64 + first.metadata.remaining_item_count.unwrap_or(0);
    let window = LONGEST.min(PER_NODE * nodes.try_into().unwrap_or(u32::MAX));
    let delay = window.mul_f64(fastrand::f64());
    if window >= SIGN_OF_LIFE {
        tracing::info!(
            nodes,
            "waiting {delay:.1?} of up to {window:.1?}, so that the agents list pods in turn"
        );
    }
    let end = Instant::now() + delay;
    while Instant::now() < end {
        meanwhile();
        sleep_until(end.min(Instant::now() + SIGN_OF_LIFE)).await;
    }
}
