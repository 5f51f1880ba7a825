//! Readiness, as the named conditions that are still awaited.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Mutex, MutexGuard, PoisonError},
};

use policy::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Kernel,
    List(Kind),
    Watch(Kind),
    Files,
    Node,
    Bridge,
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
            Self::Bridge => f.write_str("netfilter on the pod bridge"),
            Self::Table => f.write_str("the table's commit"),
        }
    }
}

/// Each awaited condition, with what stands in its way if that is known.
pub struct Readiness(Mutex<BTreeMap<Condition, Option<String>>>);

impl Readiness {
    pub fn new(from_api: bool) -> Self {
        let sources = if from_api {
            [Kind::ALL.map(Condition::List), Kind::ALL.map(Condition::Watch)].concat()
        } else {
            vec![Condition::Files]
        };
        let conditions = sources.into_iter().chain([Condition::Kernel, Condition::Table]);
        Self(Mutex::new(conditions.map(|condition| (condition, None)).collect()))
    }

    pub fn met(&self, condition: Condition) {
        let mut awaited = self.lock();
        if awaited.remove(&condition).is_some() && awaited.is_empty() {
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
        if self.lock().insert(condition, Some(cause.clone())).flatten().as_ref() != Some(&cause) {
            tracing::error!("not ready, waiting for {condition}: {cause}");
        }
        false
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
