//! Folds denied flows into one Event for each pod, peer and reason, and says which to write next.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use itertools::Itertools;
use k8s::PodEvent;
use policy::{Id, names::printable};

use crate::flows::{End, Flow, Record, Verdict};

/// Each is a burst of writes, and the time that gives one more.
const PER_POD: Limit = Limit { burst: 10, period: Duration::from_secs(60) };
const PER_NODE: Limit = Limit { burst: 50, period: Duration::from_secs(1) };
/// An Event is changed no sooner than this for a new port, and than the next for its count alone.
const NEW_PORT: Duration = Duration::from_secs(5);
const REPEAT: Duration = Duration::from_secs(60);
const MOST_PORTS: usize = 8;
const MOST_PER_POD: usize = 20;
const FORGOTTEN: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
struct Limit {
    burst: u32,
    period: Duration,
}

/// A token bucket, as the time at which it is full again.
#[derive(Clone, Copy)]
struct Bucket(Instant);

impl Bucket {
    /// Whether more than `kept` tokens are left.
    fn has(self, limit: Limit, kept: u32, now: Instant) -> bool {
        self.0.saturating_duration_since(now) + limit.period * (kept + 1) <= limit.period * limit.burst
    }

    fn take(&mut self, limit: Limit, now: Instant) {
        self.0 = self.0.max(now) + limit.period;
    }
}

/// A pod with its UID, and the message before and after the ports.
pub type Key = ((Id, String), (String, String));

struct Denial {
    event: PodEvent,
    /// With the packets of each.
    ports: BTreeMap<String, u64>,
    has_more_ports: bool,
    seen: Instant,
    /// The Event's name, once it has one.
    name: Option<String>,
    tried: Option<Instant>,
    /// How long after the last write the next is due, if anything has changed since.
    due: Option<Duration>,
}

struct OfPod {
    bucket: Bucket,
    denials: BTreeMap<(String, String), Denial>,
}

pub struct Denials {
    pods: BTreeMap<(Id, String), OfPod>,
    bucket: Bucket,
}

/// A pod of another namespace goes by its address, which the packet has too.
fn peer(end: &End, namespace: &str) -> String {
    match (&end.pod, &end.name) {
        (Some(pod), _) if end.namespace.as_deref() == Some(namespace) => {
            format!("pod {pod} ({})", end.address)
        }
        (_, Some(name)) => format!("{name} ({})", end.address),
        _ => end.address.to_string(),
    }
}

impl Denials {
    pub fn new(now: Instant) -> Self {
        Self { pods: BTreeMap::new(), bucket: Bucket(now) }
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn add(&mut self, record: &Record, uid_at: impl Fn(IpAddr) -> Option<String>, now: Instant) {
        let Flow { verdict, direction, source, destination, cause, .. } = &record.flow;
        let (own, other, word) =
            if direction == "egress" { (source, destination, "to") } else { (destination, source, "from") };
        let is_by_policy = *verdict == Verdict::Denied && ["isolated", "rule", "revoked"].contains(&&**cause);
        let (true, Some(namespace), Some(name), Some(uid)) =
            (is_by_policy, &own.namespace, &own.pod, uid_at(own.address))
        else {
            return;
        };
        let (pod, Record { time, last_time, count, flow, .. }) = (Id::new(namespace, name), record);
        let of_pod = self.pods.entry((pod.clone(), uid.clone()));
        let denials = &mut of_pod.or_insert(OfPod { bucket: Bucket(now), denials: BTreeMap::new() }).denials;
        let text = (
            printable(&format!("Denied {direction} {word} {}", peer(other, namespace))),
            Flow { rule_name: None, ..flow.clone() }.reason(),
        );
        if denials.len() >= MOST_PER_POD && !denials.contains_key(&text) {
            let oldest = denials.iter().min_by_key(|(_, denial)| denial.seen).map(|(text, _)| text.clone());
            denials.retain(|text, _| Some(text) != oldest.as_ref());
        }
        let denial = denials.entry(text).or_insert_with(|| Denial {
            event: PodEvent { pod, uid, message: String::new(), count: 0, first: *time, last: *last_time },
            ports: BTreeMap::new(),
            has_more_ports: false,
            seen: now,
            name: None,
            tried: None,
            due: None,
        });
        let before = (denial.ports.len(), denial.has_more_ports);
        if denial.ports.len() < MOST_PORTS || denial.ports.contains_key(&flow.service()) {
            let earlier = denial.ports.insert(flow.service(), *count).unwrap_or_default();
            denial.event.count += count.saturating_sub(earlier);
        } else {
            (denial.has_more_ports, denial.event.count) = (true, denial.event.count + 1);
        }
        let wait = if before == (denial.ports.len(), denial.has_more_ports) { REPEAT } else { NEW_PORT };
        (denial.seen, denial.event.last, denial.due) =
            (now, *last_time, Some(denial.due.unwrap_or(wait).min(wait)));
    }

    /// The next write that the limits allow, with the name of the Event that it changes. New Events come first, and
    /// half of each burst is kept for them.
    pub fn next(&mut self, now: Instant) -> Option<(Key, PodEvent, Option<String>)> {
        self.pods.retain(|_, pod| {
            pod.denials.retain(|_, denial| now < denial.seen + FORGOTTEN);
            !pod.denials.is_empty() || pod.bucket.0 > now
        });
        let candidates = self
            .pods
            .iter()
            .flat_map(|(id, pod)| pod.denials.iter().map(move |(text, denial)| (id, pod, text, denial)));
        let allowed = candidates.filter(|(_, pod, _, denial)| {
            let has = |bucket: Bucket, limit: Limit| {
                bucket.has(limit, denial.tried.map_or(0, |_| limit.burst / 2), now)
            };
            let is_due = denial.due.is_some_and(|wait| denial.tried.is_none_or(|time| now >= time + wait));
            is_due && has(pod.bucket, PER_POD) && has(self.bucket, PER_NODE)
        });
        // The pod that has written least goes first.
        let (id, _, text, _) =
            allowed.min_by_key(|(_, pod, _, denial)| (denial.tried, pod.bucket.0, denial.seen))?;
        let key = (id.clone(), text.clone());
        let pod = self.pods.get_mut(&key.0)?;
        pod.bucket.take(PER_POD, now);
        self.bucket.take(PER_NODE, now);
        let denial = pod.denials.get_mut(&key.1)?;
        (denial.tried, denial.due) = (Some(now), None);
        let (ports, more) =
            (denial.ports.keys().join(", "), if denial.has_more_ports { " and more" } else { "" });
        let event = PodEvent {
            message: format!("{} on {ports}{more}: {}", key.1.0, key.1.1),
            ..denial.event.clone()
        };
        Some((key, event, denial.name.clone()))
    }

    /// `None` after a failure. The Event may have expired, so another is made.
    pub fn written(&mut self, (pod, text): &Key, name: Option<String>) {
        if let Some(denial) = self.pods.get_mut(pod).and_then(|pod| pod.denials.get_mut(text)) {
            denial.due = denial.due.or(name.is_none().then_some(NEW_PORT));
            denial.name = name;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(pod: usize, peer: u16, port: u16) -> Record {
        let source = json!({"address": "10.0.0.1", "namespace": "a", "pod": format!("p{pod}")});
        let destination =
            json!({"address": format!("fd00::{peer:x}"), "namespace": "secret", "pod": "hidden"});
        let record = json!({
            "time": "2026-01-01T00:00:00Z", "lastTime": "2026-01-01T00:00:00Z", "count": 1, "node": "n", "verdict": "denied",
            "direction": "egress", "source": source, "destination": destination, "protocol": "TCP", "port": port,
            "cause": "isolated", "policies": ["a/closed"],
        });
        serde_json::from_value(record).unwrap()
    }

    /// Ten minutes of 20 flows a second, and then one pod's flow to a new peer.
    fn messages(flow: impl Fn(u16) -> Record) -> Vec<String> {
        let (start, mut messages) = (Instant::now(), Vec::new());
        let mut denials = Denials::new(start);
        for step in 0..=12_000 {
            let now = start + Duration::from_millis(50) * step.into();
            denials.add(
                &if step < 12_000 { flow(step) } else { record(0, 0xffff, 5432) },
                |_| Some("uid".into()),
                now,
            );
            while let Some((key, event, _)) = (step % 10 == 0).then(|| denials.next(now)).flatten() {
                denials.written(&key, Some("name".into()));
                messages.push(event.message);
            }
        }
        messages
    }

    #[test]
    fn a_scan_takes_few_writes_and_hides_no_other_peer() {
        let of_ports = messages(|step| record(0, 1, step + 1));
        assert!(of_ports.len() <= 15 && of_ports[1].contains("and more"), "{of_ports:?}");
        assert_eq!(
            of_ports.last().unwrap(),
            "Denied egress to fd00::ffff on TCP/5432: no rule of a/closed allows it"
        );
        assert_eq!(messages(|step| record(0, step, 80)).len(), 10 + 10);
        assert_eq!(messages(|step| record(usize::from(step % 100), step, 80)).len(), 50 + 600);
    }
}
