//! What a rule requires of a connection between any two ends, whether they exist or not.
//!
//! Each fact that a rule can test is a variable with numbers for values, so that one search serves them all.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use itertools::{Either, Itertools};
use policy::{
    AddressSet, Cluster, Direction, DomainName, DomainPattern, Labels, NAMESPACE_NAME_LABEL, Name, Operator,
    Peer, Pod, PodSelector, Port, Selector,
};

use super::condition::Condition;
use crate::{
    addressing::{Addressing, Family, edges},
    intervals::{self, Edges},
    inventory::Inventory,
    pod_classes::boundaries,
};

/// The value of a label that is not there.
const ABSENT: u32 = 0;
/// Any value that no selector names.
const OTHER: u32 = 1;
const FIRST_VALUE: u32 = 2;
const PRESENT: [u32; 2] = [1, u32::MAX];
const OUTSIDE: [u32; 2] = [0, 1];
const POD: [u32; 2] = [1, 2];
const NODE: [u32; 2] = [2, 3];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum End {
    Source,
    Destination,
}

impl End {
    /// The one whose policies decide this direction.
    pub fn subject(direction: Direction) -> Self {
        direction.pick(Self::Source, Self::Destination)
    }

    pub fn peer(direction: Direction) -> Self {
        Self::subject(direction.opposite())
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Variable<'a> {
    NamespaceLabel(End, &'a str),
    PodLabel(End, &'a str),
    NodeLabel(&'a str),
    /// Whether it is a pod, a node or neither.
    Kind(End),
    Address(End),
    DomainName,
    /// Whether the destination gives this name to the connection's port.
    NamedPort(&'a Port),
}

/// Numbers the variables and values of two sets of policies alike.
pub(crate) struct Variables<'a> {
    indexes: HashMap<Variable<'a>, usize>,
    label_values: HashMap<&'a str, u32>,
    /// The first address of each interval that rules can tell apart.
    addresses: Vec<IpAddr>,
    /// One for each pattern.
    names: Vec<DomainName>,
    /// The namespaces whose labels are taken as given, before and after. One that is not there has only its name.
    known: Vec<(&'a Name, [Labels; 2])>,
}

impl<'a> Variables<'a> {
    /// A namespace may have any labels, unless it is the change that gives it others.
    pub fn of_change(inventories: [&'a Inventory; 2], addressing: &Addressing) -> Self {
        let mut variables = Self::new(inventories, addressing);
        variables.known.retain(|(_, [before, after])| before != after);
        variables
    }

    /// The namespaces of the input have their labels, and others may have any.
    pub fn new(inventories: [&'a Inventory; 2], addressing: &Addressing) -> Self {
        let clusters = inventories.map(|inventory| &inventory.cluster);
        let firsts = Family::ALL.map(|family| family.everywhere()[0].network());
        let firsts = addressing
            .pod_ranges()
            .chain(addressing.public.ranges().iter().copied())
            .flat_map(edges)
            .chain(firsts);
        let addresses = inventories.into_iter().flat_map(boundaries).chain(firsts).sorted_unstable().dedup();
        let policies = clusters.into_iter().flat_map(|cluster| cluster.policies.values());
        let patterns = policies.flat_map(|policy| policy.domain_patterns()).unique();
        let names = clusters.into_iter().flat_map(|cluster| cluster.namespaces.keys()).unique();
        let known = names.map(|name| {
            let labels = clusters.map(|cluster| match cluster.namespaces.get(name) {
                Some(namespace) => namespace.labels.clone(),
                None => Labels::of_namespace(name, BTreeMap::new()),
            });
            (name, labels)
        });
        Self {
            indexes: HashMap::new(),
            label_values: HashMap::new(),
            addresses: addresses.collect(),
            names: patterns.map(DomainPattern::any_name).collect(),
            known: known.collect(),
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

    /// What holds for every end: it has an address, and a namespace has a name.
    pub fn exists(&mut self, end: End) -> Condition {
        let mut condition = self.only(Variable::Address(end), &[0, self.addresses.len() as u32]);
        self.require(&mut condition, Variable::NamespaceLabel(end, NAMESPACE_NAME_LABEL), &PRESENT, true);
        condition
    }

    pub fn is_pod(&mut self, end: End) -> Condition {
        self.only(Variable::Kind(end), &POD)
    }

    /// It is matched by its address alone.
    pub fn is_outside(&mut self, end: End) -> Condition {
        self.only(Variable::Kind(end), &OUTSIDE)
    }

    /// The destination was looked up by a name of this pattern and of no narrower one, or not at all.
    pub fn looked_up(&mut self, pattern: Option<&DomainPattern>) -> Condition {
        let name = pattern.map(DomainPattern::any_name);
        let number =
            self.names.iter().position(|each| Some(each) == name.as_ref()).map_or(0, |at| at as u32 + 1);
        self.only(Variable::DomainName, &[number, number + 1])
    }

    /// Settles what the clauses so far can test of a pod. It has every port name, so resolve those.
    pub fn pod(&mut self, end: End, pod: &Pod) -> Condition {
        let mut condition = self.is_pod(end);
        let number = |value: &Name| self.label_values.get(&**value).copied().unwrap_or(OTHER);
        for (variable, index) in &self.indexes {
            let value = match *variable {
                Variable::PodLabel(own, key) if own == end => pod.labels.get(key).map_or(ABSENT, number),
                Variable::NamespaceLabel(own, NAMESPACE_NAME_LABEL) if own == end => {
                    number(&pod.id.namespace)
                }
                Variable::NamedPort(_) if end == End::Destination => OTHER,
                _ => continue,
            };
            condition.narrow(*index, &[value, value + 1], true);
        }
        condition
    }

    /// The part of a condition where an end has no label, value or port name that is not required.
    pub fn with_fewest_labels(&self, end: End, condition: &Condition) -> Condition {
        let mut fewest = condition.clone();
        for (variable, index) in &self.indexes {
            let own = match *variable {
                Variable::PodLabel(own, _) | Variable::NamespaceLabel(own, _) => own,
                Variable::NodeLabel(_) | Variable::NamedPort(_) => End::Destination,
                Variable::Kind(_) | Variable::Address(_) | Variable::DomainName => continue,
            };
            if let [first @ (ABSENT | OTHER), ..] = *condition.values(*index)
                && own == end
            {
                fewest.narrow(*index, &[first, first + 1], true);
            }
        }
        fewest
    }

    pub fn in_namespace(&mut self, end: End, name: &'a str) -> Condition {
        let number = self.numbers_of([name]);
        self.only(Variable::NamespaceLabel(end, NAMESPACE_NAME_LABEL), &number).and(&self.is_pod(end))
    }

    /// Any one of these.
    pub fn pods(&mut self, end: End, selector: &'a PodSelector, side: usize) -> Vec<Condition> {
        let pods = self.select(&selector.pods, |key| Variable::PodLabel(end, key)).and(&self.is_pod(end));
        let mut namespaces = self.select(&selector.namespaces, |key| Variable::NamespaceLabel(end, key));
        if selector.namespaces.requirements().iter().all(|each| each.key == NAMESPACE_NAME_LABEL) {
            return vec![pods.and(&namespaces)];
        }
        let (matching, others): (Vec<_>, Vec<_>) = self.known.iter().partition_map(|(name, labels)| {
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

    /// In one of the intervals that these ranges touch.
    pub fn at(&mut self, end: End, ranges: impl Iterator<Item = (IpAddr, IpAddr)>) -> Condition {
        let after = |address: IpAddr| self.addresses.partition_point(|first| *first <= address) as u32;
        let values = intervals::union(ranges.map(|(first, last)| [after(first) - 1, after(last)]));
        self.only(Variable::Address(end), &values)
    }

    /// The addresses of an end at which a condition starts or stops to hold.
    pub fn boundaries(&self, end: End, condition: &Condition) -> Vec<IpAddr> {
        let edges =
            self.indexes.get(&Variable::Address(end)).map_or(&[][..], |index| condition.values(*index));
        edges.iter().filter_map(|edge| self.addresses.get(*edge as usize)).copied().collect()
    }

    /// Only a destination can be selected as a node.
    pub fn nodes(&mut self, selector: &'a Selector) -> Condition {
        self.select(selector, Variable::NodeLabel).and(&self.only(Variable::Kind(End::Destination), &NODE))
    }

    /// Any one of these.
    pub fn peer(&mut self, end: End, peer: &'a Peer, cluster: &Cluster, side: usize) -> Vec<Condition> {
        match peer {
            Peer::Pods(selector) => self.pods(end, selector, side),
            Peer::Block(block) => vec![self.at(end, AddressSet::union([block]).ranges().iter().copied())],
            Peer::Nodes(selector) => {
                let nodes = cluster.nodes.values().filter(|node| selector.matches(&node.labels));
                let known = nodes.flat_map(|node| &node.status_addresses).map(|address| (*address, *address));
                let mut known = self.at(end, known);
                self.require(&mut known, Variable::Kind(end), &POD, false);
                vec![self.nodes(selector), known]
            }
            Peer::Domain(pattern) => {
                let matching = (1..).zip(&self.names).filter(|(_, name)| pattern.matches(name));
                let values = intervals::union(matching.map(|(number, _)| [number, number + 1]));
                vec![self.only(Variable::DomainName, &values)]
            }
            Peer::Nobody => Vec::new(),
        }
    }

    pub fn named_port(&mut self, port: &'a Port) -> Condition {
        self.only(Variable::NamedPort(port), &PRESENT).and(&self.is_pod(End::Destination))
    }
}
