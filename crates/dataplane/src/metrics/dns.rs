//! What is counted of the lookups of pods with a domain rule.

use dns::Outcome;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Registry, Result};
use strum::IntoEnumIterator;

use super::registry::{counter, counters, gauge};

pub struct DnsMetrics {
    answers: IntCounterVec,
    pub unread: IntCounter,
    pub lost: IntCounter,
    pub names: IntGauge,
    pub addresses: IntGauge,
}

impl DnsMetrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let help = "Answers of trusted servers to pods with a domain rule.";
        let answers = counters(registry, "dns_answers_total", &["outcome"], help)?;
        Outcome::iter().for_each(|outcome| _ = answers.with_label_values(&[<&str>::from(outcome)]));
        Ok(Self {
            answers,
            unread: counter(
                registry,
                "dns_unread_packets_total",
                "DNS packets that came too fast to be read, or just after a forged one.",
            )?,
            lost: counter(registry, "dns_lost_answers_total", "Held answers that could not be sent on.")?,
            names: gauge(registry, "dns_names", "Names that are kept for pods with a domain rule.")?,
            addresses: gauge(registry, "dns_addresses", "Addresses that are kept for those names.")?,
        })
    }

    pub fn count(&self, outcome: Outcome) {
        self.answers.with_label_values(&[<&str>::from(outcome)]).inc();
    }
}
