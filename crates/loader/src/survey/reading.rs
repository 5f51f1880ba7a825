//! Takes what can be understood of one object, and warns of the rest.

use std::{collections::BTreeMap, net::IpAddr};

use policy::{
    Labels, Name, Namespace, Node, Protocol,
    inventory::{Field, Object},
    parse_address,
};

use crate::yaml::{Shape, Tree};

use super::{Item, kinds};
use crate::files::{Error, Found, spelling};
use k8s::{
    fault::decode,
    objects::{self, Object as _},
};

pub(super) struct Reading<'a> {
    pub found: Found<'a>,
    pub id: Object,
    /// `None` for an object from an API server.
    pub file: Option<Name>,
    pub warnings: &'a mut Vec<Error>,
}

impl Reading<'_> {
    /// Anything but a policy.
    pub fn other(&mut self) -> Option<Item> {
        let metadata = &self.found.tree["metadata"];
        if self.id.name.is_empty() {
            self.warn(self.found.tree, "it has no metadata.name, and is skipped");
            return None;
        }
        if let Some(key) = spelling::misnamed_namespace(&self.id.kind, &self.id.id()) {
            self.warn(&metadata[key], spelling::NAMESPACE_RULE);
        }
        self.check_fields(metadata, spelling::METADATA_FIELDS, "metadata");
        if !["ConfigMap", "EndpointSlice"].contains(&&*self.id.kind) {
            self.check_fields(self.found.tree, spelling::OBJECT_FIELDS, "the object");
        }
        Some(match &*self.id.kind {
            "Namespace" => {
                let labels = Labels::of_namespace(&self.id.name.clone(), self.labels(&metadata["labels"]));
                Item::Namespace(Namespace { id: self.id.id(), labels }.into())
            }
            "Node" => Item::Node(self.node()?.into()),
            "Pod" => Item::Pods(self.pod().into()),
            _ if kinds::pod_template(self.found.tree).is_some() || kinds::is_controller(&self.id.kind) => {
                Item::Pods(self.controller()?.into())
            }
            "Service" => Item::Service(self.service().into()),
            "EndpointSlice" => self.slice()?,
            _ => Item::Entrance(self.entrance().into()),
        })
    }

    fn node(&mut self) -> Option<Node> {
        let object = decode::<objects::Node>(&self.found.tree.to_value());
        let node = object.and_then(|node| node.convert(&self.id.id()).map_err(|rejected| rejected.fault));
        node.map_err(|fault| self.warn(self.found.tree, &format!("it is skipped: {fault}"))).ok()?
    }

    pub fn field(&self, path: String, tree: &Tree<'_>) -> Field {
        Field { path, file: self.file.clone(), line: tree.line.or(self.found.tree.line) }
    }

    pub fn warn(&mut self, at: &Tree<'_>, message: &str) {
        self.warnings.push(Error::new(
            self.found.file,
            at.line.or(self.found.tree.line),
            format!("{}: {message}", self.id),
        ));
    }

    /// A slip in these few places would change a verdict in silence.
    pub fn check_fields(&mut self, tree: &Tree<'_>, known: &[&str], place: &str) {
        if let Some((key, field)) = tree.fields().iter().find(|(key, _)| !known.contains(&&**key)) {
            self.warn(field, &format!("{key:?} is not a field of {place}, and is ignored"));
        } else if let Some((key, field)) = tree.repeated_key() {
            self.warn(field, &format!("{key:?} is given twice in {place}, and the later one counts"));
        }
    }

    /// A value counts as it is spelt, so `1.10` needs no quotes.
    pub fn labels(&mut self, tree: &Tree<'_>) -> BTreeMap<Name, Name> {
        if !matches!(tree.shape, Shape::Fields(_) | Shape::Null) {
            self.warn(tree, "labels need the form `key: value`, so these are ignored");
        }
        let mut labels = BTreeMap::new();
        for (key, field) in tree.fields() {
            let value = field.text().unwrap_or_default();
            if field.text().is_none() && !field.is_null() {
                self.warn(field, &format!("the label {key:?} needs a plain value"));
            }
            if let Err(fault) = spelling::word(key).and_then(|()| spelling::word(value)) {
                self.warn(field, &format!("in a label, {fault}"));
            }
            if labels.insert(key.as_ref().into(), value.into()).is_some() {
                self.warn(field, &format!("the label {key:?} is given twice, and the later one counts"));
            }
        }
        labels
    }

    /// Reads a scalar, and warns if there is one that `parse` does not take.
    fn parsed<T>(&mut self, tree: &Tree<'_>, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = tree.text().filter(|text| !text.is_empty())?;
        parse(text).or_else(|| {
            self.warn(tree, &format!("{text:?} is not {what}, and is ignored"));
            None
        })
    }

    pub fn port(&mut self, tree: &Tree<'_>) -> Option<u16> {
        if tree.text() == Some("0") {
            return None;
        }
        self.parsed(tree, "a port number", |text| {
            text.strip_suffix(".0").unwrap_or(text).parse().ok().filter(|_| !text.starts_with('0'))
        })
    }

    pub fn protocol(&mut self, tree: &Tree<'_>) -> Protocol {
        self.parsed(tree, "a protocol", Protocol::parse).unwrap_or(Protocol::Tcp)
    }

    pub fn address(&mut self, tree: &Tree<'_>) -> Option<IpAddr> {
        self.parsed(tree, "an IP address", |text| parse_address(text).ok())
    }
}

pub(super) fn name_in(tree: &Tree<'_>) -> Option<Name> {
    tree.text().filter(|text| !text.is_empty()).map(Name::from)
}
