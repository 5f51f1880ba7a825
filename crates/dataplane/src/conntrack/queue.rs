//! Carries messages from the main loop to the scanner, within a bound.
//!
//! A sender that finds the queue full folds it into [`Pending`] itself, so nothing is lost. The scanner holds
//! that only while it evaluates a few flows, and never while it waits for the kernel.

use std::{
    mem,
    net::IpAddr,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use compiler::Effect;
use nft::{Op, Side};
use parking_lot::{Mutex, MutexGuard};

use super::{
    pending::{Message, Pending},
    scope::{Affected, Scope},
};
use crate::reconciler::Progress;

/// In steps, rules and elements. The queue holds this and one more message.
const CAPACITY: usize = 1 << 16;
/// What any message counts for.
const LEAST_SIZE: usize = 256;

#[derive(Default)]
struct Shared {
    /// With their size. It is locked after `pending`, or alone.
    messages: Mutex<(Vec<Message>, usize)>,
    pending: Mutex<Pending>,
    /// The flows to the addresses that answers have opened. It is locked like `messages`.
    opened: Mutex<Affected>,
}

impl Shared {
    fn catch_up(&self) -> MutexGuard<'_, Pending> {
        let mut pending = self.pending.lock();
        let (messages, _) = mem::take(&mut *self.messages.lock());
        messages.into_iter().for_each(|message| pending.take(message));
        pending.affected.add(&mem::take(&mut *self.opened.lock()));
        pending
    }
}

pub fn channel() -> (Sender, Receiver) {
    let (shared, (wake, woken)) = (Arc::<Shared>::default(), mpsc::sync_channel(1));
    (Sender { shared: shared.clone(), wake }, Receiver { shared, woken })
}

#[derive(Clone)]
pub struct Sender {
    shared: Arc<Shared>,
    wake: mpsc::SyncSender<()>,
}

impl Sender {
    pub fn send(&self, message: Message) {
        let is_full = self.shared.messages.lock().1 >= CAPACITY;
        if is_full {
            drop(self.shared.catch_up());
        }
        let (messages, total) = &mut *self.shared.messages.lock();
        *total += size(&message).max(LEAST_SIZE);
        // A plan gives the scanner no work until it is committed.
        let is_plan = matches!(message, Message::Table(Progress::Planned(_)));
        messages.push(message);
        if !is_plan {
            _ = self.wake.try_send(());
        }
    }

    /// Tells of addresses that cut connections may have. It never waits for the scanner.
    pub fn opened(&self, addresses: Vec<IpAddr>) {
        let ends = addresses.into_iter().map(|address| (Side::Destination, address)).collect();
        self.shared.opened.lock().add_effect(Effect::Allows, &Scope::Ends(ends));
        _ = self.wake.try_send(());
    }
}

pub struct Receiver {
    shared: Arc<Shared>,
    woken: mpsc::Receiver<()>,
}

impl Receiver {
    /// With every message so far.
    pub(super) fn pending(&self) -> MutexGuard<'_, Pending> {
        self.shared.catch_up()
    }

    /// Waits for a message, for at most this long. Returns false if no more can come.
    pub(super) fn wait(&self, limit: Duration) -> bool {
        self.woken.recv_timeout(limit) != Err(RecvTimeoutError::Disconnected)
    }
}

fn size(message: &Message) -> usize {
    match message {
        Message::Table(Progress::Planned(plan)) => {
            plan.iter().flat_map(|commit| &commit.ops).map(Op::size).sum()
        }
        Message::Table(Progress::Rebuilding(..)) => CAPACITY / 2,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use compiler::Commit;
    use nft::{Element, Family, Set, SetKind, Table};

    use super::*;

    #[test]
    fn a_scanner_that_takes_nothing_leaves_a_bounded_queue_and_misses_no_change() {
        let (sender, receiver) = channel();
        let table_of = |numbers: std::ops::Range<u32>| {
            let elements = numbers.map(|number| Element::Address(Ipv4Addr::from_bits(number).into()));
            let sets = [("peers".into(), Set::new(SetKind::Addresses(Family::V4), elements))];
            Table { sets: sets.into(), ..Table::default() }
        };
        let queued = || receiver.shared.messages.lock().0.len();
        for _ in 0..10 {
            sender.send(Message::Table(Progress::Rebuilding(table_of(0..10_000), Arc::default())));
            assert!(queued() <= 2);
        }
        sender.send(Message::Table(Progress::Committed(Effect::None)));
        for number in 0..9000 {
            let gone = vec![Element::Address(Ipv4Addr::from_bits(number).into())];
            let commit =
                Commit { effect: Effect::Denies, ops: vec![Op::DeleteElements("peers".into(), gone)] };
            sender.send(Message::Table(Progress::Planned([commit].into())));
            sender.send(Message::Table(Progress::Committed(Effect::Denies)));
            assert!(queued() <= CAPACITY / LEAST_SIZE);
        }
        let pending = receiver.pending();
        assert_eq!(*pending.tracer.table(), table_of(9000..10_000));
        assert_eq!(pending.affected.denied, Scope::All);
        assert!(pending.affected.allowed.is_empty());
    }
}
