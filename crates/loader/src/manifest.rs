//! One object as it was written, with its file.

use std::{fmt::Display, path::Path};

use k8s::{
    fault::{Fault, decode},
    objects::Object,
};
use policy::{Id, Name};
use serde_json::Value;

use crate::{
    error::{Error, Position},
    spelling,
    yaml::{Shape, Tree},
};

#[derive(Clone, Copy)]
pub struct Manifest<'a> {
    pub file: &'a Path,
    pub tree: &'a Tree<'a>,
    pub api_version: &'a str,
    /// As it was spelt, or empty if there is none.
    pub kind: &'a str,
}

impl<'a> Manifest<'a> {
    pub(crate) fn new(file: &'a Path, tree: &'a Tree<'a>) -> Self {
        Self { file, tree, api_version: "", kind: "" }
    }

    /// Adds the object to `objects`, or each one of a `List`. The items of a typed list may leave out
    /// their version and kind.
    pub(crate) fn flatten(self, objects: &mut Vec<Self>) -> Result<(), Error> {
        let tree = self.tree;
        match &tree.shape {
            Shape::Null => return Ok(()),
            Shape::Fields(_) => self.check_keys(tree)?,
            _ => {
                let start: String = tree.to_value().to_string().chars().take(40).collect();
                let hint = if start.contains('\u{a0}') {
                    " (a no-break space, U+00A0, is no space in YAML)"
                } else {
                    ""
                };
                return Err(
                    self.error(format!("an object with fields is needed, and this reads as {start}{hint}"))
                );
            }
        }
        let api_version = tree["apiVersion"].text().unwrap_or(self.api_version);
        let kind = tree["kind"].text().unwrap_or(self.kind);
        let items = tree.get("items");
        let Some(kind) = kind.strip_suffix("List").filter(|rest| rest.is_empty() || items.is_some()) else {
            objects.push(Self { api_version, kind, ..self });
            return Ok(());
        };
        match items.map(|items| &items.shape) {
            Some(Shape::List(items)) => {
                items.iter().try_for_each(|tree| Self { tree, api_version, kind, ..self }.flatten(objects))
            }
            Some(Shape::Null) => Ok(()),
            _ => Err(self.fault(Fault::at("items", "a list is needed here"))),
        }
    }

    fn check_keys(&self, tree: &Tree<'_>) -> Result<(), Error> {
        let Some((key, field)) = tree.repeated_key() else { return Ok(()) };
        let hint =
            if std::ptr::eq(tree, self.tree) { " (between two documents, `---` is needed)" } else { "" };
        Err(self.error_at(field, format!("duplicate key {key:?}{hint}")))
    }

    /// It is an error if any key in it is given twice.
    pub(crate) fn value(&self) -> Result<Value, Error> {
        let mut open = vec![self.tree];
        while let Some(tree) = open.pop() {
            self.check_keys(tree)?;
            open.extend(tree.children());
        }
        Ok(self.tree.to_value())
    }

    /// Converts it as the agent converts what it watches. No API server has checked the object, so what
    /// the agent would not understand is an error. It is in `namespace` unless it names one.
    pub(crate) fn convert<O: Object>(&self, namespace: &Name) -> Result<(Id, Option<O::Model>), Error> {
        let value = self.value()?;
        let convert = || {
            if !O::API_VERSIONS.contains(&self.api_version) {
                let message = format!(
                    "a {} needs {}, not {:?}",
                    O::KIND,
                    O::API_VERSIONS.join(" or "),
                    self.api_version
                );
                return Err(Fault::at("apiVersion", message));
            }
            spelling::check(&value)?;
            let object: O = decode(&value)?;
            let id = object.id_in(namespace);
            if id.name.is_empty() {
                return Err(Fault::at("name", "missing").under("metadata"));
            }
            let model = object.convert(&id).map_err(|rejected| rejected.fault)?;
            Ok((id, model))
        };
        convert().map_err(|fault| self.fault(fault))
    }

    pub(crate) fn position(&self) -> Position {
        Position { file: self.file.into(), line: self.tree.line }
    }

    /// An error on the object's first line.
    pub fn error(&self, message: impl Display) -> Error {
        self.fault(Fault::new(message))
    }

    pub fn error_at(&self, field: &Tree<'_>, message: impl Display) -> Error {
        Error::new(self.file, field.line.or(self.tree.line), message)
    }

    pub fn fault(&self, fault: Fault) -> Error {
        Error::new(self.file, self.tree.line_of(&fault.path), fault)
    }
}
