//! The arithmetic of the benchmarks.

use std::time::Duration;

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Leaves the samples sorted.
pub fn percentile(samples: &mut [f64], rank: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * rank / 100]
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    percentile(&mut samples, 50)
}
