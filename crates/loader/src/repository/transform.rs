//! A kustomization's `namespace`, `labels` and `commonLabels`, applied to the fields that decide a verdict.

use std::collections::BTreeMap;

use policy::Name;

use crate::{
    kinds::{KINDS, is_controller},
    yaml::{Shape, Tree},
};

type Values = BTreeMap<Name, Name>;

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Transform {
    pub namespace: Option<Name>,
    /// For an object that has none.
    pub default_namespace: Option<Name>,
    /// A field that is not applied, and may change what the policies mean.
    pub unapplied: Option<&'static str>,
    /// The labels for objects, for pod templates and for selectors.
    labels: [Values; 3],
}

impl Transform {
    pub fn of(kustomization: &Tree<'_>) -> Self {
        let entries = kustomization["labels"].items().iter().map(|entry| {
            let selectors = entry["includeSelectors"].is_true();
            (&entry["pairs"], [true, selectors || entry["includeTemplates"].is_true(), selectors])
        });
        let mut labels = <[Values; 3]>::default();
        for (pairs, places) in entries.chain([(&kustomization["commonLabels"], [true; 3])]) {
            let pairs = pairs.fields().iter();
            let pairs = pairs.map(|(key, value)| (key.as_ref().into(), value.name().unwrap_or_default()));
            for (labels, _) in labels.iter_mut().zip(places).filter(|(_, is_included)| *is_included) {
                labels.extend(pairs.clone());
            }
        }
        let mut transform = Self { namespace: kustomization["namespace"].name(), labels, ..Self::default() };
        transform.leave_out(&kustomization["transformers"], "transformers");
        if kustomization["replacements"].items().iter().any(may_change_verdicts) {
            transform.unapplied = Some("replacements");
        }
        transform
    }

    pub fn leave_out(&mut self, field: &Tree<'_>, name: &'static str) {
        if field.name().is_some() || field.children().next().is_some() {
            self.unapplied = Some(name);
        }
    }

    /// Adds that of a kustomization which includes this one.
    pub fn extend(&mut self, outer: &Self) {
        self.namespace = outer.namespace.clone().or(self.namespace.take());
        self.default_namespace.clone_from(&outer.default_namespace);
        self.unapplied = self.unapplied.or(outer.unapplied);
        self.labels.iter_mut().zip(&outer.labels).for_each(|(own, outer)| own.extend(outer.clone()));
    }

    pub fn apply<'a>(&self, kind: &str, object: &Tree<'a>) -> Tree<'a> {
        let mut tree = object.clone();
        let mut edit = |path: &str, values: &Values, creates| {
            if !values.is_empty() {
                set(&mut tree, &Vec::from_iter(path.split('.')), values, creates);
            }
        };
        let namespace = |key: &str| Values::from_iter(self.namespace.clone().map(|name| (key.into(), name)));
        match (namespace_key(kind), kind) {
            (Some(key), _) if self.namespace.is_none() && object["metadata"][key].name().is_none() => {
                let default = self.default_namespace.clone().filter(|_| kind != "Namespace");
                edit("metadata", &Values::from_iter(default.map(|name| (key.into(), name))), false);
            }
            (Some(key), _) => edit("metadata", &namespace(key), false),
            (_, "APIService") => edit("spec.service", &namespace("namespace"), false),
            (_, "CustomResourceDefinition") => {
                edit("spec.conversion.webhook.clientConfig.service", &namespace("namespace"), false);
            }
            _ => edit("webhooks.clientConfig.service", &namespace("namespace"), false),
        }
        let [own, templates, selectors] = &self.labels;
        match kind {
            "Pod" | "Namespace" => edit("metadata.labels", own, true),
            "Service" => edit("spec.selector", selectors, true),
            "NetworkPolicy" => {
                for peers in ["spec", "spec.ingress.from", "spec.egress.to"] {
                    edit(&format!("{peers}.podSelector.matchLabels"), selectors, false);
                }
            }
            "CronJob" => edit("spec.jobTemplate.spec.template.metadata.labels", templates, true),
            _ if is_controller(kind) => {
                edit("spec.template.metadata.labels", templates, true);
                edit("spec.selector.matchLabels", selectors, false);
            }
            _ => {}
        }
        tree
    }
}

fn may_change_verdicts(replacement: &Tree<'_>) -> bool {
    let matters = |target: &Tree<'_>| {
        let mut paths = target["fieldPaths"].items().iter().filter_map(Tree::text);
        target["select"]["kind"].text().is_none_or(|kind| kind.ends_with("NetworkPolicy"))
            || paths.any(|path| path.contains("metadata.labels") || path == "metadata.namespace")
    };
    replacement.get("path").is_some() || replacement["targets"].items().iter().any(matters)
}

/// The field of `metadata` that names the namespace which an object is, or is in.
pub(super) fn namespace_key(kind: &str) -> Option<&'static str> {
    let is_namespaced = KINDS.iter().all(|known| known.kind != kind || known.namespaced);
    if kind == "Namespace" { Some("name") } else { is_namespaced.then_some("namespace") }
}

/// A peer with a `namespaceSelector` that was given labels, which the pods that it is meant for seldom have.
pub(super) fn narrowed_peer<'a>(written: &'a Tree<'a>, built: &Tree<'_>) -> Option<&'a Tree<'a>> {
    let peers = ["spec.ingress[].from[]", "spec.egress[].to[]"].into_iter();
    (peers.flat_map(|peers| written.find(peers).into_iter().zip(built.find(peers))))
        .find(|((_, old), (_, new))| !old["namespaceSelector"].is_null() && old.to_value() != new.to_value())
        .map(|((_, old), _)| &old["podSelector"])
}

/// Sets fields of the map at `path`, which leads through each item of a list.
fn set(tree: &mut Tree<'_>, path: &[&str], values: &Values, creates: bool) {
    if creates && tree.is_null() {
        tree.shape = Shape::Fields(Vec::new());
    }
    let field = |key: &str, shape| (key.to_owned().into(), Tree { line: tree.line, shape });
    match (&mut tree.shape, path) {
        (Shape::List(items), _) => items.iter_mut().for_each(|item| set(item, path, values, creates)),
        (Shape::Fields(fields), []) => {
            fields.retain(|(key, _)| !values.contains_key(key.as_ref()));
            fields.extend(values.iter().map(|(key, text)| field(key, Shape::Text(text.to_string().into()))));
        }
        (Shape::Fields(fields), [next, rest @ ..]) => {
            if creates && fields.iter().all(|(key, _)| key != next) {
                fields.push(field(next, Shape::Null));
            }
            for (_, inner) in fields.iter_mut().filter(|(key, _)| key == next) {
                set(inner, rest, values, creates);
            }
        }
        _ => {}
    }
}
