//! Takes logged packets from the kernel to the journal.
//!
//! Only the enforcer has the names. It is asked for one batch at a time, answers after its commits, and
//! gives back what it has no time for. So no flood delays a commit.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        mpsc::{self, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kernel::{Lock, Logged, PacketLog};

use super::{Input, Metrics, chores::Every, journal::Journal};
use crate::flow::Flow;

const NAMING_TIME: Duration = Duration::from_micros(250);
const LOOK: Duration = Duration::from_secs(2);

/// Distinct packets, each with how often it came.
pub struct Batch {
    unnamed: Vec<(Logged, u64)>,
    named: Vec<(Flow, u64)>,
    back: Sender<Self>,
}

impl Batch {
    pub fn answer(mut self, name: impl Fn(&Logged) -> Option<Flow>) {
        let started = Instant::now();
        while let Some((packet, count)) = self.unnamed.pop() {
            self.named.extend(name(&packet).map(|flow| (flow, count)));
            if started.elapsed() > NAMING_TIME {
                break;
            }
        }
        _ = self.back.clone().send(self);
    }
}

pub fn start(
    lock: Arc<Lock>,
    inputs: Sender<Input>,
    journal: Arc<Journal>,
    metrics: Arc<Metrics>,
) -> anyhow::Result<()> {
    let (mut log, mut look) = (PacketLog::new(lock, LOOK)?, Every::new(LOOK));
    let listen = move || -> Option<()> {
        loop {
            let mut packets = BTreeMap::new();
            match log.receive(|packet| *packets.entry(packet).or_default() += 1) {
                Ok(lost) => metrics.packets_suppressed.inc_by(lost),
                Err(error) => {
                    tracing::error!("cannot receive denied packets: {error}");
                    thread::sleep(LOOK);
                }
            }
            let (time, mut unnamed) = (Timestamp::now(), Vec::from_iter(packets));
            while !unnamed.is_empty() {
                let (back, answer) = mpsc::channel();
                inputs.send(Input::Packets(Batch { unnamed, named: Vec::new(), back })).ok()?;
                let batch = answer.recv().ok()?;
                batch.named.into_iter().for_each(|(flow, count)| journal.add(flow, count, time));
                unnamed = batch.unnamed;
            }
            if look.is_due() {
                journal.retell();
            }
        }
    };
    thread::Builder::new().name("flows".into()).spawn(listen)?;
    Ok(())
}
