//! Follows an API server.

mod client;
mod gate;
mod ledger;
mod requests;
mod watch;

use std::{
    error::Error as _,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use kube::{
    Client,
    config::{InClusterError, KubeconfigError},
};

use self::{client::Source, gate::Gate, watch::Watch};
pub use self::{requests::Right, watch::Error as RequestError};
use crate::{
    Sink,
    objects::{Namespace, NetworkPolicy, Node, Pod},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig {0:?}")]
    Kubeconfig(PathBuf, #[source] KubeconfigError),
    #[error("no in-cluster credentials (outside a pod, give --kubeconfig or -f)")]
    InCluster(#[source] InClusterError),
    #[error("cannot set up the API client")]
    Client(#[source] kube::Error),
}

/// Credentials for an API server.
#[derive(Clone)]
pub struct Api {
    source: Source,
    client: Arc<Mutex<Client>>,
}

impl Api {
    /// Uses the kubeconfig if there is one, and otherwise the pod's service account.
    pub async fn connect(kubeconfig: Option<&Path>, server: Option<http::Uri>) -> Result<Self, Error> {
        let source = Source { kubeconfig: kubeconfig.map(Into::into), server };
        Ok(Self { client: Arc::new(source.client().await?.into()), source })
    }

    fn client(&self) -> Client {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Reads the credentials again, which may have been rotated, and forgets the idle connections,
    /// which may be dead. Files that cannot be read now leave the old credentials in use.
    async fn reconnect(&self) {
        match self.source.client().await {
            Ok(client) => *self.client.lock().unwrap_or_else(PoisonError::into_inner) = client,
            Err(error) => tracing::debug!("keeping the old credentials: {error}"),
        }
    }

    /// Watches Pods, Namespaces, NetworkPolicies and one Node for as long as it is polled.
    pub async fn follow(self, node: &str, sink: Arc<dyn Sink>) {
        let (gate, own_node) = (Gate::new(&*sink), Some(format!("metadata.name={node}")));
        tokio::join!(
            Watch::<Namespace>::new(&self, None, &gate).run(),
            Watch::<Node>::new(&self, own_node, &gate).run(),
            Watch::<Pod>::new(&self, None, &gate).run(),
            Watch::<NetworkPolicy>::new(&self, None, &gate).run(),
            gate.run(),
        );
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
