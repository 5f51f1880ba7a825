//! Lists and watches the kinds that verdicts rest on.
//!
//! ```text
//! response, protobuf, revision ─► reflector ─► store ─► other_nodes ─► barrier ─► Sink
//! ```

mod barrier;
mod json;
mod other_nodes;
mod pods;
mod protobuf;
mod quota;
mod reflector;
mod replay;
mod response;
mod revision;
mod stagger;
mod store;

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use policy::Kind;

use self::{barrier::Barrier, other_nodes::OtherNodes, reflector::Reflector};
pub use self::{quota::Quota, replay::Replay};
use crate::{
    Api, Sink, Source,
    objects::{ClusterNetworkPolicy, Namespace, NetworkPolicy, Node},
};

impl Api {
    /// Watches Pods, Namespaces, policies and the Nodes that matter, for as long as it is polled.
    pub async fn watch(self, node: &str, sink: Arc<dyn Sink>) {
        let barrier = Barrier::new(&*sink);
        let other_nodes = OtherNodes::new(&barrier);
        let (direct, after_nodes) = (|update| barrier.update(update), |update| other_nodes.policies(update));
        let mut namespaces = Reflector::<Namespace>::new(&self, &barrier, &direct);
        let mut own_node = Reflector::<Node>::new(&self, &barrier, &direct)
            .select(Source::Watch(Kind::Node), format!("metadata.name={node}"));
        let mut policies = Reflector::<NetworkPolicy>::new(&self, &barrier, &direct);
        let mut cluster_policies = Reflector::<ClusterNetworkPolicy>::new(&self, &barrier, &after_nodes);
        let tasks = [
            namespaces.run().boxed_local(),
            own_node.run().boxed_local(),
            pods::run(&self, &barrier, node).boxed_local(),
            policies.run().boxed_local(),
            cluster_policies.run().boxed_local(),
            other_nodes.run(&self, node).boxed_local(),
            barrier.run().boxed_local(),
        ];
        // Unlike a join, this polls only the one that was woken.
        FuturesUnordered::from_iter(tasks).count().await;
    }
}
