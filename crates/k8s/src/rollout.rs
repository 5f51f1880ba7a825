//! Waits for a DaemonSet's rollout.

use std::{error::Error, iter, time::Duration};

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::runtime::wait::{self, await_condition};
use policy::Id;

use crate::Api;

const RETRY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(250)).without_max_times();

impl Api {
    /// Completes with the number of its nodes once the current pod is ready on them all, and has no
    /// time limit. Until then `progress` is told what is lacking, or why that cannot be read.
    pub async fn await_rollout(&self, id: &Id, progress: impl Fn(String)) -> Result<i32, wait::Error> {
        let is_done = |set: Option<&DaemonSet>| {
            progress(match set.map(counts) {
                Some(Some((ready, wanted))) if ready >= wanted => return true,
                Some(Some((ready, wanted))) => format!("{id} is ready on {ready} of {wanted} nodes"),
                Some(None) => format!("{id} has not been scheduled yet"),
                None => format!("cannot read {id}: there is no such DaemonSet"),
            });
            false
        };
        let report = |error: &wait::Error, _| {
            let cause = iter::successors(error.source(), |&cause| cause.source()).last();
            progress(format!("cannot read {id}: {}", cause.unwrap_or(error)));
        };
        let sets = kube::Api::namespaced(self.client(), &id.namespace);
        let set = (|| await_condition(sets.clone(), &id.name, &is_done)).retry(RETRY).notify(report).await;
        Ok(set?.as_ref().and_then(counts).map_or(0, |(_, wanted)| wanted))
    }
}

/// On how many nodes the current pod is ready, and on how many it should be. `None` until the
/// controller has seen the current spec.
fn counts(set: &DaemonSet) -> Option<(i32, i32)> {
    let status =
        set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation)?;
    let ready = status.updated_number_scheduled.unwrap_or(0).min(status.number_ready);
    Some((ready, status.desired_number_scheduled))
}
