//! Pods and controllers, and how they make up workloads.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use policy::{
    Id, Labels, Name, NamedPort, Phase, Pod, Precedence,
    inventory::{Field, Instance, Object, Workload, deployment_of},
};

use crate::yaml::Tree;

use super::{Reading, kinds, name_in};
use crate::files::spelling::METADATA_FIELDS;
use k8s::objects::Time;

/// A StatefulSet's pods have labels of their own. Up to this many are made from its template.
const MOST_ORDINALS: u32 = 100;
/// From a pod to the top of its owners.
const LONGEST_CHAIN: usize = 4;

/// A pod, or a controller's template for one.
#[derive(Clone)]
pub(super) struct Template {
    pub instance: Instance,
    owner: Option<Object>,
    /// It has finished, or is a ReplicaSet of an old revision.
    idle: bool,
    ordinals: std::ops::Range<u32>,
}

impl Template {
    pub fn makes_the_pods_of(&self, other: &Self) -> bool {
        self.instance == other.instance && self.idle == other.idle && self.ordinals == other.ordinals
    }

    /// What the controller would make of it, with the labels that it would add.
    fn instances(&self, id: &Object) -> Vec<Instance> {
        let with = |name: &str, added: &[(&str, &str)]| {
            let mut instance = self.instance.clone();
            let mut labels = BTreeMap::from_iter(instance.pod.labels.iter().cloned());
            labels.extend(added.iter().map(|&(key, value)| (key.into(), value.into())));
            instance.pod.labels = labels.into();
            instance.pod.id.name = name.into();
            instance
        };
        match &*id.kind {
            "StatefulSet" => (self.ordinals.clone())
                .map(|ordinal| {
                    let (name, index) = (format!("{}-{ordinal}", id.name), ordinal.to_string());
                    with(
                        &name,
                        &[
                            ("statefulset.kubernetes.io/pod-name", &name),
                            ("apps.kubernetes.io/pod-index", &index),
                        ],
                    )
                })
                .collect(),
            "Job" | "CronJob" => {
                vec![with(&id.name, &[("job-name", &id.name), ("batch.kubernetes.io/job-name", &id.name)])]
            }
            _ => vec![self.instance.clone()],
        }
    }
}

impl Reading<'_> {
    pub(super) fn pod(&mut self) -> Template {
        let (tree, status) = (self.found.tree, &self.found.tree["status"]);
        let mut template = self.template(tree);
        template.idle = matches!(status["phase"].text(), Some("Succeeded" | "Failed" | "Completed"));
        let listed = status["podIPs"].items().iter().map(|entry| &entry["ip"]).chain([&status["podIP"]]);
        let time = |tree: &Tree<'_>| tree.text().map_or(0, |text| Time::from(text.to_owned()).0);
        let conditions = status["conditions"].items();
        let sandbox = conditions.iter().find(|each| each["type"].text() == Some("PodReadyToStartContainers"));
        let pod = &mut template.instance.pod;
        pod.addresses =
            BTreeSet::from_iter(listed.filter_map(|entry| self.address(entry))).into_iter().collect();
        let metadata = &tree["metadata"];
        let uid = metadata["annotations"]["kubernetes.io/config.mirror"].text().or(metadata["uid"].text());
        pod.precedence = Precedence {
            recorded: None,
            not_terminating: metadata["deletionTimestamp"].is_null(),
            sandbox_changed: sandbox.map_or(0, |condition| time(&condition["lastTransitionTime"])),
            started: time(&status["startTime"]),
            uid: uid.unwrap_or_default().into(),
        };
        template
    }

    pub(super) fn controller(&mut self) -> Option<Template> {
        let (tree, spec) = (self.found.tree, &self.found.tree["spec"]);
        let written = kinds::pod_template(tree).or(spec.get("template"));
        let Some(written) = written.or(spec["jobTemplate"]["spec"].get("template")) else {
            self.warn(tree, "it has no pod template, and is skipped");
            return None;
        };
        let number = |tree: &Tree<'_>| tree.text()?.parse::<u32>().ok();
        let (first, replicas) =
            (number(&spec["ordinals"]["start"]).unwrap_or(0).min(1 << 31), number(&spec["replicas"]));
        let ended = tree["status"]["conditions"].items().iter().any(|condition| {
            matches!(condition["type"].text(), Some("Complete" | "Failed")) && condition["status"].is_true()
        });
        self.check_fields(written, &["metadata", "spec"], "the pod template");
        self.check_fields(&written["metadata"], METADATA_FIELDS, "the pod template's metadata");
        let template = self.template(written);
        let lacks = |(key, value): &&(_, Tree<'_>)| {
            template.instance.pod.labels.get(key as &Cow<'_, str>).map(|value| &**value)
                != value.text().or(Some(""))
        };
        if let Some((key, value)) = spec["selector"]["matchLabels"].fields().iter().find(lacks) {
            self.warn(
                value,
                &format!("its selector has a label {key:?} that its pod template does not match"),
            );
        }
        let ordinals =
            replicas.filter(|_| self.id.kind == "StatefulSet").unwrap_or(1).clamp(1, MOST_ORDINALS);
        let is_old = self.id.kind == "ReplicaSet" && replicas == Some(0) && template.owner.is_some();
        Some(Template {
            idle: self.id.kind == "Job" && ended || is_old,
            ordinals: first..first + ordinals,
            ..template
        })
    }

    /// What a pod and a pod template have in common.
    fn template(&mut self, tree: &Tree<'_>) -> Template {
        let spec = &tree["spec"];
        // Of the init containers only sidecars count, since the others have ended before any traffic.
        let sidecars = spec["initContainers"]
            .items()
            .iter()
            .filter(|each| each["restartPolicy"].text() == Some("Always"));
        let (mut named, mut declared, mut host_ports) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for port in spec["containers"].items().iter().chain(sidecars).flat_map(|each| each["ports"].items()) {
            self.check_fields(
                port,
                &["containerPort", "hostIP", "hostPort", "name", "protocol"],
                "a container port",
            );
            let protocol = self.protocol(&port["protocol"]);
            if let Some(number) = self.port(&port["containerPort"]) {
                declared.insert((protocol, number));
                host_ports.extend(self.port(&port["hostPort"]).map(|outer| (protocol, outer, number)));
                named.extend(name_in(&port["name"]).map(|name| (NamedPort { protocol, name }, number)));
            }
        }
        let pod = Pod {
            id: Id::new(&self.id.namespace, &self.id.name),
            node: name_in(&spec["nodeName"]).unwrap_or_default(),
            workload: Name::new(),
            labels: Labels::from(self.labels(&tree["metadata"]["labels"])),
            phase: Phase::Running,
            addresses: Default::default(),
            ports: Vec::from_iter(named).into(),
            precedence: Precedence::default(),
        };
        let owners = self.found.tree["metadata"]["ownerReferences"].items();
        let owner = owners.iter().find(|owner| owner["controller"].is_true()).and_then(|owner| {
            // A static pod's owner is its Node, which is no workload.
            let kind = name_in(&owner["kind"]).filter(|kind| kind != "Node")?;
            Some(Object { namespace: self.id.namespace.clone(), kind, name: name_in(&owner["name"])? })
        });
        let instance = Instance {
            pod,
            host_network: spec["hostNetwork"].is_true(),
            declared: Vec::from_iter(declared),
            host_ports,
        };
        Template { instance, owner, idle: false, ordinals: 0..1 }
    }
}

/// Each with its place and its layer.
type Templates = BTreeMap<Object, (Template, Field, usize)>;

/// Puts each pod under the last of its owners that is known. A controller's template stands in where
/// it has no pod, and for the pods of an earlier layer that it would replace.
pub(super) fn gather(templates: &Templates) -> Vec<Workload> {
    let mut workloads = BTreeMap::<Object, (&Field, Vec<Instance>)>::new();
    let live = || templates.iter().filter(|(_, (template, ..))| !template.idle);
    for (id, (template, field, layer)) in live().filter(|(id, _)| id.kind == "Pod") {
        let top = top(templates, id, template);
        let controller = templates.get(&top);
        if controller.is_none_or(|(.., later)| later <= layer) {
            let field = controller.map_or(field, |(_, field, _)| field);
            workloads.entry(top).or_insert((field, Vec::new())).1.push(template.instance.clone());
        }
    }
    // Those that are owned come last, so that they stand in only for an owner that was not read.
    for owned in [false, true] {
        for (id, (template, field, _)) in live().filter(|(id, _)| id.kind != "Pod") {
            let top = top(templates, id, template);
            if owned == (top != *id) {
                workloads.entry(top).or_insert_with(|| (field, template.instances(id)));
            }
        }
    }
    workloads.into_iter().map(|(id, (field, pods))| Workload { id, field: field.clone(), pods }).collect()
}

fn top<'a>(templates: &'a Templates, id: &Object, mut template: &'a Template) -> Object {
    let mut top = id.clone();
    for _ in 0..LONGEST_CHAIN {
        let Some(owner) = &template.owner else { break };
        let Some((next, ..)) = templates.get(owner) else {
            let hash = template.instance.pod.labels.get("pod-template-hash");
            let deployment = hash.and_then(|hash| deployment_of(&owner.kind, &owner.name, hash));
            let deployment = deployment.map(|name| Object::new("Deployment", &Id::new(&id.namespace, name)));
            return match deployment.filter(|deployment| templates.contains_key(deployment)) {
                Some(deployment) => deployment,
                None if top.kind == "Pod" || kinds::is_controller(&owner.kind) => owner.clone(),
                None => top,
            };
        };
        (top, template) = (owner.clone(), next);
    }
    top
}
