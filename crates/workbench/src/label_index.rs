//! Narrows down the pods that a selector may match, so that not all are tested.

use std::collections::HashMap;

use policy::{Labels, Name, Operator, PodSelector, Selector};

/// Pods are known by a number of the caller's.
#[derive(Default)]
pub(crate) struct LabelIndex<'a> {
    by_namespace_label: ByLabel<'a>,
    by_pod_label: ByLabel<'a>,
}

/// Those that have a label, and under no value those that have its key.
type ByLabel<'a> = HashMap<(&'a Name, Option<&'a Name>), Vec<usize>>;

impl<'a> LabelIndex<'a> {
    pub fn add(&mut self, namespace: &'a Labels, pod: &'a Labels, number: usize) {
        for (index, labels) in [(&mut self.by_namespace_label, namespace), (&mut self.by_pod_label, pod)] {
            for (key, value) in labels.iter() {
                for value in [Some(value), None] {
                    index.entry((key, value)).or_default().push(number);
                }
            }
        }
    }

    /// Disjoint lists of those that meet the selector's rarest requirement. `None` if it needs no label.
    pub fn candidates<'s>(&'s self, selector: &'s PodSelector) -> Option<Vec<&'s [usize]>> {
        let by_namespace = narrow(&self.by_namespace_label, &selector.namespaces);
        let choices = by_namespace.chain(narrow(&self.by_pod_label, &selector.pods));
        choices.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>())
    }
}

/// For each requirement that needs a label, disjoint lists of those that have it.
fn narrow<'s>(index: &'s ByLabel<'s>, selector: &'s Selector) -> impl Iterator<Item = Vec<&'s [usize]>> {
    selector.requirements().iter().filter_map(|requirement| {
        let list = |value| index.get(&(&requirement.key, value)).map_or(&[][..], Vec::as_slice);
        match &requirement.operator {
            Operator::In(values) => Some(values.iter().map(|value| list(Some(value))).collect()),
            Operator::Exists => Some(vec![list(None)]),
            Operator::NotIn(_) | Operator::DoesNotExist => None,
        }
    })
}
