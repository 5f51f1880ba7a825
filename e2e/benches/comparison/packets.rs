//! What packets cost, beside a twin node with conntrack only.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use fixtures::workload::HTTP;
use podfence_e2e::samples::median;
use socket2::SockRef;

use crate::stage::Stage;

/// The two nodes take turns, so that both meet the same noise.
const TURNS: usize = 200;
const PER_TURN: u32 = 50;

/// Microseconds on the agent's node, and on the twin.
pub type Costs = [f64; 2];

/// `turn` is given the index of a node.
pub fn in_turns(mut turn: impl FnMut(usize) -> f64) -> Costs {
    let mut samples = [Vec::new(), Vec::new()];
    for count in 0..2 * TURNS {
        samples[count % 2].push(turn(count % 2));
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
pub fn new_connection(stages: [&Stage; 2]) -> Costs {
    let servers = stages.map(listen);
    in_turns(|at| stages[at].client.netns.enter(|| Ok(time(|| drop(connect(&servers[at]))))).unwrap())
}

/// One byte there and one back, on such a connection.
pub fn round_trip(stages: [&Stage; 2]) -> Costs {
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
