//! An end that is given by its labels, as `shop/app=web,tier=front`.

use std::collections::BTreeMap;

use loader::implied_namespace;
use policy::{
    Id, Name,
    names::{is_dns_label, is_label_value, is_qualified_name},
};

use super::{
    endpoint::{Endpoint, Member},
    resolver::{NoAnswer, Resolver},
};
use crate::{
    addressing::Family,
    cluster_names::SYSTEM,
    inventory::{Instance, Inventory, Workload, new_pod},
};

/// The namespace, if it has one, and the labels. The prefix of a label's key has a dot, and a namespace has none.
pub(super) fn split(text: &str) -> Option<(Option<&str>, &str)> {
    let (head, _) = text.split_once('=').filter(|_| !text.contains("://"))?;
    Some(match head.split_once('/').filter(|(first, _)| !first.contains('.')) {
        Some((namespace, _)) => (Some(namespace), &text[namespace.len() + 1..]),
        None => (None, text),
    })
}

/// Gives the inventory the namespaces of the pods that may have to be assumed for these ends.
pub fn add_namespaces(inventory: &mut Inventory, ends: &[&str], default: &str) {
    let named = ends.iter().filter_map(|text| Some(split(text)?.0.unwrap_or(default)));
    for name in named.chain([SYSTEM]) {
        inventory.cluster.namespaces.entry(name.into()).or_insert_with_key(implied_namespace);
    }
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
        let Some((namespace, labels)) = split(text) else { return Ok(None) };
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
