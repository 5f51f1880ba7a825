//! The two indexes that keep an event from scanning: label → selectors and label → objects.
//!
//! Both return candidates: a superset of the matches, which the caller then evaluates.

use std::{
    borrow::Borrow,
    cell::Cell,
    collections::{BTreeSet, HashMap},
    hash::Hash,
    iter,
};

use policy::{Labels, Name, Operator, Pod, PodSelector, Selector};

use crate::small_set::SmallSet;

/// Evaluates selectors and counts how often.
#[derive(Default)]
pub(crate) struct Matcher(Cell<u64>);

impl Matcher {
    /// Whether a selector takes a pod in, or might if the pod is an orphan.
    pub fn selects(&self, selector: &PodSelector, namespace: &Labels, pod: &Pod) -> bool {
        self.matches_namespace(selector, namespace) && (pod.is_orphan() || selector.pods.matches(&pod.labels))
    }

    pub fn matches_namespace(&self, selector: &PodSelector, namespace: &Labels) -> bool {
        self.matches_labels(&selector.namespaces, namespace)
    }

    pub fn matches_labels(&self, selector: &Selector, labels: &Labels) -> bool {
        self.count(1);
        selector.matches(labels)
    }

    pub fn count(&self, evaluations: usize) {
        self.0.set(self.0.get() + evaluations as u64);
    }

    pub fn evaluations(&self) -> u64 {
        self.0.get()
    }
}

/// Edits the collection under a key, and drops the entry if `edit` says that it is now empty.
pub(crate) fn prune<K, Q, V>(map: &mut HashMap<K, V>, key: &Q, edit: impl FnOnce(&mut V) -> bool)
where
    K: Borrow<Q> + Eq + Hash,
    Q: Eq + Hash + ?Sized,
{
    if map.get_mut(key).is_some_and(edit) {
        map.remove(key);
    }
}

/// Something that labels must have for a selector to match them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Anchor {
    Nothing,
    Key(Name),
    Pair(Name, Name),
}

impl Anchor {
    /// Whatever matches the selector has one of these.
    fn needed_by(selector: &Selector) -> Vec<Self> {
        let options = selector.requirements().iter().filter_map(|requirement| {
            let key = &requirement.key;
            match &requirement.operator {
                Operator::In(values) => {
                    Some((0, values.iter().map(|value| Self::Pair(key.clone(), value.clone())).collect()))
                }
                Operator::Exists => Some((1, vec![Self::Key(key.clone())])),
                Operator::NotIn(_) | Operator::DoesNotExist => None,
            }
        });
        let narrowest = options.min_by_key(|(rank, anchors): &(u8, Vec<Self>)| (*rank, anchors.len()));
        narrowest.map_or(vec![Self::Nothing], |(_, anchors)| anchors)
    }

    fn offered_by(labels: &Labels) -> impl Iterator<Item = Self> {
        let each =
            |(key, value): &(Name, Name)| [Self::Key(key.clone()), Self::Pair(key.clone(), value.clone())];
        iter::once(Self::Nothing).chain(labels.iter().flat_map(each))
    }
}

/// Finds the selectors that could match a pod: by namespace anchor, then by pod anchor.
#[derive(educe::Educe)]
#[educe(Default)]
pub(crate) struct SelectorIndex<T>(HashMap<Anchor, ByPod<T>>);

/// Every entry has an owner. `None` only serves to find the first of an anchor.
type ByPod<T> = BTreeSet<(Anchor, Option<T>)>;

impl<T: Ord + Clone> SelectorIndex<T> {
    /// Two long `In` lists would be filed under their product, so then the pod's side goes
    /// unindexed.
    fn anchors(selector: &PodSelector) -> (Vec<Anchor>, Vec<Anchor>) {
        let outer = Anchor::needed_by(&selector.namespaces);
        let inner = Anchor::needed_by(&selector.pods);
        if outer.len().min(inner.len()) > 4 { (outer, vec![Anchor::Nothing]) } else { (outer, inner) }
    }

    pub fn insert(&mut self, selector: &PodSelector, owner: &T) {
        let (outer, inner) = Self::anchors(selector);
        for outer in outer {
            let by_pod = self.0.entry(outer).or_default();
            for inner in &inner {
                by_pod.insert((inner.clone(), Some(owner.clone())));
            }
        }
    }

    pub fn remove(&mut self, selector: &PodSelector, owner: &T) {
        let (outer, inner) = Self::anchors(selector);
        for outer in &outer {
            prune(&mut self.0, outer, |by_pod| {
                for inner in &inner {
                    by_pod.remove(&(inner.clone(), Some(owner.clone())));
                }
                by_pod.is_empty()
            });
        }
    }

    /// The sorted candidates for a pod, whose labels are unknown if it is an orphan. Labels have at most one of a
    /// selector's anchors, so none is found twice.
    pub fn candidates_for(&self, namespace: &Labels, pod: &Pod) -> Vec<&T> {
        if pod.is_orphan() {
            return self.candidates_in(namespace).into_iter().collect();
        }
        let mut found = Vec::new();
        for by_pod in self.by_namespace(namespace) {
            for first in Anchor::offered_by(&pod.labels).map(|anchor| (anchor, None)) {
                let filed = by_pod.range(&first..).take_while(|(anchor, _)| *anchor == first.0);
                found.extend(filed.flat_map(|(_, owner)| owner));
            }
        }
        found.sort();
        found
    }

    /// The candidates for any pod of a namespace.
    pub fn candidates_in(&self, namespace: &Labels) -> BTreeSet<&T> {
        self.by_namespace(namespace).flatten().flat_map(|(_, owner)| owner).collect()
    }

    fn by_namespace(&self, labels: &Labels) -> impl Iterator<Item = &ByPod<T>> {
        Anchor::offered_by(labels).filter_map(|anchor| self.0.get(&anchor))
    }
}

/// Finds the objects that a selector could match: by label key, then by value.
#[derive(educe::Educe)]
#[educe(Default)]
pub(crate) struct LabelIndex<T>(HashMap<Name, HashMap<Name, SmallSet<T>>>);

/// Disjoint sets of objects, which can be counted without visiting them.
pub(crate) type Candidates<'a, T> = Vec<&'a SmallSet<T>>;

pub(crate) fn count<T>(candidates: &Candidates<'_, T>) -> usize {
    candidates.iter().map(|set| set.len()).sum()
}

impl<T: Eq + Hash + Clone> LabelIndex<T> {
    pub fn insert(&mut self, labels: &Labels, object: &T) {
        for (key, value) in labels.iter() {
            self.0.entry(key.clone()).or_default().entry(value.clone()).or_default().insert(object.clone());
        }
    }

    pub fn remove(&mut self, labels: &Labels, object: &T) {
        for (key, value) in labels.iter() {
            prune(&mut self.0, key, |by_value| {
                prune(by_value, value, |objects| objects.remove(object));
                by_value.is_empty()
            });
        }
    }

    /// The objects that meet the selector's rarest requirement, or `None` if it requires no
    /// label to be present.
    pub fn candidates(&self, selector: &Selector) -> Option<Candidates<'_, T>> {
        let options = selector.requirements().iter().filter_map(|requirement| {
            let by_value = self.0.get(&requirement.key);
            match &requirement.operator {
                Operator::In(values) => {
                    Some(values.iter().filter_map(|value| by_value?.get(value)).collect())
                }
                Operator::Exists => Some(by_value.into_iter().flat_map(HashMap::values).collect()),
                Operator::NotIn(_) | Operator::DoesNotExist => None,
            }
        });
        options.min_by_key(count)
    }
}
