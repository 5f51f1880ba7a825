//! Streams of datagrams that run while something else happens, and are counted at both ends.
//!
//! Nothing answers them, so conntrack never takes one for established and the table evaluates each.

use std::{
    io::ErrorKind::{PermissionDenied, WouldBlock},
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use netns::Host;
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};

use crate::eventually;

/// A sender, a receiver and a port, in both families. No two may share the last two.
pub type Path<'a> = (&'a Host, &'a Host, u16);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PacketCounts {
    pub allowed: u64,
    pub lost: u64,
    pub denied: u64,
    pub leaked: u64,
}

struct Lane {
    sender: UdpSocket,
    receiver: UdpSocket,
    to: SocketAddr,
    allowed: bool,
    received: AtomicU64,
}

struct Shared {
    lanes: Vec<Lane>,
    rounds: AtomicU64,
    stopping: AtomicBool,
    /// The sender holds this for each round.
    turn: Mutex<()>,
}

pub struct Traffic {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Traffic {
    /// Sends on every path in turn from one core, with a pause after each round. It returns once packets flow.
    pub fn start(allowed: &[Path<'_>], denied: &[Path<'_>], pause: Duration) -> Self {
        Self::start_from(0, allowed, denied, pause)
    }

    /// The same from one source port, so no host may send on two paths.
    pub fn start_from(source_port: u16, allowed: &[Path<'_>], denied: &[Path<'_>], pause: Duration) -> Self {
        let paths = allowed.iter().map(|path| (path, true)).chain(denied.iter().map(|path| (path, false)));
        let lanes = paths.flat_map(|(&(from, to, port), allowed)| {
            [0, 1].map(|family| Lane {
                sender: bind(from, from.addresses[family], source_port),
                receiver: bind(to, to.addresses[family], port),
                to: (to.addresses[family], port).into(),
                allowed,
                received: 0.into(),
            })
        });
        let shared = Arc::new(Shared {
            lanes: lanes.collect(),
            rounds: 0.into(),
            stopping: false.into(),
            turn: Mutex::default(),
        });
        let running = shared.clone();
        let thread = thread::spawn(move || {
            keep_to_one_core();
            while !running.stopping.load(Relaxed) {
                let turn = running.turn.lock();
                for lane in &running.lanes {
                    // A drop in the sender's own namespace shows as a loss. Any other error would pass for a denial.
                    if let Err(error) = lane.sender.send_to(&[0], lane.to) {
                        assert!(
                            matches!(error.kind(), PermissionDenied | WouldBlock),
                            "{}: {error}",
                            lane.to
                        );
                    }
                    lane.drain();
                }
                running.rounds.fetch_add(1, Relaxed);
                drop(turn);
                thread::sleep(pause);
            }
        });
        let traffic = Self { shared, thread: Some(thread) };
        traffic.let_run();
        traffic
    }

    /// While it runs, `lost` is off by what is in flight.
    pub fn counts(&self) -> PacketCounts {
        let rounds = self.shared.rounds.load(Relaxed);
        let mut counts = PacketCounts::default();
        for lane in &self.shared.lanes {
            let received = lane.received.load(Relaxed);
            if lane.allowed {
                counts.allowed += rounds;
                counts.lost += rounds.saturating_sub(received);
            } else {
                counts.denied += rounds;
                counts.leaked += received;
            }
        }
        counts
    }

    /// Waits until every path has been sent on a few times more.
    fn let_run(&self) {
        let goal = self.shared.rounds.load(Relaxed) + 20;
        eventually(|| {
            (self.shared.rounds.load(Relaxed) >= goal).then_some(()).ok_or("the sender has stalled")
        });
    }

    /// Exact counts, for which the sender is held up.
    pub fn settled(&self) -> PacketCounts {
        let _turn = self.shared.turn.lock();
        thread::sleep(Duration::from_millis(20));
        self.shared.lanes.iter().for_each(Lane::drain);
        self.counts()
    }

    pub fn stop(mut self) -> PacketCounts {
        self.let_run();
        self.halt();
        for _ in 0..50 {
            thread::sleep(Duration::from_millis(10));
            self.shared.lanes.iter().for_each(Lane::drain);
            if self.counts().lost == 0 {
                break;
            }
        }
        self.counts()
    }

    /// Stops, and asserts that nothing was leaked or lost.
    #[track_caller]
    pub fn expect_clean(self, context: &str) -> PacketCounts {
        let counts = self.stop();
        assert_eq!((counts.leaked, counts.lost), (0, 0), "{context}: {counts:?}");
        counts
    }

    fn halt(&mut self) {
        self.shared.stopping.store(true, Relaxed);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.halt();
    }
}

impl Lane {
    fn drain(&self) {
        while self.receiver.recv(&mut [0]).is_ok() {
            self.received.fetch_add(1, Relaxed);
        }
    }
}

pub(crate) fn bind(host: &Host, address: IpAddr, port: u16) -> UdpSocket {
    let socket = host.netns.enter(|| UdpSocket::bind((address, port))).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

fn keep_to_one_core() {
    let this = Pid::from_raw(0);
    let allowed = sched_getaffinity(this).unwrap();
    let mut one = CpuSet::new();
    one.set((0..CpuSet::count()).rfind(|core| allowed.is_set(*core).unwrap()).unwrap()).unwrap();
    sched_setaffinity(this, &one).unwrap();
}
