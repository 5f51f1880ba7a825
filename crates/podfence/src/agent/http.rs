//! The health and metrics ports.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::{Metrics, Readiness};

const BIND_RETRY: Duration = Duration::from_millis(250);

pub async fn health(port: u16, readiness: Arc<Readiness>) {
    let ready = async move || match readiness.awaited() {
        awaited if awaited.is_empty() => (StatusCode::OK, "ok\n".into()),
        awaited => (StatusCode::SERVICE_UNAVAILABLE, awaited),
    };
    // The process ends when any of its tasks does, so an answer is proof of life.
    let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    serve("--health-port", port, routes).await;
}

pub async fn metrics(port: u16, metrics: Arc<Metrics>, readiness: Arc<Readiness>) {
    let scrape = async move || match metrics.render(readiness.awaited().is_empty()) {
        Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    serve("--metrics-port", port, Router::new().route("/metrics", get(scrape))).await;
}

/// A taken port is waited for and never stops enforcement: the agent that this one replaces may
/// still have it.
async fn serve(flag: &str, port: u16, routes: Router) {
    if port == 0 {
        return;
    }
    let mut reported = false;
    loop {
        let outcome = async { axum::serve(listen(port)?, routes.clone()).await }.await;
        if let Err(error) = outcome
            && !reported
        {
            tracing::error!("cannot listen on {flag} {port}, and will keep trying: {error}");
            reported = true;
        }
        tokio::time::sleep(BIND_RETRY).await;
    }
}

/// Listens on every address of both families, or of IPv4 if the kernel has no IPv6.
fn listen(port: u16) -> io::Result<TcpListener> {
    let kind = Type::STREAM.nonblocking();
    let (socket, any) = match Socket::new(Domain::IPV6, kind, None) {
        Ok(socket) => socket.set_only_v6(false).map(|()| (socket, Ipv6Addr::UNSPECIFIED.into()))?,
        Err(_) => (Socket::new(Domain::IPV4, kind, None)?, Ipv4Addr::UNSPECIFIED.into()),
    };
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::new(any, port).into())?;
    socket.listen(128)?;
    TcpListener::from_std(socket.into())
}
