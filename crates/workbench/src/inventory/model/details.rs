//! How objects were written.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use loader::ObjectRef;
use policy::{Direction, Id, Name};

use super::Field;

/// What changes no verdict, and matters to lints.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub objects: BTreeMap<ObjectRef, Written>,
    /// The kinds whose pods a chart or an operator makes, by namespace. An empty name is any.
    pub installers: BTreeMap<Name, BTreeSet<&'static str>>,
    /// The first object of such a kind.
    pub first_installer: Option<(ObjectRef, Field)>,
}

impl Details {
    /// The kinds that may put pods in a namespace which the input does not show, as text.
    pub fn installer_in(&self, namespace: &str) -> Option<String> {
        [namespace, ""].into_iter().find_map(|name| Some(self.installers.get(name)?.iter().join(" or ")))
    }

    /// Without `metadata.namespace`, kustomize or kubectl may put an object anywhere.
    pub fn names_namespace(&self, object: &ObjectRef) -> bool {
        self.objects.get(object).is_none_or(|written| written.names_namespace)
    }
}

/// How one object was written.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub names_namespace: bool,
    pub(crate) layer: usize,
    /// Another manifest of its layer has its name, as where a folder has several projects or overlays.
    pub is_repeated: bool,
    /// The ids in its `podfence/lint-ignore`.
    pub ignored_lints: BTreeSet<Name>,
    /// Where a string is needed, and kubectl reads a boolean or a number.
    pub unquoted: Vec<Unquoted>,
    /// By the direction and index of the rule.
    pub empty_peers: BTreeMap<(Direction, usize), EmptyPeers>,
    /// The `egress` of a NetworkPolicy that has neither `policyTypes` nor `ingress`.
    pub lone_egress: Option<Field>,
    pub webhooks: Vec<Webhook>,
    /// It is a Node whose own traffic to other nodes' pods leaves through flannel's VXLAN or WireGuard interface.
    pub has_flannel_tunnel: bool,
}

#[derive(Clone, Debug)]
pub struct Unquoted {
    pub field: Field,
    pub text: Name,
    pub is_boolean: bool,
}

/// A `from` or `to` that is there, and has no entry.
#[derive(Clone, Debug)]
pub struct EmptyPeers {
    pub field: Field,
    pub is_null: bool,
}

/// A Service that the API server calls: an admission webhook, a conversion webhook or an aggregated API.
#[derive(Clone, Debug)]
pub struct Webhook {
    pub field: Field,
    pub service: Id,
    pub port: u16,
    pub fails_closed: bool,
}
