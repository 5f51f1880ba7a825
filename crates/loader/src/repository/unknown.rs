//! Objects that are in the files, and cannot be read or have no single meaning.

use std::path::Path;

use policy::{Id, Kind, names::is_dns_label};

use crate::{
    error::Error,
    kinds::{is_controller, pod_template, policy_like},
    yaml::Tree,
};

pub(super) const NETWORK_POLICY: &str = Kind::NetworkPolicy.into_str();

pub struct Unknown {
    /// `Pod` stands for controllers too.
    pub kind: &'static str,
    /// Either part is empty if it is not known.
    pub id: Id,
    pub cause: Error,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A policy that cannot be applied as it is written. A template of one is no mistake.
    Invalid,
    Unread,
    /// It was read in one of several meanings.
    Ambiguous,
    /// It was read, and only some overlays have it.
    Optional,
}

impl Unknown {
    pub fn new(kind: &'static str, cause: Error) -> Self {
        Self { kind, id: Id::new("", ""), cause, state: State::Unread }
    }

    pub fn ambiguous(kind: &'static str, id: Id, cause: Error) -> Self {
        Self { kind, id, cause, state: State::Ambiguous }
    }

    pub(super) fn invalid(kind: &'static str, cause: Error) -> Self {
        Self { state: State::Invalid, ..Self::new(kind, cause) }
    }

    /// No default applies to the namespace, since its key may be what is misspelt.
    pub(super) fn named_as(self, tree: &Tree<'_>) -> Self {
        if tree["kind"].text() != Some(self.kind) || tree.repeated_key().is_some() {
            return self;
        }
        let metadata = &tree["metadata"];
        let namespace =
            metadata["namespace"].name().filter(|name| self.kind == NETWORK_POLICY && is_dns_label(name));
        Self {
            id: Id::new(namespace.unwrap_or_default(), metadata["name"].name().unwrap_or_default()),
            ..self
        }
    }
}

pub(super) fn unsubstituted(file: &Path, line: Option<u32>, variable: &str) -> Error {
    let commands =
        if variable.starts_with("$(") { "`kustomize build`" } else { "`envsubst` or `flux envsubst`" };
    Error::new(
        file,
        line,
        format!("the variable {variable} is not substituted: pipe it through {commands} to `-f -`"),
    )
}

/// The kind of a policy that it is or holds, even with a misspelt or missing `kind`.
pub(super) fn policy_kind(tree: &Tree<'_>) -> Option<&'static str> {
    let has = |key| tree["spec"].get(key).is_some();
    let is_object = ["apiVersion", "metadata", "spec"].iter().any(|key| tree.get(key).is_some());
    let mut kinds = tree.fields().iter().filter(|(key, _)| is_object && key.eq_ignore_ascii_case("kind"));
    let by_fields = || match () {
        () if has("tier") && has("subject") => Some(Kind::ClusterNetworkPolicy.into_str()),
        () => (has("podSelector") || has("policyTypes")).then_some(NETWORK_POLICY),
    };
    let mut inner = [tree, &tree["items"], &tree["objects"]].into_iter().flat_map(Tree::items);
    (kinds.find_map(|(_, kind)| policy_like(kind.text()?.trim_end_matches("List"))))
        .or_else(by_fields)
        .or_else(|| inner.find_map(policy_kind))
}

/// What may be lost with a document that is refused and shows no policy.
pub(super) fn lost_kind(tree: &Tree<'_>) -> Option<&'static str> {
    let kind = tree["kind"].text().unwrap_or_default();
    let is_cut_short = kind.is_empty()
        && tree["apiVersion"].text().is_some_and(|version| version.contains("networking.k8s.io/"));
    if is_cut_short || ["List", "Status"].contains(&kind) {
        return Some(NETWORK_POLICY);
    }
    let kinds = tree.fields().iter().filter(|(key, _)| key.eq_ignore_ascii_case("kind"));
    (kinds.filter_map(|(_, kind)| kind.text()))
        .find_map(|kind| deciding_kind(kind.trim_end_matches("List")))
        .or_else(|| pod_template(tree).and(tree.get("metadata")).map(|_| "Pod"))
        .or_else(|| core_kind(tree))
        .or_else(|| tree.items().iter().find_map(lost_kind))
}

/// Tells an object of the core group by its fields, where its kind is missing or garbled.
fn core_kind(tree: &Tree<'_>) -> Option<&'static str> {
    let is_named =
        tree["kind"].name().is_some_and(|kind| kind.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    if is_named || tree["apiVersion"].text() != Some("v1") || tree["metadata"]["name"].is_null() {
        return None;
    }
    let signs = [
        ("spec", "containers", "Pod"),
        ("spec", "ports", "Service"),
        ("spec", "podCIDR", "Node"),
        ("spec", "podCIDRs", "Node"),
        ("status", "addresses", "Node"),
        ("metadata", "labels", "Namespace"),
    ];
    signs.into_iter().find(|(part, field, _)| tree[part].get(field).is_some()).map(|(.., kind)| kind)
}

/// Apart from policies, the kinds on which a verdict can rest.
pub(super) fn deciding_kind(kind: &str) -> Option<&'static str> {
    let kind = if is_controller(kind) { "Pod" } else { kind };
    ["Namespace", "Node", "Pod", "Service"].into_iter().find(|known| known.eq_ignore_ascii_case(kind))
}

/// The first part of a key or a value that `find` returns, with its line. Annotations may hold any text.
pub(super) fn find_in<'a>(
    tree: &'a Tree<'_>,
    find: &dyn Fn(&str) -> Option<&str>,
) -> Option<(Option<u32>, &'a str)> {
    let mut fields = tree.fields().iter().filter(|(key, _)| key != "annotations");
    (tree.text().and_then(find).map(|found| (tree.line, found)))
        .or_else(|| tree.items().iter().find_map(|item| find_in(item, find)))
        .or_else(|| {
            fields.find_map(|(key, field)| {
                find(key).map(|found| (field.line, found)).or_else(|| find_in(field, find))
            })
        })
}
