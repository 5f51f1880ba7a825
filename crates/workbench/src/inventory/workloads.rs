//! Pods and controllers, and how they make up workloads.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use k8s::objects::Time;
use loader::{ObjectRef, kinds, spelling::METADATA_FIELDS, yaml::Tree};
use policy::{Id, Name, NamedPort, Precedence, names::deployment_of};

use super::{
    agent::agent_container,
    extractor::Extractor,
    model::{AgentContainer, Field, Instance, Workload, new_pod},
};

/// A StatefulSet's pods have labels of their own. Up to this many are made from its template.
const MAX_ORDINALS: u32 = 100;
/// From a pod to the top of its owners.
const MAX_OWNER_DEPTH: usize = 4;
const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";
const PORT_FIELDS: &[&str] = &["containerPort", "hostIP", "hostPort", "name", "protocol"];

/// A pod, or a controller's template for one.
#[derive(Clone)]
pub(super) struct Template {
    pub instance: Instance,
    pub agent: Option<AgentContainer>,
    owner: Option<ObjectRef>,
    /// It has finished, or is a ReplicaSet of an old revision.
    idle: bool,
    ordinals: Range<u32>,
}

impl Template {
    pub fn makes_the_pods_of(&self, other: &Self) -> bool {
        self.instance == other.instance
            && self.agent == other.agent
            && self.idle == other.idle
            && self.ordinals == other.ordinals
    }

    /// What the controller would make of it, with the labels that it would add.
    fn instances(&self, id: &ObjectRef) -> Vec<Instance> {
        let with = |name: &str, added: &[(&str, &str)]| {
            let mut instance = self.instance.clone();
            let mut labels = BTreeMap::from_iter(instance.pod.labels.iter().cloned());
            labels.extend(added.iter().map(|&(key, value)| (key.into(), value.into())));
            instance.pod.labels = labels.into();
            instance.pod.id.name = name.into();
            instance
        };
        let numbered = |ordinal: u32| {
            let (name, index) = (format!("{}-{ordinal}", id.name), ordinal.to_string());
            with(&name, &[(POD_NAME_LABEL, &name), (POD_INDEX_LABEL, &index)])
        };
        match &*id.kind {
            "StatefulSet" => self.ordinals.clone().map(numbered).collect(),
            "Job" | "CronJob" => {
                vec![with(&id.name, &[("job-name", &id.name), ("batch.kubernetes.io/job-name", &id.name)])]
            }
            _ => vec![self.instance.clone()],
        }
    }
}

impl Extractor<'_> {
    pub(super) fn pod(&mut self) -> Template {
        let (tree, status) = (self.tree, &self.tree["status"]);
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
        let (tree, spec) = (self.tree, &self.tree["spec"]);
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
        for (key, value) in spec["selector"]["matchLabels"].fields() {
            if template.instance.pod.labels.get(key).map(Name::as_str) != value.text().or(Some("")) {
                let message =
                    format!("its selector has a label {key:?} that its pod template does not match");
                self.warn(value, &message);
                break;
            }
        }
        let ordinals = replicas.filter(|_| self.id.kind == "StatefulSet").unwrap_or(1).clamp(1, MAX_ORDINALS);
        let is_old = self.id.kind == "ReplicaSet" && replicas == Some(0) && template.owner.is_some();
        let idle = self.id.kind == "Job" && ended || is_old;
        let agent = (self.id.kind == "DaemonSet").then(|| agent_container(written)).flatten();
        Some(Template { agent, idle, ordinals: first..first + ordinals, ..template })
    }

    /// What a pod and a pod template have in common.
    fn template(&mut self, tree: &Tree<'_>) -> Template {
        let spec = &tree["spec"];
        // Of the init containers only sidecars count, since the others have ended before any traffic.
        let is_sidecar = |container: &&Tree<'_>| container["restartPolicy"].text() == Some("Always");
        let sidecars = spec["initContainers"].items().iter().filter(is_sidecar);
        let (mut named, mut declared, mut host_ports) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for port in spec["containers"].items().iter().chain(sidecars).flat_map(|each| each["ports"].items()) {
            self.check_fields(port, PORT_FIELDS, "a container port");
            let protocol = self.protocol(&port["protocol"]);
            if let Some(number) = self.port(&port["containerPort"]) {
                declared.insert((protocol, number));
                let is_public = self.address(&port["hostIP"]).is_none_or(|address| !address.is_loopback());
                host_ports.extend(
                    self.port(&port["hostPort"]).filter(|_| is_public).map(|outer| (protocol, outer, number)),
                );
                named.extend(port["name"].name().map(|name| (NamedPort { protocol, name }, number)));
            }
        }
        let mut pod =
            new_pod(self.id.id(), self.labels(&tree["metadata"]["labels"]).into(), Vec::from_iter(named));
        pod.node = spec["nodeName"].name().unwrap_or_default();
        let owners = self.tree["metadata"]["ownerReferences"].items();
        let owner = owners.iter().find(|owner| owner["controller"].is_true()).and_then(|owner| {
            // A static pod's owner is its Node, which is no workload.
            let kind = owner["kind"].name().filter(|kind| kind != "Node")?;
            Some(ObjectRef { namespace: self.id.namespace.clone(), kind, name: owner["name"].name()? })
        });
        let host_network = spec["hostNetwork"].is_true();
        let nameservers = match spec["dnsPolicy"].text() {
            Some("Default") => Some(Vec::new()),
            Some("None") => Some(
                spec["dnsConfig"]["nameservers"]
                    .items()
                    .iter()
                    .filter_map(|each| self.address(each))
                    .collect(),
            ),
            _ => None,
        };
        let aliases = spec["hostAliases"].items().iter().flat_map(|alias| alias["hostnames"].items());
        let (declared, aliases) = (Vec::from_iter(declared), aliases.filter_map(Tree::name).collect());
        let instance = Instance { pod, host_network, declared, host_ports, nameservers, aliases };
        Template { instance, agent: None, owner, idle: false, ordinals: 0..1 }
    }
}

/// Each with where it was written, and the last layer that changed it.
type Templates = BTreeMap<ObjectRef, (Template, Field, usize)>;

/// Puts each pod under the last of its owners that is known. A controller's template is used where
/// it has no pod, and for the pods of an earlier layer that it would replace.
pub(super) fn group_by_owner(templates: &Templates) -> Vec<Workload> {
    let mut workloads = BTreeMap::<ObjectRef, (&Field, Vec<Instance>)>::new();
    let live = || templates.iter().filter(|(_, (template, ..))| !template.idle);
    for (id, (template, field, layer)) in live().filter(|(id, _)| id.kind == "Pod") {
        let top = top_owner(templates, id, template);
        let controller = templates.get(&top);
        if controller.is_none_or(|(.., later)| later <= layer) {
            let field = controller.map_or(field, |(_, field, _)| field);
            workloads.entry(top).or_insert((field, Vec::new())).1.push(template.instance.clone());
        }
    }
    // Those that are owned come last, so that they are used only for an owner that was not read.
    for owned in [false, true] {
        for (id, (template, field, _)) in live().filter(|(id, _)| id.kind != "Pod") {
            let top = top_owner(templates, id, template);
            if owned == (top != *id) {
                workloads.entry(top).or_insert_with(|| (field, template.instances(id)));
            }
        }
    }
    workloads.into_iter().map(|(id, (field, pods))| Workload { id, field: field.clone(), pods }).collect()
}

fn top_owner<'a>(templates: &'a Templates, id: &ObjectRef, mut template: &'a Template) -> ObjectRef {
    let mut top = id.clone();
    for _ in 0..MAX_OWNER_DEPTH {
        let Some(owner) = &template.owner else { break };
        let Some((next, ..)) = templates.get(owner) else {
            let hash = template.instance.pod.labels.get("pod-template-hash");
            let deployment = hash.and_then(|hash| deployment_of(&owner.kind, &owner.name, hash));
            let deployment =
                deployment.map(|name| ObjectRef::new("Deployment", &Id::new(&id.namespace, name)));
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
