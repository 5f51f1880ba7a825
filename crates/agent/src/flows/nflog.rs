//! Takes logged packets from the kernel to the store.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use netlink::PacketLog;
use prometheus::IntCounter;

use super::{enrich, store::FlowStore};
use crate::snapshot::{Snapshots, latest};

const FLUSH_PERIOD: Duration = Duration::from_secs(2);

/// It blocks for ever.
pub fn read(mut log: PacketLog, snapshots: &Snapshots, store: &FlowStore, lost: &IntCounter) {
    let mut flushed = Instant::now();
    loop {
        let mut packets = BTreeMap::new();
        match log.receive(|packet| *packets.entry(packet).or_default() += 1) {
            Ok(count) => lost.inc_by(count),
            Err(error) => {
                tracing::error!("cannot receive denied packets: {error}");
                thread::sleep(FLUSH_PERIOD);
            }
        }
        let (time, snapshot) = (Timestamp::now(), latest(snapshots));
        for (packet, count) in packets {
            enrich::flow(&packet, &snapshot).into_iter().for_each(|flow| store.add(flow, count, time));
        }
        if flushed.elapsed() >= FLUSH_PERIOD {
            flushed = Instant::now();
            store.report_repeats();
        }
    }
}
