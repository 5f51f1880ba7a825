//! Labels and the selectors that match them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::Name;

/// The label that the API server keeps equal to a namespace's name.
pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Key and value pairs, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(pub(crate) Arc<Vec<(Name, Name)>>);

impl Labels {
    /// A namespace's labels. The name label is always its real name.
    pub fn of_namespace(name: &Name, mut labels: BTreeMap<Name, Name>) -> Self {
        labels.insert(NAMESPACE_NAME_LABEL.into(), name.clone());
        labels.into()
    }

    pub fn get(&self, key: &str) -> Option<&Name> {
        let at = self.0.binary_search_by(|(other, _)| (**other).cmp(key)).ok()?;
        Some(&self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.0.iter()
    }
}

impl From<BTreeMap<Name, Name>> for Labels {
    fn from(labels: BTreeMap<Name, Name>) -> Self {
        Self(Vec::from_iter(labels).into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::AsRefStr)]
pub enum Operator {
    In(BTreeSet<Name>),
    NotIn(BTreeSet<Name>),
    Exists,
    DoesNotExist,
}

impl Operator {
    pub fn values(&self) -> Option<&BTreeSet<Name>> {
        if let Self::In(values) | Self::NotIn(values) = self { Some(values) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
}

impl Requirement {
    pub fn equals(key: Name, value: Name) -> Self {
        Self { key, operator: Operator::In([value].into()) }
    }

    fn negated(&self) -> Self {
        let operator = match self.operator.clone() {
            Operator::In(values) => Operator::NotIn(values),
            Operator::NotIn(values) => Operator::In(values),
            Operator::Exists => Operator::DoesNotExist,
            Operator::DoesNotExist => Operator::Exists,
        };
        Self { key: self.key.clone(), operator }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        match &self.operator {
            Operator::In(values) => value.is_some_and(|value| values.contains(value)),
            Operator::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

/// Requirements that must all hold. The default has none and matches everything.
///
/// They are sorted, so selectors that differ only in spelling or order are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(pub(crate) Arc<[Requirement]>);

impl Selector {
    /// Matches the namespace of this name.
    pub fn namespace(name: Name) -> Self {
        Self([Requirement::equals(NAMESPACE_NAME_LABEL.into(), name)].into())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    /// The one namespace that it can match, if it says so by name.
    pub fn named_namespace(&self) -> Option<&Name> {
        self.requirements().iter().find_map(|requirement| match &requirement.operator {
            Operator::In(values) if requirement.key == NAMESPACE_NAME_LABEL && values.len() == 1 => {
                values.first()
            }
            _ => None,
        })
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        Self(BTreeSet::from_iter(requirements).into_iter().collect())
    }
}

/// Selects pods by their namespace's labels and by their own. The two never mix, so no pod
/// label can satisfy the namespace selector.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodSelector {
    pub namespaces: Selector,
    pub pods: Selector,
}

impl PodSelector {
    /// The pods whose answers open addresses for domain rules.
    pub fn cluster_dns() -> Self {
        let pods = Selector([Requirement::equals("k8s-app".into(), "kube-dns".into())].into());
        Self { namespaces: Selector::namespace("kube-system".into()), pods }
    }

    pub fn matches(&self, namespace: &Labels, pod: &Labels) -> bool {
        self.namespaces.matches(namespace) && self.pods.matches(pod)
    }

    pub fn requirements(&self) -> usize {
        self.namespaces.0.len() + self.pods.0.len()
    }

    /// Whether it requires no label to be present, and so matches all pods but some.
    pub fn is_negative(&self) -> bool {
        let mut all = self.namespaces.0.iter().chain(&*self.pods.0);
        all.all(|each| matches!(each.operator, Operator::NotIn(_) | Operator::DoesNotExist))
    }

    /// Selectors that together match just the pods that this one does not.
    pub fn complement(&self) -> impl Iterator<Item = Self> {
        let negated = |requirement: &Requirement| Selector([requirement.negated()].into());
        let by_namespace =
            self.namespaces.0.iter().map(negated).map(|namespaces| Self { namespaces, ..Self::default() });
        by_namespace.chain(self.pods.0.iter().map(negated).map(|pods| Self { pods, ..Self::default() }))
    }
}
