//! `/healthz`, and `/readyz` as the named conditions that are still awaited.

use std::{collections::BTreeMap, fmt};

use axum::{Router, http::StatusCode, routing::get};
use policy::Kind;

use crate::snapshot::{Snapshots, latest};

pub fn routes(snapshots: Snapshots) -> Router {
    let ready = async move || match &latest(&snapshots).awaiting[..] {
        [] => (StatusCode::OK, "ok\n".into()),
        awaiting => (StatusCode::SERVICE_UNAVAILABLE, awaiting.join("\n") + "\n"),
    };
    // The process ends when any of its threads does, so an answer is proof of life.
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Kernel,
    List(Kind),
    Watch(Kind),
    Files,
    Node,
    Namespace,
    Bridge,
    Ipvs,
    Conntrack,
    Table,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel => f.write_str("the right to write the table"),
            Self::List(kind) => write!(f, "a complete {kind} list"),
            Self::Watch(kind) => write!(f, "the {kind} watch"),
            Self::Files => f.write_str("the manifest files"),
            Self::Node => f.write_str("this node"),
            Self::Namespace => f.write_str("the node's network"),
            Self::Bridge => f.write_str("netfilter on the pod bridge"),
            Self::Ipvs => f.write_str("conntrack for IPVS"),
            Self::Conntrack => f.write_str("the revocation of connections"),
            Self::Table => f.write_str("the table's commit"),
        }
    }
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
            Some(cause) => format!("waiting for {condition}: {cause}"),
            None => format!("waiting for {condition}"),
        };
        self.0.iter().map(line).collect()
    }
}
