//! What a rule requires of a connection between any two ends, whether they exist or not.
//!
//! Each fact that a rule can test is a variable with numbers for values, so that one search serves them all.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use itertools::{Either, Itertools};
use policy::{
    AddressSet, Cluster, DomainName, DomainPattern, Labels, NAMESPACE_NAME_LABEL, Name, Operator, Peer,
    PodSelector, Port, Selector,
};

use crate::{
    addressing::{Addressing, Family, edges},
    intervals::{self, Edges},
    pod_classes::boundaries,
};

/// The value of a label that is not there. The next number is for a value that no selector names.
const ABSENT: u32 = 0;
const FIRST_VALUE: u32 = 2;
const ANY: [u32; 2] = [0, u32::MAX];
const PRESENT: [u32; 2] = [1, u32::MAX];
const POD: [u32; 2] = [1, 2];
const NODE: [u32; 2] = [2, 3];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum End {
    Subject,
    Peer,
}

#[derive(PartialEq, Eq, Hash)]
enum Variable<'a> {
    NamespaceLabel(End, &'a str),
    PodLabel(End, &'a str),
    NodeLabel(&'a str),
    /// Whether the peer is a pod, a node or neither.
    PeerKind,
    Address,
    DomainName,
    /// Whether the destination gives this name to the connection's port.
    NamedPort(&'a Port),
}

/// The values that some variables must have. The others may have any.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Condition(BTreeMap<usize, Edges>);

impl Condition {
    fn values(&self, variable: usize) -> &[u32] {
        self.0.get(&variable).map_or(&ANY, |values| values)
    }

    fn narrow(&mut self, variable: usize, values: &[u32], inside: bool) {
        let left = intervals::combine(self.values(variable), values, |ours, theirs| ours && theirs == inside);
        self.0.insert(variable, left);
    }

    fn has_any(&self, variable: usize, values: &[u32], inside: bool) -> bool {
        !intervals::combine(self.values(variable), values, |ours, theirs| ours && theirs == inside).is_empty()
    }

    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.clone();
        other.0.iter().for_each(|(variable, values)| both.narrow(*variable, values, true));
        both
    }

    pub fn is_possible(&self) -> bool {
        self.0.values().all(|values| !values.is_empty())
    }

    pub fn meets(&self, other: &Self) -> bool {
        other.0.iter().all(|(variable, values)| self.has_any(*variable, values, true))
    }

    fn undecided<'o>(&self, other: &'o Self) -> Option<(&'o usize, &'o Edges)> {
        other.0.iter().find(|(variable, values)| self.has_any(**variable, values, false))
    }

    pub fn implies(&self, other: &Self) -> bool {
        self.undecided(other).is_none()
    }

    /// Its part inside and its part outside one requirement of `other` that it leaves open.
    pub fn split_by(&self, other: &Self) -> Option<[Self; 2]> {
        let (variable, values) = self.undecided(other)?;
        Some([true, false].map(|inside| {
            let mut part = self.clone();
            part.narrow(*variable, values, inside);
            part
        }))
    }

    /// Whether `other` holds for the connection that meets this condition with the fewest labels.
    pub fn plainest_meets(&self, other: &Self) -> bool {
        other.0.iter().all(|(variable, values)| intervals::contains(values, self.values(*variable)[0]))
    }
}

/// Numbers the variables and values of two sets of policies alike.
pub(super) struct Variables<'a> {
    indexes: HashMap<Variable<'a>, usize>,
    label_values: HashMap<&'a str, u32>,
    /// The first address of each interval that rules can tell apart.
    addresses: Vec<IpAddr>,
    /// One for each pattern.
    names: Vec<DomainName>,
    /// The namespaces whose labels change, with those before and after. One that is not there has only its name.
    relabelled: Vec<(&'a Name, [Labels; 2])>,
}

impl<'a> Variables<'a> {
    pub fn new(clusters: [&'a Cluster; 2], addressing: &Addressing) -> Self {
        let firsts = Family::ALL.map(|family| family.everywhere()[0].network());
        let firsts = addressing.pod_ranges().flat_map(edges).chain(firsts);
        let addresses = clusters.into_iter().flat_map(boundaries).chain(firsts).sorted_unstable().dedup();
        let policies = clusters.into_iter().flat_map(|cluster| cluster.policies.values());
        let patterns = policies.flat_map(|policy| policy.domain_patterns()).unique();
        let names = clusters.into_iter().flat_map(|cluster| cluster.namespaces.keys()).unique();
        let relabelled = names.filter_map(|name| {
            let labels = clusters.map(|cluster| match cluster.namespaces.get(name) {
                Some(namespace) => namespace.labels.clone(),
                None => Labels::of_namespace(name, BTreeMap::new()),
            });
            (labels[0] != labels[1]).then_some((name, labels))
        });
        Self {
            indexes: HashMap::new(),
            label_values: HashMap::new(),
            addresses: addresses.collect(),
            names: patterns.map(DomainPattern::any_name).collect(),
            relabelled: relabelled.collect(),
        }
    }

    fn require(&mut self, condition: &mut Condition, variable: Variable<'a>, values: &[u32], inside: bool) {
        let next = self.indexes.len();
        condition.narrow(*self.indexes.entry(variable).or_insert(next), values, inside);
    }

    fn only(&mut self, variable: Variable<'a>, values: &[u32]) -> Condition {
        let mut condition = Condition::default();
        self.require(&mut condition, variable, values, true);
        condition
    }

    fn numbers_of(&mut self, values: impl IntoIterator<Item = &'a str>) -> Edges {
        intervals::union(values.into_iter().map(|value| {
            let next = FIRST_VALUE + self.label_values.len() as u32;
            let number = *self.label_values.entry(value).or_insert(next);
            [number, number + 1]
        }))
    }

    fn select(&mut self, selector: &'a Selector, variable: impl Fn(&'a str) -> Variable<'a>) -> Condition {
        let mut condition = Condition::default();
        for requirement in selector.requirements() {
            let values = match requirement.operator.values() {
                Some(values) => self.numbers_of(values.iter().map(|value| &**value)),
                None => Edges::from_slice(&[ABSENT, ABSENT + 1]),
            };
            let inside = matches!(requirement.operator, Operator::In(_) | Operator::DoesNotExist);
            self.require(&mut condition, variable(&requirement.key), &values, inside);
        }
        condition
    }

    /// What holds for every connection: a peer has an address, and a namespace has a name.
    pub fn always(&mut self) -> Condition {
        let mut condition = self.only(Variable::Address, &[0, self.addresses.len() as u32]);
        for end in [End::Subject, End::Peer] {
            self.require(&mut condition, Variable::NamespaceLabel(end, NAMESPACE_NAME_LABEL), &PRESENT, true);
        }
        condition
    }

    fn is_pod(&mut self, end: End) -> Condition {
        if end == End::Peer { self.only(Variable::PeerKind, &POD) } else { Condition::default() }
    }

    pub fn in_namespace(&mut self, end: End, name: &'a str) -> Condition {
        let number = self.numbers_of([name]);
        self.only(Variable::NamespaceLabel(end, NAMESPACE_NAME_LABEL), &number).and(&self.is_pod(end))
    }

    /// Any one of these. A namespace may have any labels, unless it is the change that gives it others.
    pub fn pods(&mut self, end: End, selector: &'a PodSelector, side: usize) -> Vec<Condition> {
        let pods = self.select(&selector.pods, |key| Variable::PodLabel(end, key)).and(&self.is_pod(end));
        let mut namespaces = self.select(&selector.namespaces, |key| Variable::NamespaceLabel(end, key));
        if selector.namespaces.requirements().iter().all(|each| each.key == NAMESPACE_NAME_LABEL) {
            return vec![pods.and(&namespaces)];
        }
        let (matching, others): (Vec<_>, Vec<_>) = self.relabelled.iter().partition_map(|(name, labels)| {
            if selector.namespaces.matches(&labels[side]) {
                Either::Left(&***name)
            } else {
                Either::Right(&***name)
            }
        });
        let name = || Variable::NamespaceLabel(end, NAMESPACE_NAME_LABEL);
        let [matching, others] = [matching, others].map(|names| self.numbers_of(names));
        self.require(&mut namespaces, name(), &matching, false);
        self.require(&mut namespaces, name(), &others, false);
        vec![pods.and(&namespaces), pods.and(&self.only(name(), &matching))]
    }

    pub fn at(&mut self, ranges: impl Iterator<Item = (IpAddr, IpAddr)>) -> Condition {
        let before = |address: IpAddr| self.addresses.partition_point(|first| *first < address) as u32;
        let after = |last: IpAddr| self.addresses.partition_point(|first| *first <= last) as u32;
        let values = intervals::union(ranges.map(|(first, last)| [before(first), after(last)]));
        self.only(Variable::Address, &values)
    }

    /// Any one of these.
    pub fn peer(&mut self, peer: &'a Peer, cluster: &Cluster, side: usize) -> Vec<Condition> {
        match peer {
            Peer::Pods(selector) => self.pods(End::Peer, selector, side),
            Peer::Block(block) => vec![self.at(AddressSet::union([block]).ranges().iter().copied())],
            Peer::Nodes(selector) => {
                let nodes = cluster.nodes.values().filter(|node| selector.matches(&node.labels));
                let known = nodes.flat_map(|node| &node.status_addresses).map(|address| (*address, *address));
                let any =
                    self.select(selector, Variable::NodeLabel).and(&self.only(Variable::PeerKind, &NODE));
                vec![any, self.at(known)]
            }
            Peer::Domain(pattern) => {
                let matching = (1..).zip(&self.names).filter(|(_, name)| pattern.matches(name));
                let values = intervals::union(matching.map(|(number, _)| [number, number + 1]));
                vec![self.only(Variable::DomainName, &values)]
            }
            Peer::Nobody => Vec::new(),
        }
    }

    pub fn named_port(&mut self, port: &'a Port, destination: End) -> Condition {
        self.only(Variable::NamedPort(port), &PRESENT).and(&self.is_pod(destination))
    }
}
