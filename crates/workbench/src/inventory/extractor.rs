//! Takes what can be understood of one object, and warns of the rest.
//!
//! It walks the tree, where the types of `k8s-openapi` would refuse a whole object for `containerPort: '80'`,
//! drop a misspelt field in silence, and know no lines.

use std::{collections::BTreeMap, net::IpAddr};

use loader::{
    Error, Object, ObjectRef,
    spelling::{self, check_label_text},
    yaml::{Shape, Tree},
};
use policy::{Name, Protocol, parse_address};

use super::model::Field;

pub(super) struct Extractor<'a> {
    pub object: &'a Object<'a>,
    pub tree: &'a Tree<'a>,
    pub id: &'a ObjectRef,
    /// `None` for an object from an API server.
    pub file: Option<Name>,
    pub warnings: &'a mut Vec<Error>,
}

impl Extractor<'_> {
    /// `None` if the object is skipped.
    pub fn check_metadata(&mut self) -> Option<()> {
        let metadata = &self.tree["metadata"];
        if self.id.name.is_empty() {
            self.warn(self.tree, "it has no metadata.name, and is skipped");
            return None;
        }
        if let Some(key) = spelling::misnamed_namespace(&self.id.kind, &self.id.id()) {
            self.warn(&metadata[key], spelling::NAMESPACE_RULE);
        }
        self.check_fields(metadata, spelling::METADATA_FIELDS, "metadata");
        if !["ConfigMap", "EndpointSlice"].contains(&&*self.id.kind) {
            self.check_fields(self.tree, spelling::OBJECT_FIELDS, "the object");
        }
        Some(())
    }

    pub fn field(&self, path: String, tree: &Tree<'_>) -> Field {
        Field { path, file: self.file.clone(), line: tree.line.or(self.tree.line) }
    }

    pub fn warn(&mut self, at: &Tree<'_>, message: &str) {
        self.warnings.push(self.object.warning(at, message));
    }

    /// A typo in these few places would change a verdict in silence.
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
            if let Err(fault) = check_label_text(key).and_then(|()| check_label_text(value)) {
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
        self.parsed(tree, "a protocol", |text| text.parse().ok()).unwrap_or_default()
    }

    pub fn address(&mut self, tree: &Tree<'_>) -> Option<IpAddr> {
        self.parsed(tree, "an IP address", |text| parse_address(text).ok())
    }
}
