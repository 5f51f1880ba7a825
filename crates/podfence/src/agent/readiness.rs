//! Readiness, as the named conditions that are still awaited.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Mutex, MutexGuard, PoisonError},
};

use policy::Kind;
use tokio::sync::watch;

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

pub struct Readiness {
    /// Each awaited condition, with what stands in its way if that is known.
    awaited: Mutex<BTreeMap<Condition, Option<String>>>,
    ready: watch::Sender<bool>,
}

impl Readiness {
    pub fn new(from_api: bool) -> Self {
        let sources = if from_api {
            [Kind::ALL.map(Condition::List), Kind::ALL.map(Condition::Watch)].concat()
        } else {
            vec![Condition::Files]
        };
        let conditions = sources.into_iter().chain([Condition::Kernel, Condition::Table]);
        Self {
            awaited: Mutex::new(conditions.map(|condition| (condition, None)).collect()),
            ready: watch::Sender::new(false),
        }
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.ready.subscribe()
    }

    pub fn met(&self, condition: Condition) {
        let mut awaited = self.lock();
        if awaited.remove(&condition).is_some() && awaited.is_empty() {
            self.ready.send_replace(true);
            tracing::info!("ready");
        }
    }

    /// Records how an attempt to meet a condition went, and returns whether it is met.
    pub fn report(&self, condition: Condition, outcome: Result<(), impl fmt::Display>) -> bool {
        let Err(cause) = outcome else {
            self.met(condition);
            return true;
        };
        let cause = cause.to_string();
        let mut awaited = self.lock();
        self.ready.send_if_modified(std::mem::take);
        if awaited.insert(condition, Some(cause.clone())).flatten().as_ref() != Some(&cause) {
            tracing::error!("not ready, waiting for {condition}: {cause}");
        }
        false
    }

    /// Awaits a condition once more, while another still keeps the agent from being ready.
    pub fn expect(&self, condition: Condition) {
        self.lock().entry(condition).or_default();
    }

    /// Gives a cause to a condition, if that is still awaited.
    pub fn explain(&self, condition: Condition, cause: &str) {
        self.lock().entry(condition).and_modify(|known| *known = Some(cause.into()));
    }

    /// One line for each awaited condition. It is empty when the agent is ready.
    pub fn awaited(&self) -> String {
        let line = |(condition, cause): (&Condition, &Option<String>)| match cause {
            Some(cause) => format!("waiting for {condition}: {cause}\n"),
            None => format!("waiting for {condition}\n"),
        };
        self.lock().iter().map(line).collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Condition, Option<String>>> {
        self.awaited.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
