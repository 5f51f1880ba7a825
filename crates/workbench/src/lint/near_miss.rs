//! Finds what a selector that matches nothing would match, if one word of it were spelt otherwise.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use policy::{Id, NAMESPACE_NAME_LABEL, Name, Operator, PodSelector, Requirement, Selector};

use super::pods::Pods;
use crate::{
    describe,
    inventory::{Inventory, ObjectRef},
};

/// That of the longest label key.
const MAX_LENGTH: usize = 317;
/// One edit turns a shorter word into another that is meant.
const MIN_LENGTH: usize = 3;
/// Keys that people take for each other.
const NAME_KEYS: [&str; 4] = ["app", "app.kubernetes.io/name", "k8s-app", "name"];

pub struct NearMisses<'a> {
    inventory: &'a Inventory,
    pods: &'a Pods<'a>,
    /// Each key and value of a label, under each of its [`variants`].
    words: HashMap<String, Vec<&'a Name>>,
}

fn plain(word: &str) -> String {
    word.to_ascii_lowercase().replace('_', "-")
}

/// A word, and the same without each character. Two words that are one edit apart share one of these.
fn variants(word: &str) -> Vec<String> {
    if word.len() > MAX_LENGTH {
        return Vec::new();
    }
    let word = plain(word);
    let without = |(at, c): (usize, char)| [&word[..at], &word[at + c.len_utf8()..]].concat();
    // A word that differs in a digit is another thing, as `v2` and `db-1` are.
    word.char_indices().filter(|(_, c)| !c.is_ascii_digit()).map(without).chain([word.clone()]).collect()
}

impl<'a> NearMisses<'a> {
    pub fn new(inventory: &'a Inventory, pods: &'a Pods<'a>) -> Self {
        let of_pods = pods.all().iter().flat_map(|member| member.instance.stable_labels());
        let of_namespaces = inventory.cluster.namespaces.values().flat_map(|each| each.labels.iter());
        let mut words = HashMap::<_, Vec<_>>::new();
        for word in of_pods.chain(of_namespaces).flat_map(|(key, value)| [key, value]).unique() {
            variants(word).into_iter().for_each(|variant| words.entry(variant).or_default().push(word));
        }
        Self { inventory, pods, words }
    }

    fn like(&self, word: &Name) -> BTreeSet<Name> {
        let known = variants(word).into_iter().filter_map(|variant| self.words.get(&variant)).flatten();
        let is_near = |other: &Name| {
            let edits = usize::from(word.len().max(other.len()) >= MIN_LENGTH);
            other != word && strsim::osa_distance(&plain(word), &plain(other)) <= edits
        };
        known.copied().filter(|other| is_near(other)).cloned().collect()
    }

    fn corrections(&self, Requirement { key, operator }: &Requirement) -> Vec<Requirement> {
        let mut keys = self.like(key);
        let mut found = Vec::new();
        match operator {
            Operator::In(values) => {
                let near = values.iter().flat_map(|value| self.like(value));
                found.extend(near.map(|value| Requirement::equals(key.clone(), value)));
                if NAME_KEYS.contains(&&**key) {
                    keys.extend(NAME_KEYS.into_iter().filter(|other| *other != &**key).map(Name::from));
                }
            }
            Operator::Exists => {}
            Operator::NotIn(_) | Operator::DoesNotExist => return found,
        }
        found.extend(keys.into_iter().map(|key| Requirement { key, operator: operator.clone() }));
        found
    }

    /// A selector with each correction of one requirement, and that correction.
    fn corrected(&self, selector: &Selector) -> Vec<(Selector, Requirement)> {
        // More than a few requirements that are each wrong make no near miss, and would cost their square.
        let each = selector.requirements().iter().take(16).flat_map(|wrong| {
            self.corrections(wrong).into_iter().map(move |right| {
                let others = selector.requirements().iter().filter(|other| *other != wrong).cloned();
                (others.chain([right.clone()]).collect(), right)
            })
        });
        each.collect()
    }

    /// What is there, as the end of a sentence.
    pub fn of(&self, selector: &PodSelector) -> Option<String> {
        let by_pod = self.corrected(&selector.pods).into_iter().find_map(|(pods, right)| {
            let corrected = PodSelector { pods, ..selector.clone() };
            let found = self.pods.matching(&corrected).next()?;
            Some(format!("{} has {}", found.workload.id, describe::requirement(&right)))
        });
        by_pod.or_else(|| self.by_namespace(selector))
    }

    fn by_namespace(&self, selector: &PodSelector) -> Option<String> {
        let namespaces = &self.inventory.cluster.namespaces;
        // A namespace of that name is there, so its name is no typo.
        if selector.namespaces.named_namespace().is_some_and(|name| namespaces.contains_key(name)) {
            return None;
        }
        let misspelt = self.corrected(&selector.namespaces).into_iter().find_map(|(corrected, right)| {
            let corrected = PodSelector { namespaces: corrected, ..selector.clone() };
            let named = corrected.namespaces.named_namespace().filter(|name| namespaces.contains_key(*name));
            let name = named
                .cloned()
                .or_else(|| Some(self.pods.matching(&corrected).next()?.workload.id.namespace.clone()))?;
            Some(format!("the namespace {name} has {}", describe::requirement(&right)))
        });
        misspelt.or_else(|| {
            // Only a Namespace object shows that a label is missing.
            let [Requirement { key, operator: Operator::In(values) }] = selector.namespaces.requirements()
            else {
                return None;
            };
            let name = values.first().filter(|_| key == "name" || key == "namespace")?;
            let written =
                self.inventory.details.objects.get(&ObjectRef::new("Namespace", &Id::new("", name)));
            (written.is_some() && !selector.namespaces.matches(&namespaces.get(name)?.labels)).then(|| {
                format!("the namespace {name} has {NAMESPACE_NAME_LABEL}={name} and not {key}={name}")
            })
        })
    }
}
