//! An object of a kind that podfence reads.

use std::fmt;

use policy::{Id, Name, Policy};
use serde::Serialize;

use crate::{error::Error, manifest::Manifest, yaml::Tree};

pub struct Object<'a> {
    pub manifest: Manifest<'a>,
    /// Its kind is spelt as the API spells it. Its name is empty if the manifest gives none.
    pub id: ObjectRef,
    /// The model of a policy of either kind.
    pub policy: Option<Policy>,
}

impl<'a> Object<'a> {
    /// `namespace` is for an object that names none, and is `None` for a cluster-scoped kind.
    pub fn new(manifest: Manifest<'a>, kind: &str, namespace: Option<&Name>) -> Self {
        let metadata = &manifest.tree["metadata"];
        let prefix = metadata["generateName"].text().map(|name| name.trim_end_matches('-'));
        let name = metadata["name"].text().or(prefix).unwrap_or_default();
        let namespace = namespace.map(|default| metadata["namespace"].name().unwrap_or(default.clone()));
        let id = ObjectRef::new(kind, &Id::new(namespace.unwrap_or_default(), name));
        Self { manifest, id, policy: None }
    }

    /// A message that starts with the object's name.
    pub fn warning(&self, field: &Tree<'_>, message: &str) -> Error {
        self.manifest.error_at(field, format!("{}: {message}", self.id))
    }

    /// The warning for a policy that was probably meant to be audited.
    pub fn check_audit_annotation(&self) -> Option<Error> {
        let audit = &self.manifest.tree["metadata"]["annotations"]["podfence/audit"];
        (!self.policy.as_ref()?.audited && audit.text()? != "false")
            .then(|| self.warning(audit, "podfence/audit is not \"true\", so the policy is enforced"))
    }
}

/// Names an object of any kind. A cluster-scoped one has an empty namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct ObjectRef {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Name,
    pub kind: Name,
    pub name: Name,
}

impl ObjectRef {
    pub fn new(kind: impl Into<Name>, id: &Id) -> Self {
        Self { namespace: id.namespace.clone(), kind: kind.into(), name: id.name.clone() }
    }

    pub fn id(&self) -> Id {
        Id::new(&self.namespace, &self.name)
    }
}

/// As `namespace/kind/name`, with control characters escaped.
impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace.escape_debug())?;
        }
        write!(f, "{}/{}", self.kind.escape_debug(), self.name.escape_debug())
    }
}
