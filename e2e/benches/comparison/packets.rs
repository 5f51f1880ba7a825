//! What packets cost, beside twin nodes with no agent.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use fixtures::workload::HTTP;
use podfence_e2e::samples::median;
use serde::Serialize;
use socket2::SockRef;

use crate::stage::Stage;

/// The nodes take turns, so that all meet the same noise.
const TURNS: usize = 200;
const PER_TURN: u32 = 50;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Traffic {
    RoundTrip,
    NewConnection,
}

impl Traffic {
    pub const ALL: [Self; 2] = [Self::RoundTrip, Self::NewConnection];

    pub fn title(self) -> &'static str {
        match self {
            Self::RoundTrip => "Established round trip",
            Self::NewConnection => "New connection",
        }
    }

    /// Microseconds on each node.
    pub fn costs<const N: usize>(self, stages: [&Stage; N]) -> [f64; N] {
        match self {
            Self::RoundTrip => round_trip(stages),
            Self::NewConnection => new_connection(stages),
        }
    }
}

/// `turn` is given the index of a node.
pub fn in_turns<const N: usize>(mut turn: impl FnMut(usize) -> f64) -> [f64; N] {
    let mut samples = [const { Vec::new() }; N];
    for count in 0..N * TURNS {
        samples[count % N].push(turn(count % N));
    }
    samples.map(median)
}

/// The median of one turn's steps, in microseconds.
pub fn time(mut step: impl FnMut()) -> f64 {
    let once = |_| {
        let started = Instant::now();
        step();
        started.elapsed().as_secs_f64() * 1e6
    };
    median((0..PER_TURN).map(once).collect())
}

fn listen(stage: &Stage) -> (TcpListener, SocketAddr) {
    let address = SocketAddr::new(stage.server.addresses[0], HTTP);
    (stage.server.netns.enter(|| TcpListener::bind(address)).unwrap(), address)
}

/// A reset ends it, so no port stays in use.
fn connect((listener, address): &(TcpListener, SocketAddr)) -> [TcpStream; 2] {
    let client = TcpStream::connect(address).unwrap();
    SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
    [client, listener.accept().unwrap().0]
}

/// A TCP connection between two local pods, from its SYN to its reset.
fn new_connection<const N: usize>(stages: [&Stage; N]) -> [f64; N] {
    let servers = stages.map(listen);
    in_turns(|at| stages[at].client.netns.enter(|| Ok(time(|| drop(connect(&servers[at]))))).unwrap())
}

/// One byte there and one back, on such a connection.
fn round_trip<const N: usize>(stages: [&Stage; N]) -> [f64; N] {
    let mut sockets = stages.map(|stage| {
        let server = listen(stage);
        stage.client.netns.enter(|| Ok(connect(&server))).unwrap()
    });
    in_turns(|at| {
        time(|| {
            for from in [0, 1] {
                sockets[at][from].write_all(&[0]).unwrap();
                sockets[at][1 - from].read_exact(&mut [0]).unwrap();
            }
        })
    })
}
