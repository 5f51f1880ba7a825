//! Tells a partial object from a whole one, and what a patch would change.

use std::collections::{BTreeMap, BTreeSet};

use loader::{kinds, yaml::Tree};
use policy::Name;

use super::model::Instance;

/// Of two definitions of one object, the lesser is a patch of the other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Completeness {
    /// With some of what an API server demands.
    Partial {
        selector: bool,
        labels: bool,
        images: bool,
    },
    Whole,
}

impl Completeness {
    pub fn of(kind: &str, tree: &Tree<'_>) -> Self {
        let (spec, template) = (&tree["spec"], pod_of(kind, tree));
        let containers = template["spec"]["containers"].items();
        let selector = !spec["selector"].is_null();
        let labels = !template["metadata"]["labels"].fields().is_empty();
        let images = !containers.is_empty() && containers.iter().all(|each| each.get("image").is_some());
        let is_whole = match kind {
            // A pod that runs somewhere is no patch, however little of it is given.
            "Pod" => images || !spec["nodeName"].is_null() || !tree["status"].is_null(),
            "Job" | "CronJob" => images && !template["spec"]["restartPolicy"].is_null(),
            "Service" => {
                let needs_no_port =
                    spec["clusterIP"].text() == Some("None") || !spec["externalName"].is_null();
                needs_no_port || !spec["ports"].items().is_empty()
            }
            _ if kinds::is_controller(kind) || kinds::pod_template(tree).is_some() => {
                selector && labels && images
            }
            _ => true,
        };
        if is_whole { Self::Whole } else { Self::Partial { selector, labels, images } }
    }
}

/// A pod itself, or a controller's template.
fn pod_of<'a>(kind: &str, tree: &'a Tree<'a>) -> &'a Tree<'a> {
    if kind == "Pod" { tree } else { &tree["spec"].get("jobTemplate").unwrap_or(tree)["spec"]["template"] }
}

/// What a partial object says of its pods.
#[derive(Clone)]
pub(super) struct PodPatch {
    instance: Instance,
    /// A null deletes a label.
    deleted: Vec<Name>,
    sets_host_network: bool,
}

impl PodPatch {
    /// `instance` is what was extracted from `tree`.
    pub fn new(kind: &str, tree: &Tree<'_>, instance: Instance) -> Self {
        let pod = pod_of(kind, tree);
        let deleted = pod["metadata"]["labels"].fields().iter().filter(|(_, value)| value.is_null());
        let deleted = deleted.map(|(key, _)| key.as_ref().into()).collect();
        Self { instance, deleted, sets_host_network: pod["spec"].get("hostNetwork").is_some() }
    }

    /// As a strategic merge does: labels merge by their keys, and ports by their numbers.
    pub fn apply(&self, base: &Instance) -> Instance {
        let (patch, mut merged) = (&self.instance, base.clone());
        let mut labels = BTreeMap::from_iter(base.pod.labels.iter().chain(patch.pod.labels.iter()).cloned());
        labels.retain(|key, _| !self.deleted.contains(key));
        merged.pod.labels = labels.into();
        let is_renamed = |number: u16| patch.pod.ports.iter().any(|(_, other)| *other == number);
        let kept = base.pod.ports.iter().filter(|(_, number)| !is_renamed(*number));
        merged.pod.ports =
            Vec::from_iter(BTreeSet::from_iter(kept.chain(patch.pod.ports.iter()).cloned())).into();
        merged.declared =
            Vec::from_iter(BTreeSet::from_iter(base.declared.iter().chain(&patch.declared).copied()));
        merged.host_ports.extend(patch.host_ports.iter().filter(|port| !base.host_ports.contains(port)));
        if self.sets_host_network {
            merged.host_network = patch.host_network;
        }
        merged
    }
}

/// Whether a patch can change a verdict, apart from what [`PodPatch`] finds in a partial object.
pub(super) fn changes_meaning(kind: &str, body: &Tree<'_>) -> bool {
    let fields: &[&str] = match kind {
        "NetworkPolicy" | "ClusterNetworkPolicy" => &["spec", "namespace", "podfence~1audit"],
        "Service" => &["spec", "namespace"],
        "Namespace" | "Node" => &["labels"],
        _ => &["labels", "ports", "hostNetwork", "namespace"],
    };
    let mut paths = body.items().iter().filter_map(|operation| operation["path"].text());
    let is_set = match kind {
        "Namespace" | "Node" => !body["metadata"]["labels"].is_null(),
        _ => fields.contains(&"spec") && !body["spec"].is_null(),
    };
    // An operation may set the whole of `metadata` or of `annotations`.
    let values = body.items().iter().map(|operation| &operation["value"]);
    let mut annotations = values.chain([&body["metadata"]]).flat_map(|tree| [tree, &tree["annotations"]]);
    is_set
        || annotations.any(|tree| tree.get("podfence/audit").is_some())
        || !body["$patch"].is_null()
        || paths.any(|path| path.split('/').any(|step| fields.contains(&step)))
}
