//! Evaluates many selectors for every pod, with one bit for each pod.
//!
//! An index cannot narrow down what a `NotIn` matches, and thousands of those would each be evaluated for
//! thousands of pods. Here a requirement takes one operation for 64 pods.

use std::collections::HashMap;

use fixedbitset::FixedBitSet;
use policy::{Labels, Operator, Pod, PodSelector, Requirement, Selector};

use crate::{index::Matcher, pods::Pods};

/// How many pods are taken at a time. It bounds the memory for each label.
const CHUNK: usize = 2048;

/// The pods that any of the selectors matches, or else (unless `matching`) that none does. An orphan, or a
/// pod whose Namespace is not known, is in neither.
pub(crate) fn pods<'a>(
    pods: &'a Pods,
    selectors: &[PodSelector],
    matching: bool,
    matcher: &Matcher,
) -> Vec<&'a Pod> {
    let known = pods.all().filter(|pod| !pod.is_orphan());
    let known = Vec::from_iter(known.filter_map(|pod| Some((pod, pods.namespace(&pod.id.namespace)?))));
    let mut of_namespaces = Holders::of(selectors.iter().map(|each| &each.namespaces));
    let mut of_pods = Holders::of(selectors.iter().map(|each| &each.pods));
    let mut found = Vec::new();
    for chunk in known.chunks(CHUNK) {
        of_namespaces.fill(chunk.iter().map(|(_, labels)| *labels));
        of_pods.fill(chunk.iter().map(|(pod, _)| &pod.labels));
        let (mut any, mut one) = (FixedBitSet::with_capacity(CHUNK), FixedBitSet::with_capacity(CHUNK));
        for selector in selectors {
            one.insert_range(..);
            of_namespaces.narrow(&selector.namespaces, &mut one);
            of_pods.narrow(&selector.pods, &mut one);
            any.union_with(&one);
        }
        matcher.count(chunk.len() + of_namespaces.0.len() + of_pods.0.len() + selectors.len());
        let wanted = chunk.iter().enumerate().filter(|(bit, _)| any.contains(*bit) == matching);
        found.extend(wanted.map(|(_, (pod, _))| *pod));
    }
    found
}

/// A label's key, and its value unless any will do.
type Label<'a> = (&'a str, Option<&'a str>);

/// For each label that a selector names, the pods of the chunk that have it.
struct Holders<'a>(HashMap<Label<'a>, FixedBitSet>);

fn named_by(Requirement { key, operator }: &Requirement) -> impl Iterator<Item = Label<'_>> {
    let values = operator.values().into_iter().flatten().map(|value| Some(value.as_str()));
    values.chain(operator.values().is_none().then_some(None)).map(|value| (key.as_str(), value))
}

impl<'a> Holders<'a> {
    fn of(selectors: impl Iterator<Item = &'a Selector>) -> Self {
        let labels = selectors.flat_map(Selector::requirements).flat_map(named_by);
        Self(labels.map(|label| (label, FixedBitSet::new())).collect())
    }

    fn fill(&mut self, all: impl Iterator<Item = &'a Labels>) {
        self.0.values_mut().for_each(|holders| *holders = FixedBitSet::new());
        for (bit, labels) in all.enumerate() {
            for (key, value) in labels.iter() {
                for value in [None, Some(value.as_str())] {
                    self.0
                        .get_mut(&(key.as_str(), value))
                        .into_iter()
                        .for_each(|each| each.grow_and_insert(bit));
                }
            }
        }
    }

    /// Leaves the bits of the pods that the selector matches.
    fn narrow(&self, selector: &'a Selector, bits: &mut FixedBitSet) {
        for requirement in selector.requirements() {
            let holders = named_by(requirement).map(|label| &self.0[&label]);
            match requirement.operator {
                Operator::NotIn(_) | Operator::DoesNotExist => {
                    holders.for_each(|each| bits.difference_with(each))
                }
                Operator::In(_) | Operator::Exists => {
                    let mut any = FixedBitSet::with_capacity(CHUNK);
                    holders.for_each(|each| any.union_with(each));
                    bits.intersect_with(&any);
                }
            }
        }
    }
}
