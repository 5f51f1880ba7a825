//! Shares the reader's time equally between the addresses that have packets waiting.

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
    time::Duration,
};

/// What may wait for one address, in bytes. One more packet of any size is taken.
const CAPACITY: usize = 128 << 10;
/// What any packet counts for beside its own bytes.
const OVERHEAD: usize = 96;

pub(super) struct FairQueue<T> {
    queues: HashMap<IpAddr, Queue<T>>,
    /// What the address that was last served had had. A new one starts there.
    level: Duration,
}

struct Queue<T> {
    items: VecDeque<(T, usize)>,
    bytes: usize,
    served: Duration,
}

impl<T> FairQueue<T> {
    pub fn new() -> Self {
        Self { queues: HashMap::new(), level: Duration::ZERO }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// Gives it back if the address has no room.
    pub fn push(&mut self, address: IpAddr, item: T, bytes: usize) -> Result<(), T> {
        let new = || Queue { items: VecDeque::new(), bytes: 0, served: self.level };
        let queue = self.queues.entry(address).or_insert_with(new);
        if queue.bytes > CAPACITY {
            return Err(item);
        }
        queue.bytes += OVERHEAD + bytes;
        queue.items.push_back((item, OVERHEAD + bytes));
        Ok(())
    }

    /// Serves the first item of the address that has had the least time. `serve` returns the time that it took.
    pub fn serve(&mut self, serve: impl FnOnce(T) -> Duration) {
        let Some((&address, queue)) = self.queues.iter_mut().min_by_key(|(_, queue)| queue.served) else {
            return;
        };
        self.level = queue.served;
        if let Some((item, bytes)) = queue.items.pop_front() {
            queue.bytes -= bytes;
            queue.served += serve(item);
        }
        if queue.items.is_empty() {
            self.queues.remove(&address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_fills_only_its_own_queue_and_delays_another_by_one_packet_at_most() {
        let ([flooder, other], mut queue) =
            ([1, 2].map(|last| IpAddr::from([10, 0, 0, last])), FairQueue::new());
        let taken = (0..10_000).filter(|_| queue.push(flooder, "flood", 100).is_ok()).count();
        assert!((100..1000).contains(&taken), "{taken}");
        let mut served = Vec::new();
        for turn in 0..20 {
            if turn == 10 {
                (0..5).for_each(|_| queue.push(other, "other", 100).unwrap());
            }
            queue.serve(|item| {
                Duration::from_micros(if *served.push_mut(item) == "flood" { 1000 } else { 10 })
            });
        }
        assert_eq!(served[10..16].iter().filter(|item| **item == "other").count(), 5, "{served:?}");
    }
}
