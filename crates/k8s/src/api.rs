//! Follows an API server.

mod answer;
mod client;
mod complaints;
mod fleet;
mod gate;
mod ledger;
mod node_peers;
pub mod offline;
mod protobuf;
mod requests;
mod watch;

use std::{
    error::Error as _,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use kube::{
    Client,
    config::{InClusterError, KubeconfigError},
};

use policy::Kind;

use self::{client::Credentials, gate::Gate, node_peers::NodePeers, watch::Watch};
pub use self::{
    client::of_workstation,
    fleet::{Fleet, Member},
    requests::{Right, discover},
    watch::Error as RequestError,
};
use crate::{
    Sink, Source,
    objects::{ClusterNetworkPolicy, Namespace, NetworkPolicy, Node, Pod},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig {0:?}")]
    Kubeconfig(PathBuf, #[source] KubeconfigError),
    #[error("no in-cluster credentials (outside a pod, give --kubeconfig or -f)")]
    InCluster(#[source] InClusterError),
    #[error("cannot find a cluster (give --kubeconfig, or set KUBECONFIG)")]
    NoCluster(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot set up the API client")]
    Client(#[source] kube::Error),
}

/// A client of an API server.
#[derive(Clone)]
pub struct Api {
    credentials: Credentials,
    client: Arc<Mutex<Client>>,
    relists: tokio::sync::watch::Sender<()>,
}

impl Api {
    /// The kinds that [`Api::relist`] lists.
    pub const RELISTED: [Kind; 3] = [Kind::Namespace, Kind::NetworkPolicy, Kind::ClusterNetworkPolicy];

    /// Uses the kubeconfig if there is one, and otherwise the pod's service account.
    pub async fn connect(kubeconfig: Option<&Path>, server: Option<http::Uri>) -> Result<Self, Error> {
        let credentials = Credentials { kubeconfig: kubeconfig.map(Into::into), server };
        Ok(Self {
            client: Arc::new(credentials.client().await?.into()),
            credentials,
            relists: Default::default(),
        })
    }

    /// Has some watches start again from a new list, since only a list shows that nothing is still on its way.
    pub fn relist(&self) {
        self.relists.send_replace(());
    }

    fn client(&self) -> Client {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Reads the credentials again, which may have been rotated, and forgets the idle connections,
    /// which may be dead. Files that cannot be read now leave the old credentials in use.
    async fn reconnect(&self) {
        match self.credentials.client().await {
            Ok(client) => *self.client.lock().unwrap_or_else(PoisonError::into_inner) = client,
            Err(error) => tracing::debug!("keeping the old credentials: {error}"),
        }
    }

    /// Watches Pods, Namespaces, policies and the Nodes that matter, for as long as it is polled.
    pub async fn follow(self, node: &str, sink: Arc<dyn Sink>) {
        let gate = Gate::new(&*sink);
        let node_peers = NodePeers::new(&gate);
        let (direct, after_nodes) = (|update| gate.update(update), |update| node_peers.policies(update));
        let mut namespaces = Watch::<Namespace>::new(&self, &gate, &direct);
        let mut own_node = Watch::<Node>::new(&self, &gate, &direct)
            .only(Source::Watch(Kind::Node), format!("metadata.name={node}"));
        let mut pods = Watch::<Pod>::new(&self, &gate, &direct);
        let mut policies = Watch::<NetworkPolicy>::new(&self, &gate, &direct);
        let mut cluster_policies = Watch::<ClusterNetworkPolicy>::new(&self, &gate, &after_nodes);
        let tasks = [
            namespaces.run().boxed_local(),
            own_node.run().boxed_local(),
            pods.run().boxed_local(),
            policies.run().boxed_local(),
            cluster_policies.run().boxed_local(),
            node_peers.run(&self, node).boxed_local(),
            gate.run().boxed_local(),
        ];
        // Unlike a join, this polls only the one that has news.
        FuturesUnordered::from_iter(tasks).count().await;
    }
}

/// The client's own messages are vague, so this adds the innermost cause.
fn describe(error: &kube::Error) -> String {
    match (error, std::iter::successors(error.source(), |&cause| cause.source()).last()) {
        (kube::Error::Api(status), _) => format!("{} (HTTP {})", status.message, status.code),
        (_, Some(cause)) if !error.to_string().contains(&cause.to_string()) => format!("{error}: {cause}"),
        _ => error.to_string(),
    }
}
