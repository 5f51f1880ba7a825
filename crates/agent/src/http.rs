//! Listens on the health and metrics ports.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use axum::Router;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

const BIND_RETRY: Duration = Duration::from_millis(250);

pub async fn serve(flag: &str, (address, port): (Option<IpAddr>, u16), routes: Router) {
    if port != 0 {
        keep_trying(&format!("{flag} {port}"), || async {
            axum::serve(listen(address, port)?, routes.clone()).await
        })
        .await;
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
    socket.bind(&SocketAddr::new(address, port).into())?;
    socket.listen(128)?;
    TcpListener::from_std(socket.into())
}
