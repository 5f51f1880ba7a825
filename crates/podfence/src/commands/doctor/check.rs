//! The outcome of one check. Its JSON is a stable interface.

use std::fmt;

use policy::names::printable;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Status {
    #[strum(to_string = "ok")]
    Ok,
    /// Another check's failure kept this one from running.
    #[strum(to_string = "skip")]
    Skipped,
    Warn,
    /// It prevents enforcement, and an agent would not be ready.
    Fail,
}

#[derive(Serialize)]
pub struct Check {
    pub id: &'static str,
    pub status: Status,
    message: String,
    remedy: Option<&'static str>,
}

impl Check {
    pub fn ok(id: &'static str, message: impl fmt::Display) -> Self {
        Self { id, status: Status::Ok, message: message.to_string(), remedy: None }
    }

    pub fn skipped(id: &'static str, message: &str) -> Self {
        Self { status: Status::Skipped, ..Self::ok(id, message) }
    }

    pub fn warn(id: &'static str, message: impl fmt::Display, remedy: &'static str) -> Self {
        Self { status: Status::Warn, remedy: Some(remedy), ..Self::ok(id, message) }
    }

    pub fn fail(id: &'static str, message: impl fmt::Display, remedy: &'static str) -> Self {
        Self { status: Status::Fail, ..Self::warn(id, message, remedy) }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<5}{:<18}{}", self.status, self.id, printable(&self.message))?;
        self.remedy.map_or(Ok(()), |remedy| write!(f, "\n{:<23}remedy: {remedy}", ""))
    }
}
