//! Takes logged packets from the kernel to the store.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use netlink::PacketLog;
use prometheus::IntCounter;

use super::{enrich, record::End, store::FlowStore};
use crate::{
    queue::{Input, Queue},
    snapshot::{Snapshots, latest},
};

const FLUSH_PERIOD: Duration = Duration::from_secs(2);
/// How long records wait for the names of remote pods. The kernel's queue holds the next packets meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LOOK: Duration = Duration::from_millis(10);

/// It blocks for ever.
pub fn read(mut log: PacketLog, snapshots: &Snapshots, store: &FlowStore, lost: &IntCounter, inputs: &Queue) {
    let (mut flushed, mut names) = (Instant::now(), RemoteNames::default());
    loop {
        let mut packets = BTreeMap::new();
        match log.receive(|packet| *packets.entry(packet).or_default() += 1) {
            Ok(count) => lost.inc_by(count),
            Err(error) => {
                tracing::error!("cannot receive denied packets: {error}");
                thread::sleep(FLUSH_PERIOD);
            }
        }
        let named = || {
            let snapshot = latest(snapshots);
            let flows =
                packets.iter().filter_map(|(packet, count)| Some((enrich::flow(packet, &snapshot)?, *count)));
            (Vec::from_iter(flows), snapshot.lacks_remote_pods)
        };
        let (time, (mut flows, lacks_remote_pods)) = (Timestamp::now(), named());
        let is_unnamed = |end: &End| end.pod.is_none() && end.node.is_none();
        let is_short =
            flows.iter().any(|(flow, _)| is_unnamed(&flow.source) || is_unnamed(&flow.destination));
        names.is_overdue &= lacks_remote_pods;
        if !lacks_remote_pods && !flows.is_empty() {
            names.keep(inputs);
        } else if is_short && names.fetch(inputs, snapshots) {
            flows = named().0;
        }
        flows.into_iter().for_each(|(flow, count)| store.add(flow, count, time));
        if flushed.elapsed() >= FLUSH_PERIOD {
            flushed = Instant::now();
            store.report_repeats();
        }
    }
}

/// Has the pods of other nodes watched while there are flows to name.
#[derive(Default)]
struct RemoteNames {
    told: Option<Instant>,
    /// While the API server is away, only the first records wait.
    is_overdue: bool,
}

impl RemoteNames {
    /// A flood wakes the main loop only now and then.
    fn keep(&mut self, inputs: &Queue) {
        if self.told.is_none_or(|time| time.elapsed() >= FLUSH_PERIOD) {
            self.told = Some(Instant::now());
            inputs.push(Input::FlowLogged);
        }
    }

    /// Returns whether they have come.
    fn fetch(&mut self, inputs: &Queue, snapshots: &Snapshots) -> bool {
        if self.is_overdue {
            self.keep(inputs);
            return false;
        }
        let asked = Instant::now();
        inputs.push(Input::FlowLogged);
        while snapshots.borrow().lacks_remote_pods && !self.is_overdue {
            thread::sleep(LOOK);
            self.is_overdue = asked.elapsed() > LONGEST_WAIT;
        }
        !self.is_overdue
    }
}
