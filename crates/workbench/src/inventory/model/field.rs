//! Where something was written.

use policy::Name;
use serde::Serialize;

/// A place in an object. What comes from an API server has no file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Field {
    /// Such as `spec.ingress[0].from[1]`, or empty for the whole object.
    #[serde(rename = "field", skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}
