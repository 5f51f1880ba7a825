//! Records the open connections that audited policies would cut. No table evaluates their packets.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use compiler::{Cause, Settings};
use jiff::Timestamp;
use netlink::{Conntrack, Error, Filter};
use policy::{Decision, Direction};

use super::{
    enrich::{Ends, protocol_of},
    packet::looks_backwards,
    record::{Flow, Verdict},
    store::FlowStore,
};
use crate::snapshot::{Snapshot, Snapshots, latest};

const PERIOD: Duration = Duration::from_secs(1);
/// After a scan it rests so many times as long as that took.
const REST: u32 = 20;
/// A connection may be quiet for days, so its flow is kept recent.
const REMINDER: Duration = Duration::from_secs(300);
/// As many as the store holds.
const MOST_FLOWS: usize = 4096;
const MOST_PER_SOURCE: usize = 512;
const MOST_REMEMBERED: usize = 1 << 16;

/// It blocks for ever. While nothing is audited it reads nothing.
pub fn audit(snapshots: &Snapshots, store: &FlowStore, settings: &Settings) {
    let (mut last, mut has_failed) = (None::<(Arc<Snapshot>, Instant)>, false);
    loop {
        thread::sleep(PERIOD);
        let snapshot = latest(snapshots);
        if snapshot.flow_names.audit.is_none() && !is_node_audited(&snapshot)
            || !snapshot.is_ready()
            || snapshot.lacks_remote_pods
        {
            last = None;
            continue;
        }
        if last.as_ref().is_some_and(|(before, time)| is_same(before, &snapshot) && time.elapsed() < REMINDER)
        {
            continue;
        }
        let started = Instant::now();
        match scan(&snapshot, settings) {
            Ok(flows) => {
                flows.into_iter().for_each(|flow| store.add(flow, 0, Timestamp::now()));
                (last, has_failed) = (Some((snapshot, started)), false);
            }
            Err(error) if !has_failed => {
                tracing::warn!("open connections are not audited: {error}");
                has_failed = true;
            }
            Err(_) => {}
        }
        thread::sleep(started.elapsed() * REST);
    }
}

fn is_node_audited(snapshot: &Snapshot) -> bool {
    snapshot.audit_mode || snapshot.paused_until.is_some()
}

fn is_same(before: &Snapshot, now: &Snapshot) -> bool {
    let [old, new] =
        [before, now].map(|each| each.flow_names.audit.as_ref().unwrap_or(&each.flow_names.enforced));
    old.is_same(new) && is_node_audited(before) == is_node_audited(now)
}

fn scan(snapshot: &Snapshot, settings: &Settings) -> Result<Vec<Flow>, Error> {
    let (mut seen, mut found, mut counts) = (HashSet::new(), Vec::new(), HashMap::new());
    let mut is_cut_short = false;
    Conntrack::open()?.scan(Filter::All, |connections| {
        for each in connections.iter().filter(|each| each.is_answered && !each.has_ended && !each.expected) {
            let Some(protocol) = protocol_of(Some(each.protocol)) else { continue };
            let may_be_reply = looks_backwards(each.source_port(), Some(each.port));
            if seen.len() >= MOST_REMEMBERED {
                seen.clear();
            }
            if !seen.insert((each.source, each.destination, protocol, each.port, may_be_reply)) {
                continue;
            }
            let flow = policy::Flow::new(each.source, each.destination, Some((protocol, each.port)));
            for flow in would_deny(snapshot, settings, flow) {
                if found.len() >= MOST_FLOWS || counts.get(&each.source) >= Some(&MOST_PER_SOURCE) {
                    is_cut_short = true;
                    break;
                }
                *counts.entry(each.source).or_default() += 1;
                found.push(Flow { may_be_reply, ..flow });
            }
        }
        Vec::new()
    })?;
    if is_cut_short {
        tracing::warn!("audited policies would cut more open connections than are recorded");
    }
    Ok(found)
}

/// A flow for each local end that lets the connection through only because of an audit.
fn would_deny(snapshot: &Snapshot, settings: &Settings, flow: policy::Flow) -> Vec<Flow> {
    if snapshot.flow_names.routes.is_own(flow.source) {
        return Vec::new();
    }
    let ends = Ends::new(snapshot, true, flow);
    let Ends { known, flow, .. } = &ends;
    let is_exempt = |direction| match direction {
        Direction::Ingress => settings.trusted_sources.contains(flow.source),
        Direction::Egress => {
            let mut ports = settings.open_node_ports.iter().zip(flow.port);
            ports.any(|(open, (_, port))| open.contains(&port))
                && snapshot.node_addresses.contains(&flow.destination)
        }
    };
    let is_local =
        |direction| known.holder(flow.subject(direction)).is_some_and(|pod| pod.node == snapshot.node);
    let (enforced, with_audited) = (known.evaluate(flow), known.evaluate_with_audited(flow));
    let describe = |direction| {
        // As for packets, the enforced policies come first.
        let decision =
            if enforced[direction].passes() { &with_audited[direction] } else { &enforced[direction] };
        let cause = match decision {
            _ if !enforced[direction].passes() && !is_node_audited(snapshot) => return None,
            Decision::Isolated(_) => Cause::Isolated,
            Decision::Denied(_) => Cause::Rule,
            _ => return None,
        };
        Some(ends.describe(Verdict::Audit, direction, cause, decision))
    };
    Direction::ALL
        .into_iter()
        .filter(|each| is_local(*each) && !is_exempt(*each))
        .filter_map(describe)
        .collect()
}
