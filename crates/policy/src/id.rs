//! What identifies an object: its kind, its namespace and its name.

use std::{
    borrow::Borrow,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use arcstr::ArcStr;

/// Immutable text that is cheap to share.
pub type Name = ArcStr;

/// Names an object. A cluster-scoped one has an empty namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub namespace: Name,
    pub name: Name,
}

impl Id {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn is_cluster_scoped(&self) -> bool {
        self.namespace.is_empty()
    }
}

/// Escapes control characters, since names in files are arbitrary text.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_cluster_scoped() {
            write!(f, "{}/", self.namespace.escape_debug())?;
        }
        write!(f, "{}", self.name.escape_debug())
    }
}

/// An object in a set that finds it by its id. It takes one word, where a map would repeat the id.
pub struct ById<T>(pub Arc<T>);

impl<T: AsRef<Id>> Borrow<Id> for ById<T> {
    fn borrow(&self) -> &Id {
        T::as_ref(&self.0)
    }
}

impl<T: AsRef<Id>> PartialEq for ById<T> {
    fn eq(&self, other: &Self) -> bool {
        T::as_ref(&self.0) == T::as_ref(&other.0)
    }
}

impl<T: AsRef<Id>> Eq for ById<T> {}

impl<T: AsRef<Id>> Hash for ById<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        T::as_ref(&self.0).hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr)]
#[strum(const_into_str)]
pub enum Kind {
    Namespace,
    Node,
    Pod,
    NetworkPolicy,
    ClusterNetworkPolicy,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Namespace, Self::Node, Self::Pod, Self::NetworkPolicy, Self::ClusterNetworkPolicy];
}
