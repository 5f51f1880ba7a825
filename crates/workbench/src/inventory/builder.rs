//! Collects objects in layers, as `--with` lays files over a cluster.

mod overlays;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s::{
    fault::decode,
    objects::{self, Object as _},
};
use loader::{
    Error, Exclude, Loader, Object, ObjectRef, Purpose, implied_namespace, kinds,
    repository::{self, Reading, Unknown},
    yaml::Tree,
};
use policy::{Id, Interner, Labels, Name, Namespace, Node, Policy, parse_address};

use super::{
    agent::changes_flags,
    extractor::Extractor,
    model::{Field, Gap, Inventory, PolicySource, RoutingObject, Service, SliceEndpoint},
    patches::{Completeness, PodPatch},
    unknown::GapSource,
    workloads::{self, Template},
};

#[derive(Clone)]
pub struct InventoryBuilder {
    namespace: Name,
    /// The one being read. An object of a later layer replaces that of an earlier one.
    layer: usize,
    entries: BTreeMap<ObjectRef, Entry>,
    details: super::model::Details,
    /// The names of the DaemonSets whose flags a patch may change. An empty one is any.
    patched_flags: BTreeSet<Name>,
    pub(super) gaps: Vec<Gap>,
    pub(super) unread: Vec<&'static str>,
    pub(super) served: BTreeMap<&'static str, String>,
    pub warnings: Vec<Error>,
    /// What is left out of folders.
    pub exclude: Vec<Exclude>,
}

#[derive(Clone)]
struct Entry {
    item: Item,
    field: Field,
    /// Whether the current layer defines it, so that a second definition conflicts and does not replace it.
    is_in_current_layer: bool,
    /// The last layer that changed it. A controller that changed later than its pods replaces them.
    changed_in_layer: usize,
    completeness: Completeness,
    /// For a partial pod or controller.
    patch: Option<Box<PodPatch>>,
    /// A hash of the manifest, for an item that cannot be compared.
    content: Option<u64>,
}

#[derive(Clone)]
enum Item {
    Namespace(Arc<Namespace>),
    /// With its external addresses.
    Node(Arc<Node>, Vec<IpAddr>),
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
        let (entries, details, gaps, served, warnings, exclude) = Default::default();
        Self {
            namespace,
            layer: 0,
            entries,
            patched_flags: BTreeSet::new(),
            details,
            gaps,
            unread: vec!["Secret"],
            served,
            warnings,
            exclude,
        }
    }

    /// Lays files and folders over what has been read, and returns how many objects they had.
    /// `progress` is told of each file.
    pub fn add_layer(&mut self, paths: &[PathBuf], progress: &dyn Fn(&Path)) -> Result<usize, Error> {
        self.layer += 1;
        self.entries.values_mut().for_each(|entry| entry.is_in_current_layer = false);
        let exclude = self.exclude.clone();
        let Reading { counts, unknown, patches } = repository::read(self, paths, &exclude, progress)?;
        unknown.into_iter().for_each(|unknown| self.add_gap(unknown));
        patches.iter().for_each(|patch| self.check_patch(patch));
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
        if matches!(&item, Item::Pods(pods) if id.kind == "DaemonSet" && pods.agent.is_none())
            && changes_flags(manifest.tree)
            && Completeness::of(&id.kind, manifest.tree) < Completeness::Whole
        {
            self.patched_flags.insert(id.name.clone());
        }
        let entry = Entry::new(object, item, field, self.layer);
        if let Some(entry) = self.reconcile(object, entry)? {
            self.entries.insert(id.clone(), entry);
        }
        Ok(())
    }

    fn add_gap(&mut self, Unknown { kind, id, cause, state }: Unknown) {
        let source = GapSource {
            namespace: id.namespace,
            name: id.name,
            file: cause.position.file.to_string_lossy().into(),
            line: cause.position.line,
            state,
            message: cause.message().into(),
        };
        let gap = Gap { kind, except: BTreeSet::new(), cause: cause.to_string(), source: Some(source) };
        if self.gaps.last() != Some(&gap) {
            self.gaps.push(gap);
        }
    }

    pub fn finish(self) -> Inventory {
        let mut inventory =
            Inventory { gaps: self.gaps, unread: self.unread, served: self.served, ..Inventory::default() };
        let Inventory { cluster, sources, services, routing, daemon_sets, external_addresses, .. } =
            &mut inventory;
        let (mut templates, mut slices, mut interner) = (BTreeMap::new(), Vec::new(), Interner::default());
        for (object, Entry { item, field, changed_in_layer, .. }) in self.entries {
            if !object.namespace.is_empty() {
                cluster.namespaces.entry(object.namespace.clone()).or_insert_with_key(implied_namespace);
            }
            match item {
                Item::Namespace(namespace) => _ = cluster.namespaces.insert(object.name, namespace),
                Item::Node(node, external) => {
                    external_addresses.extend(external);
                    cluster.nodes.insert(object.name, node);
                }
                Item::Policy(policy, source) => {
                    sources.insert(object.id(), *source);
                    cluster.policies.insert(object.id(), policy);
                }
                Item::Pods(mut template) => {
                    if let Some(mut agent) = template.agent.take() {
                        agent.has_more_env |=
                            ["", &object.name].iter().any(|name| self.patched_flags.contains(*name));
                        daemon_sets.insert(object.clone(), agent);
                    }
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
        for source in inventory.gaps.iter().filter_map(|gap| gap.source.as_ref()) {
            if !source.namespace.is_empty() {
                inventory
                    .cluster
                    .namespaces
                    .entry(source.namespace.clone())
                    .or_insert_with_key(implied_namespace);
            }
        }
        inventory.cluster.settle_audits();
        Inventory { workloads: workloads::group_by_owner(&templates), details: self.details, ..inventory }
    }
}

impl Entry {
    fn new(Object { manifest, id, .. }: &Object<'_>, item: Item, field: Field, layer: usize) -> Self {
        let (kind, tree, is_in_file) = (&*id.kind, manifest.tree, field.file.is_some());
        let completeness = if is_in_file { Completeness::of(kind, tree) } else { Completeness::Whole };
        let (patch, content) = match &item {
            Item::Pods(pods) if completeness < Completeness::Whole => {
                (Some(PodPatch::new(kind, tree, pods.instance.clone()).into()), None)
            }
            Item::Namespace(_) | Item::Policy(..) | Item::Pods(_) => (None, None),
            _ => (
                None,
                is_in_file.then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(tree.to_value())),
            ),
        };
        Self { item, field, is_in_current_layer: true, changed_in_layer: layer, completeness, patch, content }
    }

    fn is_same(&self, other: &Self) -> bool {
        match (&self.item, &other.item) {
            (Item::Namespace(ours), Item::Namespace(theirs)) => ours == theirs,
            (Item::Policy(ours, _), Item::Policy(theirs, _)) => ours == theirs,
            (Item::Pods(ours), Item::Pods(theirs)) => ours.makes_the_pods_of(theirs),
            _ => self.content == other.content,
        }
    }
}

impl Item {
    fn extract(extractor: &mut Extractor<'_>) -> Option<Self> {
        let Extractor { object, tree, id, .. } = *extractor;
        if let Some(policy) = &object.policy {
            let policy = extractor.undecoded(policy).unwrap_or_else(|| policy.clone());
            let source = extractor.policy_source(&policy);
            return Some(Self::Policy(policy.into(), source.into()));
        }
        // It is only in the details.
        if kinds::is_extension(&id.kind) {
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
                Self::Node(node.map_err(skip).ok()??.into(), external_addresses(tree))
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

fn external_addresses(node: &Tree<'_>) -> Vec<IpAddr> {
    let of_type = |wanted: &'static str| {
        let entries = node["status"]["addresses"].items().iter();
        let entries = entries.filter(move |entry| entry["type"].text() == Some(wanted));
        entries.filter_map(|entry| parse_address(entry["address"].text()?).ok())
    };
    of_type("ExternalIP").filter(|address| !of_type("InternalIP").any(|own| own == *address)).collect()
}
