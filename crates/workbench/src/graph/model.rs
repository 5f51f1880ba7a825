//! Nodes and edges. Their JSON is a stable interface.

use policy::Name;
use serde::Serialize;

use crate::inventory::{Field, ObjectRef};

#[derive(Serialize)]
pub struct Graph {
    pub view: &'static str,
    /// There were too many edges, so each namespace is one node.
    pub grouped: bool,
    pub notes: Vec<String>,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Node {
    pub id: String,
    /// An object's, or `Addresses`, `DomainName`, `Nodes`, `Selector` or `AllPeers`.
    pub kind: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Name,
    pub name: String,
}

#[derive(Default, Serialize)]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub r#type: &'static str,
    pub label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    #[serde(flatten)]
    pub field: Field,
    pub explanation: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum Status {
    Resolved,
    #[strum(to_string = "not found")]
    NotFound,
    #[strum(to_string = "not permitted")]
    NotPermitted,
    Unknown,
    Unsupported,
}

impl Node {
    pub(super) fn of(object: &ObjectRef) -> Self {
        let ObjectRef { namespace, kind, name } = object.clone();
        Self { id: object.to_string(), kind, namespace, name: name.to_string() }
    }

    pub(super) fn other(kind: &str, name: String) -> Self {
        Self { id: format!("{kind}/{name}"), kind: kind.into(), namespace: Name::new(), name }
    }
}
