//! Gathers the objects of many documents into one cluster.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::Read,
    path::Path,
    sync::Arc,
};

use policy::{Cluster, Event, Id, Kind, Labels, Name};
use serde_json::Value;

use super::{Error, Found, Place, document, spelling};
use k8s::{
    DEFAULT_NAMESPACE,
    fault::Fault,
    objects::{ClusterNetworkPolicy, Namespace, NetworkPolicy, Node, Object, Pod},
};

#[derive(Debug, Default)]
pub struct Manifests {
    objects: BTreeMap<(Kind, Id), (Event, Place)>,
    /// The policies that are not enforced, or not as written, and what is probably a slip.
    pub warnings: Vec<Error>,
}

impl Manifests {
    /// Adds the documents of one stream. `file` is its name in errors.
    pub fn read(&mut self, file: &Path, reader: impl Read) -> Result<(), Error> {
        document::read(file, reader, |tree| Found::document(file, tree).each(&mut |found| self.add(found)))
    }

    /// Adds one object, or a list of them.
    pub fn add_value(&mut self, object: &Value) -> Result<(), Error> {
        Found::document(Path::new("value"), &object.into()).each(&mut |found| self.add(found))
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
            cluster.namespaces.entry(name.clone()).or_insert_with(|| implied_namespace(name));
        }
        cluster
    }

    /// How many objects of a kind were read, with or without a place in the model.
    pub fn count(&self, kind: Kind) -> usize {
        self.objects.keys().filter(|(other, _)| *other == kind).count()
    }

    fn add(&mut self, found: Found<'_>) -> Result<(), Error> {
        match found.recognise()? {
            Some(Kind::Namespace) => self.add_object::<Namespace>(found),
            Some(Kind::Node) => self.add_object::<Node>(found),
            Some(Kind::Pod) => self.add_object::<Pod>(found),
            Some(Kind::NetworkPolicy) => self.add_object::<NetworkPolicy>(found),
            Some(Kind::ClusterNetworkPolicy) => self.add_object::<ClusterNetworkPolicy>(found),
            None => {
                self.warnings.extend(found.foreign_policy());
                Ok(())
            }
        }
    }

    fn add_object<O: Object>(&mut self, found: Found<'_>) -> Result<(), Error> {
        let (id, model) = found.convert::<O>(&DEFAULT_NAMESPACE)?;
        if let Some(shortfall) = model.as_ref().and_then(O::unsupported) {
            self.warnings.push(found.error(&Fault::new(format!("{} {id}: {shortfall}", O::KIND))));
        }
        if let Some(key) = spelling::misnamed_namespace(O::KIND.as_str(), &id) {
            self.warnings.push(found.error(&Fault::at(key, spelling::NAMESPACE_RULE).under("metadata")));
        }
        let event = O::event(id.clone(), model.map(Arc::new));
        match self.objects.entry((O::KIND, id)) {
            Entry::Vacant(entry) => _ = entry.insert((event, found.place())),
            Entry::Occupied(entry) if entry.get().0 == event => {}
            Entry::Occupied(entry) => {
                let ((kind, id), (_, first)) = (entry.key(), entry.get());
                return Err(
                    found.error(&Fault::new(format!("{kind} {id} is defined differently at {first}")))
                );
            }
        }
        Ok(())
    }
}

pub(crate) fn implied_namespace(name: &Name) -> Arc<policy::Namespace> {
    Arc::new(policy::Namespace { id: Id::new("", name), labels: Labels::of_namespace(name, BTreeMap::new()) })
}
