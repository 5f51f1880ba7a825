//! Gathers the objects of many documents into one cluster.
//!
//! No API server has checked them, so what it would refuse is an error here.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::Read,
    path::Path,
    sync::Arc,
};

use policy::{Cluster, Event, Id, Kind, Labels};
use serde_json::Value;

use super::{
    Error, Place,
    document::{self, Lines},
    spelling,
};
use crate::{
    fault::{Fault, Step, decode},
    objects::{ClusterNetworkPolicy, Namespace, NetworkPolicy, Node, Object, Pod},
};

#[derive(Debug, Default)]
pub struct Manifests {
    objects: BTreeMap<(Kind, Id), (Event, Place)>,
    /// The policies that are not enforced, or not as written.
    pub warnings: Vec<Error>,
}

/// Where an object stands.
struct Site<'a> {
    file: &'a Path,
    lines: &'a Lines,
    path: Vec<Step>,
}

impl Site<'_> {
    fn error(&self, fault: &Fault) -> Error {
        Error::new(self.file, self.lines.find(&[&self.path[..], &fault.path].concat()), fault)
    }
}

impl Manifests {
    /// Adds the documents of one stream. `file` is its name in errors.
    pub fn read(&mut self, file: &Path, reader: impl Read) -> Result<(), Error> {
        document::read(file, reader, |document| {
            self.add(&document.value, None, &Site { file, lines: &document.lines, path: Vec::new() })
        })
    }

    /// Adds one object, or a list of them.
    pub fn add_value(&mut self, object: &Value) -> Result<(), Error> {
        self.add(object, None, &Site { file: Path::new("value"), lines: &Lines::default(), path: Vec::new() })
    }

    /// The model of exactly the objects that were read.
    pub fn declared(&self) -> Cluster {
        let mut cluster = Cluster::default();
        self.objects.values().for_each(|(event, _)| cluster.apply(event.clone()));
        cluster
    }

    /// The model, in which a namespace that has pods and no object gets its name label alone.
    pub fn cluster(&self) -> Cluster {
        let mut cluster = self.declared();
        for Id { namespace: name, .. } in cluster.pods.keys() {
            let implied = || {
                Arc::new(policy::Namespace {
                    id: Id::new("", name),
                    labels: Labels::of_namespace(name, BTreeMap::new()),
                })
            };
            cluster.namespaces.entry(name.clone()).or_insert_with(implied);
        }
        cluster
    }

    /// How many objects of a kind were read, with or without a place in the model.
    pub fn count(&self, kind: Kind) -> usize {
        self.objects.keys().filter(|(other, _)| *other == kind).count()
    }

    /// `listed` is the version and kind that the items of a typed list may leave out.
    fn add(&mut self, object: &Value, listed: Option<(&str, &str)>, site: &Site<'_>) -> Result<(), Error> {
        let refuse = |field: &str, message: String| Err(site.error(&Fault::at(field, message)));
        if object.is_null() {
            return Ok(());
        }
        if !object.is_object() {
            let start: String = object.to_string().chars().take(40).collect();
            return Err(site
                .error(&Fault::new(format!("an object with fields is needed, and this reads as {start}"))));
        }
        let version =
            object["apiVersion"].as_str().or(listed.map(|(version, _)| version)).unwrap_or_default();
        let Some(kind) =
            object["kind"].as_str().or(listed.map(|(_, kind)| kind)).filter(|kind| !kind.is_empty())
        else {
            let fields: Vec<_> = object.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
            return refuse(
                "kind",
                format!("missing among the fields {fields:?}, so this is not a Kubernetes object"),
            );
        };
        if let Some(item_kind) =
            kind.strip_suffix("List").filter(|rest| rest.is_empty() || object.get("items").is_some())
        {
            let items = match object.get("items") {
                Some(Value::Array(items)) => items,
                Some(Value::Null) => return Ok(()),
                _ => return refuse("items", "a list is needed here".into()),
            };
            return items.iter().enumerate().try_for_each(|(index, item)| {
                let path = [&site.path[..], &[Step::Field("items".into()), Step::Index(index)]].concat();
                self.add(item, Some((version, item_kind)), &Site { path, ..*site })
            });
        }

        if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return refuse("kind", format!("{kind:?} must be ASCII letters and digits"));
        }
        let known = Kind::ALL.into_iter().find(|known| known.as_str().eq_ignore_ascii_case(kind));
        let built_in = !version.contains('.')
            || version.to_ascii_lowercase().trim_start_matches("policy.").starts_with("networking.k8s.io");
        match known.filter(|_| built_in) {
            Some(known) if known.as_str() != kind => refuse("kind", format!("{kind:?} is spelt {known}")),
            Some(Kind::Namespace) => self.add_object::<Namespace>(object, version, site),
            Some(Kind::Node) => self.add_object::<Node>(object, version, site),
            Some(Kind::Pod) => self.add_object::<Pod>(object, version, site),
            Some(Kind::NetworkPolicy) => self.add_object::<NetworkPolicy>(object, version, site),
            Some(Kind::ClusterNetworkPolicy) => {
                self.add_object::<ClusterNetworkPolicy>(object, version, site)
            }
            // Only a cluster-wide policy has these fields, so its kind or version is misspelt.
            None if ["tier", "subject"].iter().all(|field| object["spec"].get(field).is_some())
                && (known.is_some() || version == ClusterNetworkPolicy::API_VERSION) =>
            {
                let wanted = ClusterNetworkPolicy::API_VERSION;
                refuse("kind", format!("{kind:?} of {version:?} is not ClusterNetworkPolicy of {wanted}"))
            }
            // Only a policy has this field, so its kind or version is misspelt.
            None if object["spec"].get("podSelector").is_some()
                && (known.is_some() || version == NetworkPolicy::API_VERSION) =>
            {
                refuse(
                    "kind",
                    format!("{kind:?} of {version:?} is not NetworkPolicy of {}", NetworkPolicy::API_VERSION),
                )
            }
            None => {
                if kind.ends_with("NetworkPolicy") {
                    self.warnings
                        .push(site.error(&Fault::new(format!("{kind} of {version} is not enforced"))));
                }
                Ok(())
            }
        }
    }

    fn add_object<O: Object>(&mut self, object: &Value, version: &str, site: &Site<'_>) -> Result<(), Error> {
        let (id, model) = convert::<O>(object, version).map_err(|fault| site.error(&fault))?;
        if let Some(shortfall) = model.as_ref().and_then(O::shortfall) {
            self.warnings.push(site.error(&Fault::new(format!("{} {id}: {shortfall}", O::KIND))));
        }
        let event = O::event(id.clone(), model.map(Arc::new));
        match self.objects.entry((O::KIND, id)) {
            Entry::Vacant(entry) => {
                _ = entry.insert((event, Place { file: site.file.into(), line: site.lines.find(&site.path) }))
            }
            Entry::Occupied(entry) if entry.get().0 == event => {}
            Entry::Occupied(entry) => {
                let ((kind, id), (_, first)) = (entry.key(), entry.get());
                return Err(site.error(&Fault::new(format!("{kind} {id} is defined differently at {first}"))));
            }
        }
        Ok(())
    }
}

fn convert<O: Object>(value: &Value, version: &str) -> Result<(Id, Option<O::Model>), Fault> {
    if version != O::API_VERSION {
        return Err(Fault::at(
            "apiVersion",
            format!("a {} needs {}, not {version:?}", O::KIND, O::API_VERSION),
        ));
    }
    spelling::check(value)?;
    let object: O = decode(value)?;
    let id = object.id();
    if id.name.is_empty() {
        return Err(Fault::at("name", "missing").under("metadata"));
    }
    let model = object.convert(&id).map_err(|rejected| rejected.fault)?;
    Ok((id, model))
}
