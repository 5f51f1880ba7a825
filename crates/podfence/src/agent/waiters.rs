//! Those who wait for the kernel to have the policies as they were at some time.

use std::{collections::BTreeMap, time::Instant};

use k8s::api::Api;
use policy::Kind;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct Waiters {
    /// For each kind, the time before which the model has every change.
    current: BTreeMap<Kind, Instant>,
    waiting: Vec<(Instant, oneshot::Sender<()>)>,
}

impl Waiters {
    pub fn add(&mut self, since: Instant, waiter: oneshot::Sender<()>) {
        self.waiting.retain(|(_, waiter)| !waiter.is_closed());
        self.waiting.push((since, waiter));
    }

    pub fn advance(&mut self, current: Vec<(Kind, Instant)>) {
        self.current.extend(current);
    }

    /// Takes out those for whom the model is new enough.
    pub fn served(&mut self) -> impl Iterator<Item = oneshot::Sender<()>> {
        let oldest = Api::RELISTED.iter().map(|kind| self.current.get(kind).copied()).min().flatten();
        self.waiting.extract_if(.., move |(since, _)| Some(*since) <= oldest).map(|(_, waiter)| waiter)
    }
}
