//! The model of a cluster that manifest files describe, for enforcement.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s::{
    DEFAULT_NAMESPACE,
    fault::Fault,
    objects::{self, Namespace, Node, Pod},
};
use policy::{Cluster, Event, Id, Kind, Labels, Name};
use serde_json::Value;

use crate::{
    error::{Error, Position},
    loader::{Loader, Purpose},
    manifest::Manifest,
    object::Object,
    spelling::{NAMESPACE_RULE, misnamed_namespace},
};

#[derive(Debug, Default)]
pub struct Manifests {
    objects: BTreeMap<(Kind, Id), (Event, Position)>,
    /// The policies that are not enforced, or not as written, and what is probably a mistake.
    pub warnings: Vec<Error>,
}

/// Reads files, and the manifests in folders and their subfolders.
pub fn load(paths: &[PathBuf]) -> Result<Manifests, Error> {
    let mut manifests = Manifests::default();
    manifests.read_paths(paths, &|_| {})?;
    Ok(manifests)
}

impl Loader for Manifests {
    const PURPOSE: Purpose = Purpose::Enforce;

    fn namespace(&self) -> Name {
        DEFAULT_NAMESPACE
    }

    fn warnings(&mut self) -> &mut Vec<Error> {
        &mut self.warnings
    }

    fn add(&mut self, Object { manifest, id, policy }: &Object<'_>) -> Result<(), Error> {
        let Some(policy) = policy else {
            return match &*id.kind {
                "Namespace" => self.convert::<Namespace>(manifest),
                "Node" => self.convert::<Node>(manifest),
                "Pod" => self.convert::<Pod>(manifest),
                _ => Ok(()),
            };
        };
        let (kind, id) = (policy.kind(), &policy.id);
        self.warnings
            .extend(policy.fault.iter().map(|fault| manifest.error(format!("{kind} {id}: {fault}"))));
        self.insert(manifest, id, Event::Policy(id.clone(), Some(policy.clone().into())))
    }
}

impl Manifests {
    /// Adds one object, or a list of them.
    pub fn add_value(&mut self, object: &Value) -> Result<(), Error> {
        self.read_document(Path::new("value"), &object.into()).map(drop)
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
        cluster.settle_audits();
        cluster
    }

    /// How many objects of a kind were read, with or without a place in the model.
    pub fn count(&self, kind: Kind) -> usize {
        self.objects.keys().filter(|(other, _)| *other == kind).count()
    }

    /// A label or an address that is misread changes verdicts, so these are read as strictly as policies.
    fn convert<O: objects::Object>(&mut self, manifest: &Manifest<'_>) -> Result<(), Error> {
        let (id, model) = manifest.convert::<O>(&DEFAULT_NAMESPACE)?;
        if let Some(key) = misnamed_namespace(O::KIND.into_str(), &id) {
            self.warnings.push(manifest.fault(Fault::at(key, NAMESPACE_RULE).under("metadata")));
        }
        self.insert(manifest, &id, O::event(id.clone(), model.map(Arc::new)))
    }

    fn insert(&mut self, manifest: &Manifest<'_>, id: &Id, event: Event) -> Result<(), Error> {
        let kind = event.kind();
        let entry = self.objects.entry((kind, id.clone()));
        let (first, position) = entry.or_insert_with(|| (event.clone(), manifest.position()));
        if *first != event {
            return Err(manifest.error(format!("{kind} {id} is defined differently at {position}")));
        }
        Ok(())
    }
}

pub fn implied_namespace(name: &Name) -> Arc<policy::Namespace> {
    Arc::new(policy::Namespace { id: Id::new("", name), labels: Labels::of_namespace(name, BTreeMap::new()) })
}
