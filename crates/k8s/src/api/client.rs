//! Builds the HTTP client. `kube`'s own sets no TCP keepalive, so it would go on waiting for a
//! server that has been replaced or cut off.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use http::{Response, StatusCode, header::RETRY_AFTER};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tower::{BoxError, ServiceBuilder};

use super::Error;

/// A quiet connection is probed this often. A server that has forgotten it answers with a reset.
const KEEPALIVE: Duration = Duration::from_secs(2);
/// How long a connection may go without an acknowledgement, also while it is being opened.
const UNANSWERED: Duration = Duration::from_secs(5);

/// Each watch keeps the buffer that its list has grown.
const READ_BUFFER: usize = 64 * 1024;

/// The most of a `Retry-After` that is honoured, since stale policy has a cost too.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// Where the credentials are.
#[derive(Clone)]
pub(super) struct Credentials {
    pub kubeconfig: Option<PathBuf>,
    pub server: Option<http::Uri>,
}

impl Credentials {
    pub async fn client(&self) -> Result<Client, Error> {
        let mut config = match &self.kubeconfig {
            Some(path) => load(path, &KubeConfigOptions::default()).await?,
            None => Config::incluster().map_err(Error::InCluster)?,
        };
        config.cluster_url = self.server.clone().unwrap_or(config.cluster_url);
        build(config).map_err(Error::Client)
    }
}

/// Finds the credentials as kubectl does.
pub async fn of_workstation(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Client, Error> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = match kubeconfig {
        Some(path) => load(path, &options).await?,
        None => match Config::from_kubeconfig(&options).await {
            Ok(config) => config,
            Err(error) => Config::incluster()
                .ok()
                .filter(|_| options.context.is_none() && is_absent(&error))
                .ok_or(Error::NoCluster(error.into()))?,
        },
    };
    build(config).map_err(Error::Client)
}

fn is_absent(error: &KubeconfigError) -> bool {
    matches!(error, KubeconfigError::FindPath | KubeconfigError::ReadConfig(..))
}

async fn load(path: &Path, options: &KubeConfigOptions) -> Result<Config, Error> {
    let read = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, options).await };
    read.await.map_err(|error| Error::Kubeconfig(path.into(), error))
}

fn build(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        // The library knows which proxies it was built for, and names one that it was not.
        return Client::try_from(config);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(UNANSWERED));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 2));
    tcp.set_tcp_user_timeout(Some(UNANSWERED));
    let http = legacy::Client::builder(TokioExecutor::new())
        .http1_max_buf_size(READ_BUFFER)
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(KEEPALIVE)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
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
