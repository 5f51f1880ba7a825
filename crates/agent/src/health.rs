//! `/healthz` as the progress of the threads, and `/readyz` as the named conditions that are still awaited.

use std::{collections::BTreeMap, fmt, time::Duration};

use axum::{Router, http::StatusCode, routing::get};
use dataplane::metrics::Heartbeat;
use policy::{Kind, names::printable};

use crate::snapshot::{Snapshots, latest};

/// The loop turns every second, and each batch of a long commit counts as progress.
const LONGEST_STALL: Duration = Duration::from_secs(60);

/// The threads without which no change is obeyed, each with its name.
pub type Heartbeats = [(&'static str, Heartbeat); 2];

pub fn routes(snapshots: Snapshots, heartbeats: Heartbeats) -> Router {
    let answer = |faults: &[String]| match faults {
        [] => (StatusCode::OK, "ok\n".into()),
        faults => (StatusCode::SERVICE_UNAVAILABLE, faults.join("\n") + "\n"),
    };
    let live = async move || {
        let ages = heartbeats.iter().map(|(thread, heartbeat)| (thread, heartbeat.age()));
        let stalled = ages.filter(|(_, age)| *age > LONGEST_STALL);
        let lines = stalled
            .map(|(thread, age)| format!("the thread {thread} has made no progress for {} s", age.as_secs()));
        answer(&Vec::from_iter(lines))
    };
    let ready = async move || answer(&latest(&snapshots).awaiting);
    Router::new().route("/healthz", get(live)).route("/readyz", get(ready))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Condition {
    #[display("the right to write the table")]
    Kernel,
    #[display("a complete {_0} list")]
    List(Kind),
    #[display("the {_0} watch")]
    Watch(Kind),
    #[display("the pods of other nodes")]
    RemotePods,
    #[display("the manifest files")]
    Files,
    #[display("this node")]
    Node,
    #[display("the node's network")]
    Namespace,
    #[display("netfilter on the pod bridge")]
    Bridge,
    #[display("the node's links")]
    Links,
    #[display("conntrack for IPVS")]
    Ipvs,
    #[display("the revocation of connections")]
    Conntrack,
    #[display("the table's commit")]
    Table,
}

/// Each awaited condition, with what stands in its way if that is known.
pub struct Readiness(BTreeMap<Condition, Option<String>>);

impl Readiness {
    pub fn new(from_api: bool) -> Self {
        let sources = if from_api {
            [Kind::ALL.map(Condition::List), Kind::ALL.map(Condition::Watch)].concat()
        } else {
            vec![Condition::Files]
        };
        let conditions = sources.into_iter().chain([Condition::Kernel, Condition::Table]);
        Self(conditions.map(|condition| (condition, None)).collect())
    }

    pub fn met(&mut self, condition: Condition) {
        self.0.remove(&condition);
    }

    /// Records how an attempt to meet a condition went, and returns whether it is met.
    pub fn report(&mut self, condition: Condition, outcome: Result<(), impl fmt::Display>) -> bool {
        let Err(cause) = outcome.map_err(|cause| cause.to_string()) else {
            self.met(condition);
            return true;
        };
        if self.0.insert(condition, Some(cause.clone())).flatten().as_ref() != Some(&cause) {
            tracing::error!("not ready, waiting for {condition}: {cause}");
        }
        false
    }

    /// Gives a cause to a condition, if that is still awaited.
    pub fn explain(&mut self, condition: Condition, cause: &str) {
        self.0.entry(condition).and_modify(|known| *known = Some(cause.into()));
    }

    pub fn awaiting(&self) -> Vec<String> {
        let line = |(condition, cause): (&Condition, &Option<String>)| match cause {
            Some(cause) => format!("waiting for {condition}: {}", printable(cause)),
            None => format!("waiting for {condition}"),
        };
        self.0.iter().map(line).collect()
    }
}
