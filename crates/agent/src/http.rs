//! Listens on the health and metrics ports, which any pod can reach.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use prometheus::IntCounter;
use socket2::{Domain, Socket, Type};
use tokio::{
    io::{AsyncReadExt, copy, sink},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::connections::{Connections, accept};

const BIND_RETRY: Duration = Duration::from_millis(250);
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_REQUEST: usize = 16 << 10;
/// The kernel's buffers count against the container's memory too.
const SEND_BUFFER: usize = 64 << 10;
const BACKLOG: i32 = 1024;

pub async fn serve(flag: &str, (address, port): (Option<IpAddr>, u16), routes: Router, evicted: IntCounter) {
    let serve = || async {
        let listener = listen(address, port)?;
        // kubelet's probes come from the node itself, so no number of pods or addresses can evict one.
        let [mut of_node, mut of_others] = [(); 2].map(|()| Connections::new(evicted.clone()));
        loop {
            let (stream, peer) = accept(|| listener.accept()).await;
            let client = peer.ip().to_canonical();
            let is_node = client.is_loopback() || stream.local_addr().is_ok_and(|own| own.ip() == peer.ip());
            let connections = if is_node { &mut of_node } else { &mut of_others };
            connections.spawn(client, timeout(CONNECTION_TIMEOUT, answer(stream, routes.clone()))).await;
        }
    };
    if port != 0 {
        keep_trying(&format!("{flag} {port}"), serve).await;
    }
}

/// Answers one request, and waits for the client to close. Closing first would discard what it has not read.
async fn answer(mut stream: TcpStream, routes: Router) {
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(LONGEST_REQUEST)
        .keep_alive(false)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes))
        .await;
    if !served.is_err_and(|error| error.is_timeout()) {
        _ = copy(&mut stream.take(LONGEST_REQUEST as u64), &mut sink()).await;
    }
}

/// A taken address is waited for and never stops enforcement: the agent that this one replaces
/// may still have it.
pub async fn keep_trying<F: Future<Output = io::Result<()>>>(what: &str, serve: impl Fn() -> F) {
    let mut reported = false;
    loop {
        if let Err(error) = serve().await
            && !reported
        {
            tracing::error!("cannot listen on {what}, and will keep trying: {error}");
            reported = true;
        }
        tokio::time::sleep(BIND_RETRY).await;
    }
}

/// Without an address it listens on all of both families, or of IPv4 if the kernel has no IPv6.
fn listen(address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let open = |address: IpAddr| {
        let socket =
            Socket::new(Domain::for_address((address, port).into()), Type::STREAM.nonblocking(), None)?;
        io::Result::Ok((socket, address))
    };
    let (socket, address) = match address {
        Some(address) => open(address)?,
        None => open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()))?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    // Connections inherit these. One that lingered would keep its unread response in the kernel, past every cap.
    socket.set_linger(Some(Duration::ZERO))?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    socket.set_recv_buffer_size(LONGEST_REQUEST)?;
    socket.bind(&SocketAddr::new(address, port).into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
