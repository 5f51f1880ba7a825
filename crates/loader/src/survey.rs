//! Reads a cluster once, from an API server or from files, for the commands that answer questions.
//!
//! Only policies are validated. Of any other object the survey takes what it can understand, and
//! warns of the rest.

mod entrances;
mod kinds;
mod policies;
mod reading;
mod services;
mod skipped;
mod validation;
mod workloads;

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use kinds::Scope;
pub(crate) use kinds::{KINDS, Known};
use policy::{
    Id, Interner, Kind, Name, Namespace, Node, Policy,
    inventory::{Endpoint, Entrance, Field, Gap, Inventory, Object, Service, Source},
};

use crate::yaml::Shape;

use self::{
    reading::{Reading, name_in},
    workloads::Template,
};
use crate::files::{self, Bounded, Error, Found, Place, document, implied_namespace};
use k8s::{fault::Fault, objects};

#[derive(Clone)]
pub struct Survey {
    /// For objects that name none.
    namespace: Name,
    /// An object of a later layer replaces that of an earlier one.
    layer: usize,
    /// Of all objects so far, also those of no interest.
    count: usize,
    entries: BTreeMap<Object, Entry>,
    pub(crate) gaps: Vec<Gap>,
    pub(crate) unread: Vec<&'static str>,
    pub warnings: Vec<Error>,
}

#[derive(Clone)]
struct Entry {
    item: Item,
    field: Field,
    /// The one that gave it, and the last in which it changed.
    layer: usize,
    changed: usize,
}

#[derive(Clone)]
enum Item {
    Namespace(Arc<Namespace>),
    Node(Arc<Node>),
    Policy(Arc<Policy>, Box<Source>),
    /// A pod, or a controller.
    Pods(Box<Template>),
    Service(Box<Service>),
    /// The name of a Service, and some of its endpoints.
    Slice(Name, Vec<Endpoint>),
    Entrance(Box<Entrance>),
}

impl Survey {
    pub fn new(namespace: Name) -> Self {
        Self {
            namespace,
            layer: 0,
            count: 0,
            entries: BTreeMap::new(),
            gaps: Vec::new(),
            unread: vec!["Secret"],
            warnings: Vec::new(),
        }
    }

    pub fn namespace(&self) -> &Name {
        &self.namespace
    }

    /// Lays files and folders over what has been read. `progress` is told of each file.
    /// It returns how many objects they had.
    pub fn load(&mut self, paths: &[PathBuf], progress: &dyn Fn(&Path)) -> Result<usize, Error> {
        self.layer += 1;
        let first = self.count;
        for path in paths {
            let before = self.count;
            files::for_each(std::slice::from_ref(path), &mut |name, file| {
                progress(name);
                self.read(name, Bounded::from(file))
            })?;
            self.warnings.extend((self.count == before).then(|| Error::new(path, None, "it has no object")));
        }
        Ok(self.count - first)
    }

    /// Adds the documents of one stream. `file` is its name in errors.
    pub fn read(&mut self, file: &Path, reader: impl Read) -> Result<(), Error> {
        let name = Name::from(file.to_string_lossy());
        document::read(file, reader, |document| {
            if name_in(&document["metadata"]["continue"]).is_some() {
                return Err(Error::new(
                    file,
                    document["metadata"]["continue"].line,
                    "this is only one page of a list",
                ));
            }
            let trees =
                if let Shape::List(items) = &document.shape { items } else { std::slice::from_ref(document) };
            trees.iter().try_for_each(|tree| {
                Found::document(file, tree).each(&mut |found| self.add(found, Some(&name)))
            })
        })
    }

    pub(crate) fn add(&mut self, found: Found<'_>, file: Option<&Name>) -> Result<(), Error> {
        let tree = found.tree;
        if let Some(warning) = skipped::kustomization(&found) {
            self.warnings.push(warning);
            return Ok(());
        }
        if found.kind.is_empty() && ["metadata", "spec", "items"].iter().all(|key| tree.get(key).is_none()) {
            // One warning for a file is enough.
            if self.warnings.last().is_none_or(|last| last.place.file != found.file) {
                self.warnings.push(found.error(&Fault::new("skipped, since it has no kind")));
            }
            return Ok(());
        }
        let modelled = found.recognise()?;
        self.count += 1;
        let Some((kind, namespaced)) = kinds::classify(&found, modelled) else {
            self.warnings.extend(skipped::check(&found)?);
            return Ok(());
        };
        let metadata = &tree["metadata"];
        let name = metadata["name"]
            .text()
            .or(metadata["generateName"].text().map(|name| name.trim_end_matches('-')));
        let namespace = if namespaced {
            name_in(&metadata["namespace"]).unwrap_or_else(|| self.namespace.clone())
        } else {
            Name::new()
        };
        let id = Object { namespace, kind: kind.into(), name: name.unwrap_or_default().into() };
        let mut reading = Reading { found, id, file: file.cloned(), warnings: &mut self.warnings };
        let item = match modelled {
            Some(Kind::NetworkPolicy) => Some(reading.policy::<objects::NetworkPolicy>()?),
            Some(Kind::ClusterNetworkPolicy) => Some(reading.policy::<objects::ClusterNetworkPolicy>()?),
            _ => reading.other(),
        };
        let (field, id) = (reading.field(String::new(), tree), reading.id);
        item.map_or(Ok(()), |item| {
            self.put(id, Entry { item, field, layer: self.layer, changed: self.layer }, &found)
        })
    }

    fn put(&mut self, id: Object, mut entry: Entry, found: &Found<'_>) -> Result<(), Error> {
        if let Some(old) = self.entries.get(&id) {
            let same = match (&old.item, &entry.item) {
                (Item::Namespace(old), Item::Namespace(new)) => old == new,
                (Item::Policy(old, _), Item::Policy(new, _)) => old == new,
                (Item::Pods(old), Item::Pods(new)) => old.makes_the_pods_of(new),
                _ => old.field == entry.field,
            };
            let first =
                Place { file: old.field.file.as_deref().unwrap_or_default().into(), line: old.field.line };
            match entry.item {
                _ if same => entry.changed = old.changed,
                _ if old.layer < entry.layer => {}
                Item::Policy(..) => {
                    return Err(found.error(&Fault::new(format!(
                        "{} {} is defined differently at {first}",
                        id.kind,
                        id.id()
                    ))));
                }
                _ => self
                    .warnings
                    .push(found.error(&Fault::new(format!("{id} replaces its definition at {first}")))),
            }
        }
        self.entries.insert(id, entry);
        Ok(())
    }

    pub fn finish(self) -> Inventory {
        let mut inventory = Inventory { gaps: self.gaps, unread: self.unread, ..Inventory::default() };
        let (mut templates, mut slices, mut pool) = (BTreeMap::new(), Vec::new(), Interner::default());
        for (object, Entry { item, field, changed, .. }) in self.entries {
            let cluster = &mut inventory.cluster;
            if !object.namespace.is_empty() && !cluster.namespaces.contains_key(&object.namespace) {
                cluster.namespaces.insert(object.namespace.clone(), implied_namespace(&object.namespace));
            }
            match item {
                Item::Namespace(namespace) => drop(cluster.namespaces.insert(object.name, namespace)),
                Item::Node(node) => drop(cluster.nodes.insert(object.name, node)),
                Item::Policy(policy, source) => {
                    inventory.sources.insert(object.id(), *source);
                    cluster.policies.insert(object.id(), policy);
                }
                Item::Pods(mut template) => {
                    pool.pod(&mut template.instance.pod);
                    templates.insert(object, (*template, field, changed));
                }
                Item::Service(service) => {
                    drop(inventory.services.insert(object.id(), Service { field, ..*service }))
                }
                Item::Slice(service, endpoints) => {
                    slices.push((Id::new(object.namespace, service), endpoints))
                }
                Item::Entrance(entrance) => {
                    drop(inventory.entrances.insert(object, Entrance { field, ..*entrance }))
                }
            }
        }
        for (id, endpoints) in slices {
            inventory.services.entry(id).and_modify(|service| service.endpoints.extend(endpoints));
        }
        inventory.workloads = workloads::gather(&templates);
        inventory
    }
}
