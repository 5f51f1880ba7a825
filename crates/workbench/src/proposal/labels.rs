//! Chooses the labels that select a pod and its replicas, now and after a rollout.

use std::collections::BTreeSet;

use policy::{
    Labels, Name, Operator, PodSelector, Requirement, Selector,
    inventory::{Inventory, Workload},
};

use crate::words;

/// Labels that differ between a workload's pods, or between its rollouts.
const FLEETING: [&str; 14] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "batch.kubernetes.io/job-name",
    "chart",
    "controller-revision-hash",
    "controller-uid",
    "helm.sh/chart",
    "job-name",
    "pod-template-generation",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "service.istio.io/canonical-revision",
    "statefulset.kubernetes.io/pod-name",
];
/// Labels that a release changes. They are used only where they tell two workloads apart.
const VERSIONS: [&str; 2] = ["app.kubernetes.io/version", "version"];

/// Two pods of a workload that agree in these get the same selector.
pub(crate) fn lasting(labels: &Labels) -> Vec<&(Name, Name)> {
    labels.iter().filter(|(key, _)| !FLEETING.contains(&&**key)).collect()
}

/// The first of some choices that matches the fewest other workloads.
pub(super) fn selector(
    inventory: &Inventory,
    workload: &Workload,
    labels: &Labels,
    notes: &mut BTreeSet<String>,
) -> PodSelector {
    let with = |keep: &dyn Fn(&str, &Name) -> bool| -> Selector {
        let kept = labels.iter().filter(|(key, value)| keep(key, value));
        kept.map(|(key, value)| Requirement::equals(key.clone(), value.clone())).collect()
    };
    let is_revision =
        |other: &Workload| other.deployment().is_some() && other.deployment() == workload.deployment();
    let others = |selector: &Selector| {
        let others = inventory
            .workloads_in(&workload.id.namespace)
            .iter()
            .filter(|other| other.id != workload.id && !is_revision(other));
        Vec::from_iter(
            others.filter(|other| other.pods.iter().any(|other| selector.matches(&other.pod.labels))),
        )
    };
    let is_shared = |key: &str, value: &Name| {
        !FLEETING.contains(&key)
            && !VERSIONS.contains(&key)
            && workload.pods.iter().all(|each| each.pod.labels.get(key) == Some(value))
    };
    let choices = [
        with(&is_shared),
        with(&|key, value| is_shared(key, value) || workload.id.kind == "Job" && key.ends_with("job-name")),
        with(&|key, _| !FLEETING.contains(&key)),
    ];
    let usable = choices.into_iter().filter(|selector| !selector.requirements().is_empty());
    let pods = usable.min_by_key(|selector| others(selector).len()).unwrap_or_else(|| {
        notes.insert(format!(
            "{} has no stable label, so it is selected by those that it lacks: give it one",
            workload.id
        ));
        let pods = others(&Selector::default()).into_iter().flat_map(|other| &other.pods);
        let keys = pods.filter_map(|other| Some(lasting(&other.pod.labels).first()?.0.clone()));
        keys.map(|key| Requirement { key, operator: Operator::DoesNotExist }).collect()
    });
    if let also @ [_, ..] = &others(&pods)[..] {
        notes.insert(format!(
            "the selector for {} also matches {}",
            workload.id,
            words::some(also.iter().map(|other| &other.id))
        ));
    }
    PodSelector { namespaces: Selector::namespace(workload.id.namespace.clone()), pods }
}
