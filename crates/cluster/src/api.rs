//! Follows an API server.

mod ledger;
mod requests;
mod watch;

use std::{
    error::Error as _,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use kube::{
    Client, Config,
    config::{InClusterError, KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use self::watch::Watch;
pub use self::{requests::Right, watch::Error as RequestError};
use crate::{
    Sink,
    objects::{Namespace, NetworkPolicy, Node, Pod},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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
pub struct Api(Client);

impl Api {
    /// Uses the kubeconfig if there is one, and otherwise the pod's service account.
    pub async fn connect(kubeconfig: Option<&Path>, server: Option<http::Uri>) -> Result<Self, Error> {
        let mut config = match kubeconfig {
            Some(path) => {
                let load = async {
                    Config::from_custom_kubeconfig(
                        Kubeconfig::read_from(path)?,
                        &KubeConfigOptions::default(),
                    )
                    .await
                };
                load.await.map_err(|error| Error::Kubeconfig(path.into(), error))?
            }
            None => Config::incluster().map_err(Error::InCluster)?,
        };
        config.cluster_url = server.unwrap_or(config.cluster_url);
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // The watches retry by themselves, and report why meanwhile.
        config.default_retry = false;
        Client::try_from(config).map(Self).map_err(Error::Client)
    }

    /// Watches Pods, Namespaces, NetworkPolicies and one Node for as long as it is polled.
    pub async fn follow(self, node: &str, sink: Arc<dyn Sink>) {
        let own_node = Some(format!("metadata.name={node}"));
        tokio::join!(
            Watch::<Namespace>::new(&self.0, None, &*sink).run(),
            Watch::<Node>::new(&self.0, own_node, &*sink).run(),
            Watch::<Pod>::new(&self.0, None, &*sink).run(),
            Watch::<NetworkPolicy>::new(&self.0, None, &*sink).run(),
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
