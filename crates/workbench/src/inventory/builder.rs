//! Collects objects in layers, as `--with` lays files over a cluster.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s::{
    fault::decode,
    objects::{self, Object as _},
};
use loader::{Error, Loader, Object, ObjectRef, Position, Purpose, implied_namespace, kinds};
use policy::{Id, Interner, Labels, Name, Namespace, Node, Policy};

use super::{
    extractor::Extractor,
    model::{Field, Gap, Inventory, PolicySource, RoutingObject, Service, SliceEndpoint},
    workloads::{self, Template},
};

#[derive(Clone)]
pub struct InventoryBuilder {
    namespace: Name,
    /// The one being read. An object of a later layer replaces that of an earlier one.
    layer: usize,
    entries: BTreeMap<ObjectRef, Entry>,
    details: super::model::Details,
    pub(super) gaps: Vec<Gap>,
    pub(super) unread: Vec<&'static str>,
    pub(super) served: BTreeMap<&'static str, String>,
    pub warnings: Vec<Error>,
}

#[derive(Clone)]
struct Entry {
    item: Item,
    field: Field,
    /// Whether the current layer defines it, so that a second definition conflicts and does not replace it.
    is_in_current_layer: bool,
    /// The last layer that changed it. A controller that changed later than its pods replaces them.
    changed_in_layer: usize,
}

#[derive(Clone)]
enum Item {
    Namespace(Arc<Namespace>),
    Node(Arc<Node>),
    Policy(Arc<Policy>, Box<PolicySource>),
    /// A pod, or a controller.
    Pods(Box<Template>),
    Service(Box<Service>),
    /// The name of a Service, and some of its endpoints.
    EndpointSlice(Name, Vec<SliceEndpoint>),
    Routing(Box<RoutingObject>),
}

impl Loader for InventoryBuilder {
    const PURPOSE: Purpose = Purpose::Analyze;

    fn namespace(&self) -> Name {
        self.namespace.clone()
    }

    fn warnings(&mut self) -> &mut Vec<Error> {
        &mut self.warnings
    }

    fn pass_over(&mut self, manifest: &loader::Manifest<'_>) {
        self.details.pass_over(manifest);
    }

    fn add(&mut self, object: &Object<'_>) -> Result<(), Error> {
        self.insert(object, Some(object.manifest.file.to_string_lossy().into()))
    }
}

impl InventoryBuilder {
    /// `namespace` is for objects that name none.
    pub fn new(namespace: Name) -> Self {
        let (entries, details, gaps, served, warnings) = Default::default();
        Self { namespace, layer: 0, entries, details, gaps, unread: vec!["Secret"], served, warnings }
    }

    /// Lays files and folders over what has been read, and returns how many objects they had.
    /// `progress` is told of each file.
    pub fn add_layer(&mut self, paths: &[PathBuf], progress: &dyn Fn(&Path)) -> Result<usize, Error> {
        self.layer += 1;
        self.entries.values_mut().for_each(|entry| entry.is_in_current_layer = false);
        let counts = self.read_paths(paths, progress)?;
        let empty = paths.iter().zip(&counts).filter(|(_, count)| **count == 0);
        self.warnings.extend(empty.map(|(path, _)| Error::new(path, None, "it has no object")));
        Ok(counts.iter().sum())
    }

    /// `file` is `None` for an object from an API server.
    pub(super) fn insert(&mut self, object: &Object<'_>, file: Option<Name>) -> Result<(), Error> {
        let Object { manifest, id, .. } = object;
        let mut extractor = Extractor { object, tree: manifest.tree, id, file, warnings: &mut self.warnings };
        self.details.add(&mut extractor, self.layer);
        let Some(item) = Item::extract(&mut extractor) else { return Ok(()) };
        let field = extractor.field(String::new(), manifest.tree);
        let mut entry = Entry { item, field, is_in_current_layer: true, changed_in_layer: self.layer };
        match self.entries.get(id) {
            Some(old) if old.is_same(&entry) => entry.changed_in_layer = old.changed_in_layer,
            Some(Entry { field: Field { file, line, .. }, is_in_current_layer: true, .. }) => {
                let first = Position { file: file.as_deref().unwrap_or_default().into(), line: *line };
                if object.policy.is_some() {
                    return Err(manifest.error(format!(
                        "{} {} is defined differently at {first}",
                        id.kind,
                        id.id()
                    )));
                }
                self.warnings.push(manifest.error(format!("{id} replaces its definition at {first}")));
            }
            _ => {}
        }
        self.entries.insert(id.clone(), entry);
        Ok(())
    }

    pub fn finish(self) -> Inventory {
        let mut inventory =
            Inventory { gaps: self.gaps, unread: self.unread, served: self.served, ..Inventory::default() };
        let Inventory { cluster, sources, services, routing, .. } = &mut inventory;
        let (mut templates, mut slices, mut interner) = (BTreeMap::new(), Vec::new(), Interner::default());
        for (object, Entry { item, field, changed_in_layer, .. }) in self.entries {
            if !object.namespace.is_empty() {
                cluster.namespaces.entry(object.namespace.clone()).or_insert_with_key(implied_namespace);
            }
            match item {
                Item::Namespace(namespace) => _ = cluster.namespaces.insert(object.name, namespace),
                Item::Node(node) => _ = cluster.nodes.insert(object.name, node),
                Item::Policy(policy, source) => {
                    sources.insert(object.id(), *source);
                    cluster.policies.insert(object.id(), policy);
                }
                Item::Pods(mut template) => {
                    interner.pod(&mut template.instance.pod);
                    templates.insert(object, (*template, field, changed_in_layer));
                }
                Item::Service(service) => _ = services.insert(object.id(), Service { field, ..*service }),
                Item::EndpointSlice(name, endpoints) => {
                    slices.push((Id::new(object.namespace, name), endpoints))
                }
                Item::Routing(item) => _ = routing.insert(object, RoutingObject { field, ..*item }),
            }
        }
        for (id, endpoints) in slices {
            services.entry(id).and_modify(|service| service.endpoints.extend(endpoints));
        }
        Inventory { workloads: workloads::group_by_owner(&templates), details: self.details, ..inventory }
    }
}

impl Entry {
    fn is_same(&self, other: &Self) -> bool {
        match (&self.item, &other.item) {
            (Item::Namespace(ours), Item::Namespace(theirs)) => ours == theirs,
            (Item::Policy(ours, _), Item::Policy(theirs, _)) => ours == theirs,
            (Item::Pods(ours), Item::Pods(theirs)) => ours.makes_the_pods_of(theirs),
            _ => self.field == other.field,
        }
    }
}

impl Item {
    fn extract(extractor: &mut Extractor<'_>) -> Option<Self> {
        let Extractor { object, tree, id, .. } = *extractor;
        if let Some(policy) = &object.policy {
            return Some(Self::Policy(policy.clone().into(), extractor.policy_source(policy).into()));
        }
        // It is only in the details.
        if id.kind.ends_with("WebhookConfiguration") {
            return None;
        }
        extractor.check_metadata()?;
        Some(match &*id.kind {
            "Namespace" => {
                let labels = Labels::of_namespace(&id.name, extractor.labels(&tree["metadata"]["labels"]));
                Self::Namespace(Namespace { id: id.id(), labels }.into())
            }
            "Node" => {
                let node = decode::<objects::Node>(&tree.to_value());
                let node = node.and_then(|node| node.convert(&id.id()).map_err(|rejected| rejected.fault));
                let skip = |fault| extractor.warn(tree, &format!("it is skipped: {fault}"));
                Self::Node(node.map_err(skip).ok()??.into())
            }
            "Pod" => Self::Pods(extractor.pod().into()),
            kind if kinds::pod_template(tree).is_some() || kinds::is_controller(kind) => {
                Self::Pods(extractor.controller()?.into())
            }
            "Service" => Self::Service(extractor.service().into()),
            "EndpointSlice" => {
                let service = tree["metadata"]["labels"]["kubernetes.io/service-name"].name()?;
                Self::EndpointSlice(service, extractor.slice_endpoints())
            }
            _ => Self::Routing(extractor.routing_object().into()),
        })
    }
}
