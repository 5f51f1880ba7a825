//! Watches the pods of the whole cluster, or only the node's own while nothing needs the others.
//!
//! One watch serves both, and lists again when it changes over. With two, a pod that was made anew on another node
//! could be deleted by one after the other had added it.

use std::cell::Cell;

use super::{barrier::Barrier, reflector::Reflector};
use crate::{
    Api, Update,
    objects::{Pod, decode_pod},
};

/// It never ends.
pub(super) async fn run(api: &Api, barrier: &Barrier<'_>, node: &str) {
    let (mut wanted, with_remote) = (api.remote_pods.subscribe(), Cell::new(true));
    // Only a list of all pods says how current they are.
    let emit = |mut update: Update| {
        update.current.retain(|_| with_remote.get());
        barrier.update(update);
    };
    let mut pods = Reflector::<Pod>::new(api, barrier, &emit).protobuf(decode_pod).staggered();
    let mut is_urgent = !api.is_restart;
    loop {
        with_remote.set(*wanted.borrow_and_update());
        pods.start_over((!with_remote.get()).then(|| format!("spec.nodeName={node}")), is_urgent);
        tokio::select! {
            () = pods.run() => {}
            _ = wanted.changed() => {}
        }
        is_urgent = *wanted.borrow();
    }
}
