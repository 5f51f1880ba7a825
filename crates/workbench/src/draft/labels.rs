//! Chooses the labels that select a pod and its replicas, now and after a rollout.

use std::collections::BTreeSet;

use policy::{Labels, Name, Operator, PodSelector, Requirement, Selector};

use crate::{
    describe,
    inventory::{Inventory, VOLATILE_LABELS, Workload},
};

/// Labels that a release changes. They are used only where they tell two workloads apart.
const VERSION_LABELS: [&str; 2] = ["app.kubernetes.io/version", "version"];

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
    let neighbours = inventory.workloads_in(&workload.id.namespace).iter();
    let neighbours = neighbours.filter(|other| other.id != workload.id && !is_revision(other));
    let others = |selector: &Selector| {
        let is_match = |other: &&Workload| other.pods.iter().any(|each| selector.matches(&each.pod.labels));
        Vec::from_iter(neighbours.clone().filter(is_match))
    };
    let is_shared = |key: &str, value: &Name| {
        !VOLATILE_LABELS.contains(&key)
            && !VERSION_LABELS.contains(&key)
            && workload.pods.iter().all(|each| each.pod.labels.get(key) == Some(value))
    };
    let choices = [
        with(&is_shared),
        with(&|key, value| is_shared(key, value) || workload.id.kind == "Job" && key.ends_with("job-name")),
        with(&|key, _| !VOLATILE_LABELS.contains(&key)),
    ];
    let usable = choices.into_iter().filter(|selector| !selector.requirements().is_empty());
    let pods = usable.min_by_key(|selector| others(selector).len()).unwrap_or_else(|| {
        notes.insert(format!(
            "{} has no stable label, so it is selected by those that it lacks: give it one",
            workload.id
        ));
        let pods = others(&Selector::default()).into_iter().flat_map(|other| &other.pods);
        let keys = pods.filter_map(|other| Some(other.stable_labels().first()?.0.clone()));
        keys.map(|key| Requirement { key, operator: Operator::DoesNotExist }).collect()
    });
    if let also @ [_, ..] = &others(&pods)[..] {
        let also = describe::first_few(also.iter().map(|other| &other.id));
        notes.insert(format!("the selector for {} also matches {also}", workload.id));
    }
    PodSelector { namespaces: Selector::namespace(workload.id.namespace.clone()), pods }
}
