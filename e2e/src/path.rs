//! Finds the moment at which a path opens or closes.

use std::{
    net::UdpSocket,
    sync::atomic::{AtomicU16, Ordering},
    thread,
    time::{Duration, Instant},
};

use netns::Host;

/// An agent that takes longer for anything has no figure.
pub const PATIENCE: Duration = Duration::from_secs(120);
const PROBE_PAUSE: Duration = Duration::from_micros(200);

/// A UDP path. No datagram is answered, so each is evaluated as a first packet.
pub struct Path {
    from: Host,
    receiver: UdpSocket,
}

pub struct Prober<'a> {
    sender: UdpSocket,
    receiver: &'a UdpSocket,
}

impl Path {
    pub fn new(from: &Host, to: &Host, port: u16) -> Self {
        let receiver = to.netns.enter(|| UdpSocket::bind((to.addresses[0], port))).unwrap();
        receiver.set_nonblocking(true).unwrap();
        Self { from: from.clone(), receiver }
    }

    /// The path from another host to the same port.
    pub fn beside(from: &Host, other: &Self) -> Self {
        Self { from: from.clone(), receiver: other.receiver.try_clone().unwrap() }
    }

    /// Each has a source port of its own, and so a flow that no agent has evaluated.
    pub fn prober(&self) -> Prober<'_> {
        static PORT: AtomicU16 = AtomicU16::new(10_000);
        let source = (self.from.addresses[0], PORT.fetch_add(1, Ordering::Relaxed));
        let sender = self.from.netns.enter(|| UdpSocket::bind(source)).unwrap();
        Prober { sender, receiver: &self.receiver }
    }
}

impl Prober<'_> {
    /// A datagram crosses the node inside the system call that sends it.
    pub fn passes(&self) -> bool {
        self.sender.send_to(&[0], self.receiver.local_addr().unwrap()).unwrap();
        std::iter::from_fn(|| self.receiver.recv(&mut [0]).ok()).count() > 0
    }

    /// When it first gets the verdict, which must then hold for two more datagrams.
    pub fn await_verdict(&self, passes: bool) -> Option<Instant> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let (obeyed, now) = (self.passes() == passes, Instant::now());
            if obeyed && self.passes() == passes && self.passes() == passes {
                return Some(now);
            }
            thread::sleep(PROBE_PAUSE.max(started.elapsed() / 200));
        }
        None
    }
}
