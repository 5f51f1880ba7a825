//! An end that is given by its labels, as `shop/app=web,tier=front`.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use loader::implied_namespace;
use policy::{
    Id, NAMESPACE_NAME_LABEL, Name, Pod, Selector,
    names::{is_dns_label, is_label_value, is_qualified_name},
};

use super::{
    endpoint::{Endpoint, Member},
    resolver::{NoAnswer, Resolver, split_labels},
};
use crate::{
    addressing::Family,
    cluster_names::SYSTEM,
    inventory::{Instance, Inventory, Workload, new_pod},
    limits::close_past_budgets,
    pod_classes::pod_selectors,
};

/// Gives the inventory the namespaces of the pods that may have to be assumed for these ends, and closes the policies that
/// would be past a limit for them. It returns a warning for each.
pub fn admit_absent_pods(inventory: &mut Inventory, ends: &[&str], default: &str) -> Vec<String> {
    let pods = ends.iter().unique().filter_map(|text| {
        let (namespace, labels) = split_labels(text)?;
        Some(new_pod(Id::new(namespace.unwrap_or(default), labels), parse(labels).ok()?.into(), Vec::new()))
    });
    let pods = Vec::from_iter(pods);
    for name in pods.iter().map(|pod| &*pod.id.namespace).chain([SYSTEM]) {
        inventory.cluster.namespaces.entry(name.into()).or_insert_with_key(implied_namespace);
    }
    let is_absent = |pod: &Pod| {
        let mut others = inventory.workloads_in(&pod.id.namespace).iter().flat_map(|workload| &workload.pods);
        !others.any(|other| pod.labels.iter().all(|(key, value)| other.pod.labels.get(key) == Some(value)))
    };
    let absent = Vec::from_iter(pods.into_iter().filter(is_absent));
    if absent.is_empty() { Vec::new() } else { close_past_budgets(inventory, absent) }
}

/// One slip of the keyboard apart, and not just another number.
pub(super) fn is_near(given: &str, known: &str) -> bool {
    let letters = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    given.len() > 2 && strsim::osa_distance(given, known) == 1 && letters(given) != letters(known)
}

/// What an absent pod's namespace or label may be a typo for. One that a policy names is none.
pub(crate) fn misspelling(inventory: &Inventory, pod: &Pod) -> Option<String> {
    let selectors =
        pod_selectors(&inventory.cluster).flat_map(|selector| [&selector.namespaces, &selector.pods]);
    let selected = selectors
        .flat_map(Selector::requirements)
        .flat_map(|each| each.operator.values().into_iter().flatten().map(|value| (&*each.key, &**value)));
    let pods = inventory.workloads.iter().flat_map(|workload| &workload.pods).map(|each| &each.pod);
    let known = BTreeSet::from_iter(selected.chain(pods.flat_map(labels_of)));
    let mut unknown = labels_of(pod).filter(|label| !known.contains(label));
    unknown.find_map(|(key, value)| {
        let is_meant =
            |(k, v): &&(&str, &str)| *k == key && is_near(value, v) || *v == value && is_near(key, k);
        known.iter().find(is_meant).map(|(k, v)| format!("{key}={value} may be a typo for {k}={v}"))
    })
}

fn labels_of(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    pod.labels
        .iter()
        .map(|(key, value)| (&**key, &**value))
        .chain([(NAMESPACE_NAME_LABEL, &*pod.id.namespace)])
}

fn parse(text: &str) -> Result<BTreeMap<Name, Name>, NoAnswer> {
    let mut labels = BTreeMap::new();
    for label in text.split(',') {
        let pair = label.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
        let pair = pair.filter(|(key, value)| is_qualified_name(key) && is_label_value(value));
        let (key, value) =
            pair.ok_or_else(|| NoAnswer(format!("{label:?} is not a label such as app=web")))?;
        if labels.insert(key.into(), value.into()).is_some() {
            return Err(NoAnswer(format!("the label {key:?} is given twice")));
        }
    }
    Ok(labels)
}

impl<'a> Resolver<'a> {
    /// The pods of the input that have these labels, as `kubectl -l` lists them.
    pub(super) fn labelled(
        &self,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Endpoint<'a>>, NoAnswer> {
        let (namespace, labels) = (namespace.unwrap_or(self.namespace), parse(labels)?);
        if !is_dns_label(namespace) {
            return Err(NoAnswer(format!("{namespace:?} is not the name of a namespace")));
        }
        let has_all =
            |each: &Instance| labels.iter().all(|(key, value)| each.pod.labels.get(key) == Some(value));
        Ok(self
            .inventory
            .indexes_in(namespace)
            .flat_map(|index| self.members(index, false, has_all))
            .collect())
    }

    /// For labels that no pod of the input has, a pod that has them.
    pub fn absent_pod(&self, text: &str) -> Result<Option<Workload>, NoAnswer> {
        let Some((namespace, labels)) = split_labels(text) else { return Ok(None) };
        let pod =
            new_pod(Id::new(namespace.unwrap_or(self.namespace), labels), parse(labels)?.into(), Vec::new());
        Ok(self.labelled(namespace, labels)?.is_empty().then(|| Workload::assumed("", pod)))
    }

    /// The ends of a pod that the input does not have.
    pub fn assumed<'n>(&self, workload: &'n Workload) -> Vec<Endpoint<'n>>
    where
        'a: 'n,
    {
        let member = Member { workload, instance: &workload.pods[0], class: usize::MAX, alone: false };
        Family::ALL
            .into_iter()
            .filter_map(|family| Endpoint::of(member, family, self.classes.addressing))
            .collect()
    }
}
