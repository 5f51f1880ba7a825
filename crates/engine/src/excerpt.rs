//! The part of the model that one connection's verdict rests on, for the evaluator to give reasons from.

use std::{net::IpAddr, sync::Arc};

use policy::Cluster;

use crate::Engine;

impl Engine {
    /// The pods and nodes at the two ends, and the policies that select those pods which are local.
    pub fn excerpt(&self, ends: [IpAddr; 2]) -> Cluster {
        let (mut cluster, pods) = (Cluster::default(), &self.peers.pods);
        for address in ends {
            cluster
                .nodes
                .extend(self.peers.nodes.at(address).map(|node| (node.id.name.clone(), node.clone())));
            let Some(pod) = pods.holder(address) else { continue };
            cluster.pods.insert(pod.id.clone(), Arc::new(pod.clone()));
            let Some(namespace) = pods.namespace_object(&pod.id.namespace) else { continue };
            cluster.namespaces.insert(pod.id.namespace.clone(), namespace.clone());
            if pods.is_local(pod) {
                let selecting = self.subjects.selecting(&namespace.labels, pod, &self.peers.matcher);
                cluster
                    .policies
                    .extend(selecting.into_iter().map(|policy| (policy.id.clone(), policy.clone())));
            }
        }
        cluster
    }
}
