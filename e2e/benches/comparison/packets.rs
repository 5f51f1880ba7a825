//! What packets cost, beside twin nodes with no agent.

use std::{
    array,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use fixtures::workload::HTTP;
use netns::Host;
use podfence_e2e::samples::median;
use serde::Serialize;
use socket2::SockRef;

use crate::stage::Stage;

/// The nodes take turns, so that all meet the same noise.
const TURNS: usize = 200;
/// For each pair of pods. Every new connection stays in conntrack for a while.
const TURNS_OF_A_PAIR: usize = 20;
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

    /// Microseconds on each node, for each pair of pods. They differ where an agent tries its pods' rules in turn.
    pub fn costs<const N: usize>(self, stages: [&Stage; N]) -> Vec<[f64; N]> {
        let measure = match self {
            Self::RoundTrip => round_trip,
            Self::NewConnection => new_connection,
        };
        (0..stages[0].pairs.len()).map(|pair| measure(stages.map(|stage| &stage.pairs[pair]))).collect()
    }
}

/// `turn` is given the index of a node.
pub fn in_turns<const N: usize>(turn: impl FnMut(usize) -> f64) -> [f64; N] {
    take_turns(TURNS, turn)
}

fn take_turns<const N: usize>(turns: usize, mut turn: impl FnMut(usize) -> f64) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..turns).map(|_| array::from_fn(&mut turn)).collect();
    // The cores' speed jumps, so each node is compared with the last in the same round.
    let of_last = median(rounds.iter().map(|round| round[N - 1]).collect());
    array::from_fn(|at| of_last * median(rounds.iter().map(|round| round[at] / round[N - 1]).collect()))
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

fn listen([server, _]: &[Host; 2]) -> (TcpListener, SocketAddr) {
    let address = SocketAddr::new(server.addresses[0], HTTP);
    (server.netns.enter(|| TcpListener::bind(address)).unwrap(), address)
}

/// A reset ends it, so no port stays in use.
fn connect((listener, address): &(TcpListener, SocketAddr)) -> [TcpStream; 2] {
    let client = TcpStream::connect(address).unwrap();
    SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
    [client, listener.accept().unwrap().0]
}

/// A TCP connection between two local pods, from its SYN to its reset.
fn new_connection<const N: usize>(pairs: [&[Host; 2]; N]) -> [f64; N] {
    let servers = pairs.map(listen);
    take_turns(TURNS_OF_A_PAIR, |at| {
        pairs[at][1].netns.enter(|| Ok(time(|| drop(connect(&servers[at]))))).unwrap()
    })
}

/// One byte there and one back, on such a connection.
fn round_trip<const N: usize>(pairs: [&[Host; 2]; N]) -> [f64; N] {
    let mut sockets = pairs.map(|pair| {
        let server = listen(pair);
        pair[1].netns.enter(|| Ok(connect(&server))).unwrap()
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
