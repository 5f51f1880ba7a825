//! The times of what the agent does without being told.

use std::time::{Duration, Instant};

pub struct Every {
    period: Duration,
    next: Instant,
}

impl Every {
    pub fn new(period: Duration) -> Self {
        Self { period, next: Instant::now() + period }
    }

    /// Whether the time has come. If so, the next period starts.
    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let due = now >= self.next;
        if due {
            self.next = now + self.period;
        }
        due
    }

    pub fn hasten(&mut self) {
        self.next = Instant::now();
    }

    pub fn remaining(&self) -> Duration {
        self.next.saturating_duration_since(Instant::now())
    }
}

/// When the policies that the kernel refused get another try: soon at first, since memory may
/// have been short for only a moment.
#[derive(Default)]
pub struct Reprieve {
    delay: Duration,
    next: Option<Instant>,
}

impl Reprieve {
    const FIRST: Duration = Duration::from_secs(1);
    const LONGEST: Duration = Duration::from_secs(60);

    pub fn schedule(&mut self) {
        if self.next.is_none() {
            self.delay = (self.delay * 2).clamp(Self::FIRST, Self::LONGEST);
            self.next = Some(Instant::now() + self.delay);
        }
    }

    pub fn is_due(&mut self) -> bool {
        self.next.take_if(|next| Instant::now() >= *next).is_some()
    }

    /// Starts afresh, unless a policy is still refused.
    pub fn relax(&mut self) {
        if self.next.is_none() {
            self.delay = Duration::ZERO;
        }
    }
}
