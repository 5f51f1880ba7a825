//! Finds the objects in a document, and says which of the model's kinds each is.

use std::path::Path;

use policy::{Id, Kind, Name};
use serde_json::Value;

use crate::yaml::{Shape, Tree};

use super::{Error, Place, spelling};
use k8s::{
    fault::{Fault, decode},
    objects::{ClusterNetworkPolicy, NetworkPolicy, Object},
};

#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    pub file: &'a Path,
    pub tree: &'a Tree<'a>,
    pub version: &'a str,
    /// Empty if it has none.
    pub kind: &'a str,
}

impl<'a> Found<'a> {
    pub fn document(file: &'a Path, tree: &'a Tree<'a>) -> Self {
        Self { file, tree, version: "", kind: "" }
    }

    /// Calls `visit` with the object, or with each one of a list. The items of a typed list may leave
    /// out their version and kind.
    pub fn each(self, visit: &mut dyn FnMut(Self) -> Result<(), Error>) -> Result<(), Error> {
        let tree = self.tree;
        match &tree.shape {
            Shape::Null => return Ok(()),
            Shape::Fields(_) => self.check_keys(tree)?,
            _ => {
                let start: String = tree.to_value().to_string().chars().take(40).collect();
                return Err(self.error(&Fault::new(format!(
                    "an object with fields is needed, and this reads as {start}"
                ))));
            }
        }
        let version = tree["apiVersion"].text().unwrap_or(self.version);
        let kind = tree["kind"].text().unwrap_or(self.kind);
        let items = tree.get("items");
        let Some(kind) = kind.strip_suffix("List").filter(|rest| rest.is_empty() || items.is_some()) else {
            return visit(Self { version, kind, ..self });
        };
        match items.map(|items| &items.shape) {
            Some(Shape::List(items)) => {
                items.iter().try_for_each(|tree| Self { tree, version, kind, ..self }.each(visit))
            }
            Some(Shape::Null) => Ok(()),
            _ => Err(self.error(&Fault::at("items", "a list is needed here"))),
        }
    }

    fn check_keys(&self, tree: &Tree<'_>) -> Result<(), Error> {
        let Some((key, field)) = tree.repeated_key() else { return Ok(()) };
        let hint =
            if std::ptr::eq(tree, self.tree) { " (between two documents, `---` is needed)" } else { "" };
        Err(Error::new(self.file, field.line, format!("duplicate key {key:?}{hint}")))
    }

    /// It is an error if any key in it is given twice.
    pub fn value(&self) -> Result<Value, Error> {
        let mut open = vec![self.tree];
        while let Some(tree) = open.pop() {
            self.check_keys(tree)?;
            open.extend(tree.children());
        }
        Ok(self.tree.to_value())
    }

    pub fn place(&self) -> Place {
        Place { file: self.file.into(), line: self.tree.line }
    }

    pub fn error(&self, fault: &Fault) -> Error {
        Error::new(self.file, self.tree.line_of(&fault.path), fault)
    }

    /// `None` for a kind that is not of the model, and an error for what looks like a slip.
    pub fn recognise(&self) -> Result<Option<Kind>, Error> {
        let Self { tree, version, kind, .. } = *self;
        let refuse = |message: String| Err(self.error(&Fault::at("kind", message)));
        if kind.is_empty() {
            let mut fields = Vec::from_iter(tree.fields().iter().map(|(key, _)| key));
            fields.sort_unstable();
            return refuse(format!(
                "missing among the fields {fields:?}, so this is not a Kubernetes object"
            ));
        }
        if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return refuse(format!("{kind:?} must be ASCII letters and digits"));
        }
        let known = Kind::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(kind));
        let built_in = !version.contains('.')
            || version.to_ascii_lowercase().trim_start_matches("policy.").starts_with("networking.k8s.io");
        if let Some(known) = known.filter(|_| built_in) {
            return if known.as_str() == kind {
                Ok(Some(known))
            } else {
                refuse(format!("{kind:?} is spelt {known}"))
            };
        }
        // Only a policy has these fields, so its kind or version is misspelt.
        for (fields, meant, wanted) in [
            (&["tier", "subject"][..], Kind::ClusterNetworkPolicy, ClusterNetworkPolicy::API_VERSION),
            (&["podSelector"], Kind::NetworkPolicy, NetworkPolicy::API_VERSION),
        ] {
            if fields.iter().all(|field| tree["spec"].get(field).is_some())
                && (known.is_some() || version == wanted)
            {
                return refuse(format!("{kind:?} of {version:?} is not {meant} of {wanted}"));
            }
        }
        Ok(None)
    }

    /// The warning for another API's network policy, of a kind that was not recognised.
    pub fn foreign_policy(&self) -> Option<Error> {
        let Self { version, kind, .. } = self;
        kind.ends_with("NetworkPolicy")
            .then(|| self.error(&Fault::new(format!("{kind} of {version} is not enforced"))))
    }

    /// No API server has checked the object, so what one would refuse is an error. It is in
    /// `namespace` unless it names one.
    pub fn convert<O: Object>(&self, namespace: &Name) -> Result<(Id, Option<O::Model>), Error> {
        let value = self.value()?;
        let convert = || {
            if self.version != O::API_VERSION {
                let message = format!("a {} needs {}, not {:?}", O::KIND, O::API_VERSION, self.version);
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
        convert().map_err(|fault| self.error(&fault))
    }
}
