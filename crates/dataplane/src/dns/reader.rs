//! The thread that takes logged questions and answers, and sends held answers on.
//!
//! It alone keeps answers held, so they flow again if it stops, whatever the other threads do.

use std::{
    io,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use compiler::dns::{Logged, NFLOG_GROUP, RESENT};
use dns::Packet;
use netlink::{Error, TransparentSender, WholePacketLog};

use super::{DnsLookups, clients::NOT_HELD, queue::FairQueue};
use crate::{Metrics, conntrack::queue::Sender};

/// Several of these fit into [`compiler::dns::HOLDING_TIME`].
const PERIOD: Duration = Duration::from_millis(100);
/// How many packets are queued before the next is served.
const MOST_AT_ONCE: usize = 256;
/// How long answers flow freely after a firewall has dropped one that was sent on.
const BACK_OFF: Duration = Duration::from_secs(30);

struct Item {
    kind: Logged,
    bytes: Vec<u8>,
    /// It came no earlier.
    time: Instant,
}

pub(super) struct Reader {
    log: WholePacketLog,
    lookups: DnsLookups,
    scanner: Sender,
    metrics: Arc<Metrics>,
    sender: TransparentSender,
    /// When the socket was last seen empty.
    drained: Instant,
    next_heartbeat: Instant,
}

impl Reader {
    pub fn open(lookups: DnsLookups, scanner: Sender, metrics: Arc<Metrics>) -> Result<Self, Error> {
        let (now, log) = (Instant::now(), WholePacketLog::bind(NFLOG_GROUP, PERIOD)?);
        let sender = TransparentSender::default();
        Ok(Self { log, lookups, scanner, metrics, sender, drained: now, next_heartbeat: now })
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
                self.next_heartbeat = Instant::now() + PERIOD;
                let mut clients = self.lookups.lock();
                if clients.is_holding {
                    clients.hold(true);
                }
            }
        }
    }

    fn receive(&mut self, queue: &mut FairQueue<Item>) -> Result<(), Error> {
        for _ in 0..MOST_AT_ONCE {
            let (waits, time, asked, mut refused) =
                (queue.is_empty(), self.drained, Instant::now(), Vec::new());
            let lost = self.log.receive(waits, |prefix, bytes| {
                let (Ok(kind), Some(packet)) = (prefix.parse(), Packet::parse(bytes)) else { return };
                let pod = if kind == Logged::Question { packet.source } else { packet.destination };
                refused.extend(
                    queue.push(pod.ip(), Item { kind, bytes: bytes.into(), time }, bytes.len()).err(),
                );
            })?;
            refused.iter().for_each(|item| self.send_on(item));
            self.metrics.dns.unread.inc_by(lost.unwrap_or(0) + refused.len() as u64);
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
            self.scanner.opened(opened);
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
        // Any other error concerns one pod, which may have caused it.
        if error.kind() == io::ErrorKind::PermissionDenied {
            let mut clients = self.lookups.lock();
            let cause = "a firewall on the node has dropped one that the agent sent on";
            clients.warn(NOT_HELD, cause);
            clients.hold(false);
            self.next_heartbeat = Instant::now() + BACK_OFF;
        }
    }
}
