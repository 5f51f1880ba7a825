//! The thread that takes logged questions and answers, and sends held answers on.
//!
//! It alone keeps answers held, so they flow again if it stops, whatever the other threads do.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use compiler::dns::{FORGERY_PERIOD, Logged, NFLOG_GROUP, RESENT};
use dns::Packet;
use netlink::{Error, TransparentSender, WholePacketLog};

use super::{DnsLookups, clients::NOT_HELD, queue::FairQueue};
use crate::Metrics;

/// Several of these fit into [`compiler::dns::HOLDING_TIME`].
const PERIOD: Duration = Duration::from_millis(100);
/// How many packets are queued before the next is served.
const MOST_AT_ONCE: usize = 256;
/// An empty datagram to this port of a pod shows whether a firewall drops all that is sent on.
const PROBE_PORT: u16 = 49_999;

/// It is told of the addresses that each answer opens.
pub(crate) type OnOpened = Arc<dyn Fn(Vec<IpAddr>) + Send + Sync>;

struct Item {
    kind: Logged,
    bytes: Vec<u8>,
    /// It came no earlier.
    time: Instant,
}

pub(super) struct Reader {
    log: WholePacketLog,
    lookups: DnsLookups,
    on_opened: OnOpened,
    metrics: Arc<Metrics>,
    sender: TransparentSender,
    /// When the socket was last seen empty.
    drained: Instant,
    next_heartbeat: Instant,
    /// No answer counts before this.
    distrusts_until: Instant,
    /// A server and a pod between which a firewall drops what is sent on. Nothing is held meanwhile.
    blocked: Option<(IpAddr, IpAddr)>,
}

impl Reader {
    pub fn open(lookups: DnsLookups, on_opened: OnOpened, metrics: Arc<Metrics>) -> Result<Self, Error> {
        let (now, log) = (Instant::now(), WholePacketLog::bind(NFLOG_GROUP, PERIOD)?);
        let sender = TransparentSender::default();
        Ok(Self {
            log,
            lookups,
            on_opened,
            metrics,
            sender,
            drained: now,
            next_heartbeat: now,
            distrusts_until: now,
            blocked: None,
        })
    }

    pub fn run(mut self) -> ! {
        let mut queue = FairQueue::new();
        loop {
            if let Err(error) = self.receive(&mut queue) {
                self.lookups.lock().warn("domain rules open nothing", error);
                thread::sleep(PERIOD);
                continue;
            }
            queue.serve(|item| {
                let started = Instant::now();
                self.learn(&item);
                self.send_on(&item);
                started.elapsed()
            });
            if Instant::now() >= self.next_heartbeat {
                self.beat();
            }
        }
    }

    fn beat(&mut self) {
        self.next_heartbeat = Instant::now() + PERIOD;
        self.blocked = self.blocked.filter(|ends| self.is_blocked(*ends));
        let mut clients = self.lookups.lock();
        if self.blocked.is_some() {
            clients.warn(NOT_HELD, "a firewall on the node drops those that the agent sends on");
        } else if clients.is_holding {
            clients.hold(true);
        }
    }

    fn is_blocked(&mut self, (server, pod): (IpAddr, IpAddr)) -> bool {
        let outcome = self.sender.send(server, SocketAddr::new(pod, PROBE_PORT), RESENT, &[]);
        outcome.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    fn receive(&mut self, queue: &mut FairQueue<Item>) -> Result<(), Error> {
        for _ in 0..MOST_AT_ONCE {
            let (waits, time, asked, mut unread) =
                (queue.is_empty(), self.drained, Instant::now(), Vec::new());
            let lost = self.log.receive(waits, |prefix, bytes| {
                let Ok(kind) = prefix.parse() else { return };
                if kind == Logged::ForgedAnswer {
                    return self.distrusts_until = Instant::now() + 10 * FORGERY_PERIOD;
                }
                let Some(Packet { source, destination, .. }) = Packet::parse(bytes) else { return };
                let item = Item { kind, bytes: bytes.into(), time };
                unread.extend(match kind {
                    Logged::Question => queue.push(source.ip(), item, bytes.len()).err(),
                    _ if asked < self.distrusts_until => Some(item),
                    _ => queue.push(destination.ip(), item, bytes.len()).err(),
                });
            })?;
            unread.iter().for_each(|item| self.send_on(item));
            self.metrics.dns.unread.inc_by(lost.unwrap_or(0) + unread.len() as u64);
            if lost.is_none() {
                self.drained = asked;
                break;
            }
        }
        Ok(())
    }

    fn learn(&self, item: &Item) {
        let Some(packet) = Packet::parse(&item.bytes) else { return };
        if item.kind == Logged::Question {
            return self.lookups.lock().sent(&packet);
        }
        let count = |outcome| self.metrics.dns.count(outcome);
        let opened = self.lookups.lock().received(&packet, item.time, count);
        if !opened.is_empty() {
            (self.on_opened)(opened);
        }
    }

    fn send_on(&mut self, item: &Item) {
        let Some(packet) = Packet::parse(&item.bytes).filter(|_| item.kind == Logged::HeldAnswer) else {
            return;
        };
        let Err(error) = self.sender.send(packet.source.ip(), packet.destination, RESENT, packet.payload)
        else {
            return;
        };
        self.metrics.dns.lost.inc();
        // A pod chooses its port, so it could bring about a drop that concerns no other.
        let ends = (packet.source.ip(), packet.destination.ip());
        if error.kind() == io::ErrorKind::PermissionDenied && self.blocked.is_none() && self.is_blocked(ends)
        {
            self.blocked = Some(ends);
            self.lookups.lock().hold(false);
        }
    }
}
