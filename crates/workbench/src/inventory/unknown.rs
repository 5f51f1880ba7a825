//! Where the files hold an object that cannot be read, or that has two meanings.

use loader::repository::State;
use policy::Name;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct GapSource {
    /// Empty if the object may be in any.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Name,
    /// Empty if it is not known.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: Name,
    pub file: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip)]
    pub state: State,
    /// The cause, without its place.
    #[serde(skip)]
    pub message: String,
}

impl GapSource {
    pub(crate) fn may_be_in(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }
}
