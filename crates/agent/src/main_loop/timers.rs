//! When the loop does what no input asks for.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

pub struct Timers {
    /// The loop turns at least this often.
    pub tick: Interval,
    pub read_back: Interval,
    retry: Retry,
    /// Whether the bridges and IPVS are to be checked, as after a change of links or a failed check.
    pub node_check_is_due: bool,
    /// The engine's local revision when the topology was last read, unless that is due for another reason.
    pub topology_read_at: Option<u64>,
    /// Whether pods that have no veth yet are to be looked for again.
    pub search_is_due: bool,
    /// Whether a list or a whole table has been handled since the heap was last trimmed.
    pub heap_is_fragmented: bool,
}

impl Timers {
    pub fn new(read_back_period: Duration) -> Self {
        Self {
            tick: Interval::new(Duration::from_secs(1)),
            read_back: Interval::new(read_back_period),
            retry: Retry::new(Duration::from_millis(20), Duration::from_millis(500)),
            node_check_is_due: true,
            topology_read_at: None,
            search_is_due: false,
            heap_is_fragmented: false,
        }
    }

    pub fn next_turn(&mut self, now: Instant, succeeded: bool) -> Duration {
        if succeeded {
            self.retry.reset_if_idle();
            return self.tick.next.saturating_duration_since(now);
        }
        self.retry.delays.next().unwrap_or_default()
    }
}

pub struct Interval {
    period: Duration,
    next: Instant,
}

impl Interval {
    fn new(period: Duration) -> Self {
        Self { period, next: Instant::now() + period }
    }

    /// Whether the time has come. If so, the next period starts.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let due = now >= self.next;
        if due {
            self.next = now + self.period;
        }
        due
    }
}

/// The time of another try, which doubles with each failure.
pub struct Retry {
    policy: ExponentialBuilder,
    delays: ExponentialBackoff,
    next: Option<Instant>,
}

impl Retry {
    fn new(first: Duration, longest: Duration) -> Self {
        let policy =
            ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
        Self { policy, delays: policy.build(), next: None }
    }

    /// For what the kernel has refused: soon at first, since memory may have been short for only a moment.
    pub fn slow() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(60))
    }

    pub fn schedule(&mut self, now: Instant) {
        self.next = self.next.or_else(|| Some(now + self.delays.next()?));
    }

    pub fn is_due(&mut self, now: Instant) -> bool {
        self.next.take_if(|next| now >= *next).is_some()
    }

    /// Starts afresh, unless a try is still to come.
    pub fn reset_if_idle(&mut self) {
        if self.next.is_none() {
            self.delays = self.policy.build();
        }
    }
}
