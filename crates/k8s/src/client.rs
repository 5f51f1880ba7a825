//! The client of the API server.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use http::{Response, StatusCode, Uri, header::RETRY_AFTER};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    api::{ApiResource, DynamicObject},
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use parking_lot::Mutex;
use policy::{Kind, MemoryLimit};
use tower::{BoxError, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

use crate::{ConnectError, RequestError};

/// A quiet connection is probed this often. A server that has forgotten it answers with a reset.
const KEEPALIVE: Duration = Duration::from_secs(2);
/// How long a connection may go without an acknowledgement, also while it is being opened.
const ACK_TIMEOUT: Duration = Duration::from_secs(5);

/// Each watch keeps the buffer that its list has grown.
const READ_BUFFER: usize = 64 * 1024;

/// The most of a `Retry-After` that is honoured, since stale policy has a cost too.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A client of an API server.
#[derive(Clone)]
pub struct Api {
    kubeconfig: Option<PathBuf>,
    server: Option<Uri>,
    client: Arc<Mutex<Client>>,
    pub(crate) relists: tokio::sync::watch::Sender<()>,
    /// The watches keep their objects within a share of it.
    pub memory_limit: MemoryLimit,
    /// Whether the pods of other nodes are watched. Each change takes a new list.
    pub remote_pods: tokio::sync::watch::Sender<bool>,
    /// Whether an earlier table is in force, so that the first list of pods can wait for its turn.
    pub is_restart: bool,
}

impl Api {
    /// The kinds that [`Api::relist`] lists.
    pub const RELISTED: [Kind; 3] = [Kind::Namespace, Kind::NetworkPolicy, Kind::ClusterNetworkPolicy];

    /// Uses the kubeconfig if there is one, and otherwise the pod's service account.
    pub async fn connect(kubeconfig: Option<&Path>, server: Option<Uri>) -> Result<Self, ConnectError> {
        let client = Arc::new(agent_client(kubeconfig, server.clone()).await?.into());
        Ok(Self {
            kubeconfig: kubeconfig.map(Into::into),
            server,
            client,
            relists: Default::default(),
            memory_limit: MemoryLimit::default(),
            remote_pods: tokio::sync::watch::Sender::new(true),
            is_restart: false,
        })
    }

    /// Has some watches start again from a new list, since only a list shows that nothing is still on its way.
    pub fn relist(&self) {
        self.relists.send_replace(());
    }

    pub(crate) fn client(&self) -> Client {
        self.client.lock().clone()
    }

    /// The objects of one namespace, or with an empty name all of them.
    pub(crate) fn dynamic(&self, resource: &ApiResource, namespace: &str) -> kube::Api<DynamicObject> {
        match namespace {
            "" => kube::Api::all_with(self.client(), resource),
            _ => kube::Api::namespaced_with(self.client(), namespace, resource),
        }
    }

    /// Reads the credentials again, which may have been rotated, and forgets the idle connections,
    /// which may be dead. Files that cannot be read now leave the old credentials in use.
    pub(crate) async fn reconnect(&self) {
        match agent_client(self.kubeconfig.as_deref(), self.server.clone()).await {
            Ok(client) => *self.client.lock() = client,
            Err(error) => tracing::debug!("keeping the old credentials: {error}"),
        }
    }
}

/// `kube` puts no time limit on a request.
pub(crate) async fn with_timeout<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    Ok(tokio::time::timeout(REQUEST_TIMEOUT, request).await??)
}

async fn agent_client(kubeconfig: Option<&Path>, server: Option<Uri>) -> Result<Client, ConnectError> {
    let mut config = match kubeconfig {
        Some(path) => load(path, &KubeConfigOptions::default()).await?,
        None => Config::incluster().map_err(ConnectError::InCluster)?,
    };
    config.cluster_url = server.unwrap_or(config.cluster_url);
    build(config).map_err(ConnectError::Client)
}

/// What kubectl's `--context`, `--as` and `--as-group` say.
pub struct Overrides {
    pub context: Option<String>,
    pub user: Option<String>,
    pub groups: Vec<String>,
}

/// Finds the credentials as kubectl does.
pub async fn workstation_client(
    kubeconfig: Option<&Path>,
    Overrides { context, user, groups }: Overrides,
) -> Result<Client, ConnectError> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = match kubeconfig {
        Some(path) => load(path, &options).await?,
        None => match Config::from_kubeconfig(&options).await {
            Ok(config) => config,
            Err(error) => Config::incluster()
                .ok()
                .filter(|_| options.context.is_none() && is_absent(&error))
                .ok_or(ConnectError::NoCluster(error.into()))?,
        },
    };
    if user.is_some() {
        config.auth_info.impersonate = user;
    }
    if !groups.is_empty() {
        config.auth_info.impersonate_groups = Some(groups);
    }
    build(config).map_err(ConnectError::Client)
}

fn is_absent(error: &KubeconfigError) -> bool {
    matches!(error, KubeconfigError::FindPath | KubeconfigError::ReadConfig(..))
}

async fn load(path: &Path, options: &KubeConfigOptions) -> Result<Config, ConnectError> {
    let read = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, options).await };
    read.await.map_err(|error| ConnectError::Kubeconfig(path.into(), error))
}

/// `kube`'s own connector sets no TCP keepalive, so it would go on waiting for a server that has
/// been replaced or cut off.
fn build(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        // The library knows which proxies it was built for, and names one that it was not.
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(ACK_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 2));
    tcp.set_tcp_user_timeout(Some(ACK_TIMEOUT));
    let http = legacy::Client::builder(TokioExecutor::new())
        .http1_max_buf_size(READ_BUFFER)
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(KEEPALIVE)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .and_then(respect_retry_after)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Holds a 429 back for as long as it asks, because `kube` passes no header on with an error.
async fn respect_retry_after<B>(response: Response<B>) -> Result<Response<B>, BoxError> {
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    if let Some(seconds) = asked.filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS) {
        let pause = LONGEST_PAUSE.min(Duration::from_secs(seconds));
        tokio::time::sleep(pause.mul_f64(1.0 + fastrand::f64() / 8.0)).await;
    }
    Ok(response)
}
