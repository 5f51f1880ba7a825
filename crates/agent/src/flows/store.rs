//! The recent flows, with their repeats folded. Each is reported to the log and to the followers.

use std::{
    cmp::Reverse,
    collections::HashMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::record::{Flow, Record};

const MOST_FLOWS: usize = 4096;
/// A flow that repeats is reported again no sooner than this.
const REPORT_PERIOD: Duration = Duration::from_secs(10);
const FOLLOWER_BACKLOG: usize = 1024;

pub struct FlowStore {
    node: String,
    flows: Mutex<HashMap<Box<Flow>, Entry>>,
    followers: broadcast::Sender<Arc<Record>>,
}

struct Entry {
    first: Timestamp,
    last: Timestamp,
    count: u64,
    /// When it was last reported, and with which count.
    reported: Option<(Instant, u64)>,
}

impl Entry {
    fn is_unreported(&self) -> bool {
        self.reported.is_none_or(|(_, count)| count < self.count)
    }

    fn is_due(&self) -> bool {
        self.is_unreported() && self.reported.is_none_or(|(time, _)| time.elapsed() >= REPORT_PERIOD)
    }
}

impl FlowStore {
    pub fn new(node: String) -> Self {
        Self { node, flows: Mutex::default(), followers: broadcast::Sender::new(FOLLOWER_BACKLOG) }
    }

    pub fn add(&self, flow: Flow, packets: u64, time: Timestamp) {
        let (mut flows, mut records) = (self.flows.lock(), Vec::new());
        if flows.len() >= MOST_FLOWS && !flows.contains_key(&flow) {
            let mut evicted = keep_fairly(&mut flows, MOST_FLOWS * 7 / 8);
            let unreported = evicted.iter_mut().filter(|(_, entry)| entry.is_unreported());
            records.extend(unreported.map(|(flow, entry)| self.announce(flow, entry)));
        }
        let entry = flows.entry(flow.clone().into()).or_insert(Entry {
            first: time,
            last: time,
            count: 0,
            reported: None,
        });
        (entry.last, entry.count) = (time, entry.count.saturating_add(packets));
        records.extend(entry.is_due().then(|| self.announce(&flow, entry)));
        drop(flows);
        records.iter().for_each(|record| log(record));
    }

    /// Takes the flows of an earlier agent. They are not reported again.
    pub fn restore(&self, records: Vec<Record>) {
        let mut flows = self.flows.lock();
        for Record { time, last_time, count, flow, .. } in records {
            let entry = flows.entry(flow.into()).or_insert(Entry {
                first: time,
                last: last_time,
                count: 0,
                reported: None,
            });
            (entry.first, entry.count) = (time, entry.count.saturating_add(count));
            // So its next packet is reported at once.
            let long_ago = Instant::now().checked_sub(REPORT_PERIOD).unwrap_or_else(Instant::now);
            entry.reported.get_or_insert((long_ago, entry.count));
        }
        keep_fairly(&mut flows, MOST_FLOWS);
        flows.shrink_to_fit();
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Arc<Record>> {
        self.followers.subscribe()
    }

    /// Reports the repeats that have waited long enough.
    pub fn report_repeats(&self) {
        let mut flows = self.flows.lock();
        let due = flows.iter_mut().filter(|(_, entry)| entry.is_due());
        let records = Vec::from_iter(due.map(|(flow, entry)| self.announce(flow, entry)));
        drop(flows);
        records.iter().for_each(|record| log(record));
    }

    /// The flows with a packet in this time, oldest first, and all that is reported after them.
    pub fn since(&self, age: Duration) -> (Vec<Record>, broadcast::Receiver<Arc<Record>>) {
        let (flows, start) = (self.flows.lock(), Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN));
        let recent = flows.iter().filter(|(_, entry)| entry.last >= start);
        let mut records = Vec::from_iter(recent.map(|(flow, entry)| self.record(flow, entry)));
        records.sort_by_key(|record| record.last_time);
        (records, self.followers.subscribe())
    }

    fn record(&self, flow: &Flow, entry: &Entry) -> Record {
        Record {
            time: entry.first,
            last_time: entry.last,
            count: entry.count,
            node: self.node.clone(),
            flow: flow.clone(),
        }
    }

    fn announce(&self, flow: &Flow, entry: &mut Entry) -> Arc<Record> {
        entry.reported = Some((Instant::now(), entry.count));
        let record = Arc::new(self.record(flow, entry));
        _ = self.followers.send(record.clone());
        record
    }
}

/// Every sender keeps its newest before any keeps its second, so a scan pushes out only its own. Returns the rest.
fn keep_fairly(flows: &mut HashMap<Box<Flow>, Entry>, most: usize) -> Vec<(Box<Flow>, Entry)> {
    let (mut all, mut newer) = (Vec::from_iter(flows.drain()), HashMap::<IpAddr, usize>::new());
    all.sort_unstable_by_key(|(_, entry)| Reverse(entry.last));
    let ranks = all
        .into_iter()
        .map(|each| (*newer.entry(each.0.source.address).and_modify(|rank| *rank += 1).or_default(), each));
    let mut ranked = Vec::from_iter(ranks);
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut all = ranked.into_iter().map(|(_, each)| each);
    flows.extend(all.by_ref().take(most));
    all.collect()
}

/// It may block, so no lock is held meanwhile.
fn log(Record { flow, count, .. }: &Record) {
    tracing::info!(
        verdict = %flow.verdict,
        direction = %flow.direction,
        source = flow.source.to_string(),
        destination = flow.destination.to_string(),
        service = %flow.service(),
        cause = %flow.cause,
        reason = flow.reason(),
        count,
        "flow"
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flow(port: u16) -> Flow {
        let end = serde_json::json!({"address": "10.0.0.1"});
        let flow = serde_json::json!({
            "verdict": "denied", "direction": "ingress", "source": end, "destination": end,
            "protocol": "TCP", "port": port, "cause": "isolated", "policies": [],
        });
        serde_json::from_value(flow).unwrap()
    }

    #[test]
    fn a_scan_in_the_history_pushes_out_no_other_senders_flow() {
        let record = |flow, second| {
            let time = Timestamp::from_second(second).unwrap();
            Record { time, last_time: time, count: 1, node: "node".into(), flow }
        };
        let (store, mut quiet) = (FlowStore::new("node".into()), flow(1));
        quiet.source.address = [10, 0, 0, 2].into();
        store.restore(
            (1..10_000)
                .map(|port| record(flow(port), port.into()))
                .chain([record(quiet.clone(), 0)])
                .collect(),
        );
        let records = store.since(Duration::MAX).0;
        assert!(records.len() == MOST_FLOWS && records[0].flow == quiet);
    }

    #[test]
    fn repeats_are_folded_and_the_oldest_flows_of_the_noisiest_sender_make_room() {
        let (store, at) = (FlowStore::new("node".into()), |second| Timestamp::from_second(second).unwrap());
        let (_, mut reported) = store.since(Duration::MAX);
        (0..3).for_each(|second| store.add(flow(0), 2, at(second)));
        let [record] = &store.since(Duration::MAX).0[..] else { panic!() };
        assert_eq!((record.time, record.last_time, record.count, reported.len()), (at(0), at(2), 6, 1));
        assert_eq!(reported.try_recv().unwrap().count, 2);

        let mut quiet = flow(1);
        quiet.source.address = [10, 0, 0, 2].into();
        store.add(quiet.clone(), 1, at(5));
        (1..20_000).for_each(|port| store.add(flow(port), 1, at(10 + i64::from(port))));
        let records = store.since(Duration::MAX).0;
        assert!(records[0].flow == quiet);
        let ports = Vec::from_iter(records[1..].iter().map(|record| record.flow.port.unwrap()));
        assert!(
            (3000..=MOST_FLOWS).contains(&ports.len())
                && ports.iter().rev().copied().eq((0..20_000).rev().take(ports.len()))
        );
    }
}
