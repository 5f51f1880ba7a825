//! Why a client cannot be made, or a request has failed.

use std::{error::Error as _, path::PathBuf};

use kube::config::{InClusterError, KubeconfigError};
use tokio::time::error::Elapsed;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig {0:?}")]
    Kubeconfig(PathBuf, #[source] KubeconfigError),
    #[error("no in-cluster credentials (outside a pod, give --kubeconfig or -f)")]
    InCluster(#[source] InClusterError),
    #[error("cannot find a cluster (give --kubeconfig, or set KUBECONFIG)")]
    NoCluster(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot set up the API client")]
    Client(#[source] kube::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ProtobufError {
    #[error(transparent)]
    Malformed(#[from] prost::DecodeError),
    #[error("{0}")]
    Invalid(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{}", describe(.0))]
    Client(#[from] kube::Error),
    #[error("cannot build the request: {0}")]
    Request(#[from] kube::core::request::Error),
    #[error("the answer broke off: {0}")]
    Stream(#[from] std::io::Error),
    #[error("an answer is not understood: {0}")]
    Json(#[from] serde_json::Error),
    #[error("an answer is not understood: {0}")]
    Protobuf(#[from] ProtobufError),
    #[error("the API server has gone silent")]
    Silent(#[from] Elapsed),
    #[error("etcd has gone back to an older revision")]
    Restored,
    #[error("the API server's watch cache is ahead of etcd: restart the API server, as a restore needs")]
    StaleCache,
    #[error("the API server has the kind only as {0}, which this version of podfence cannot read")]
    Version(String),
    /// What went wrong in a command that ran in a pod.
    #[error("{0}")]
    Command(String),
}

impl RequestError {
    /// Whether the watch cannot go on from its last version: that is too old (410) or too new
    /// (504, or etcd was restored), the kind has gone (404), or an event has been lost.
    pub(crate) fn needs_list(&self) -> bool {
        match self {
            Self::Json(error) => !error.is_eof(),
            Self::Protobuf(_) | Self::Restored => true,
            _ => matches!(self.code(), Some(404 | 410 | 504)),
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Client(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the server itself has answered, and so is still running. A 5xx may be a proxy's.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400..500))
    }

    /// Whether the other watches are likely to have the same fault, without knowing it.
    pub(crate) fn affects_all_watches(&self) -> bool {
        matches!(self, Self::Stream(_) | Self::Silent(_) | Self::Restored)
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
