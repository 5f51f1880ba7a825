//! Watches the pods of the whole cluster, or only the node's own while nothing needs the others.
//!
//! One watch serves both, and lists again when it changes over. With two, a pod that was made anew on another node
//! could be deleted by one after the other had added it.

use std::cell::Cell;

use policy::Kind;
use tokio::sync::watch;

use super::{barrier::Barrier, reflector::Reflector, stagger};
use crate::{
    Api, Source, Update,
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
    let mut pods = Reflector::<Pod>::new(api, barrier, &emit).protobuf(decode_pod);
    let mut is_urgent = !api.is_restart;
    loop {
        with_remote.set(*wanted.borrow_and_update());
        pods.start_over((!with_remote.get()).then(|| format!("spec.nodeName={node}")), is_urgent);
        tokio::select! {
            () = pods.run() => {}
            () = changeover(api, &mut wanted) => {}
        }
        barrier.starts_over(Source::Watch(Kind::Pod));
        is_urgent = true;
    }
}

/// Completes when a list is due. Only that of fewer pods waits for its turn, and the watch goes on meanwhile.
async fn changeover(api: &Api, wanted: &mut watch::Receiver<bool>) {
    _ = wanted.changed().await;
    tokio::select! {
        biased;
        _ = wanted.wait_for(|with_remote| *with_remote) => {}
        () = stagger::wait(api, || {}) => {}
    }
}
