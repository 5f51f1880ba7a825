//! The connections of selectors that match nothing in the input, and so stand for pods or nodes elsewhere.

mod case;
mod cases;
mod verdicts;

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashSet},
};

use itertools::Itertools;
use policy::{Action, Direction, Name, Peer, PerDirection};

use self::case::Case;
use super::{Connection, ConnectionPeer, group};
use crate::{
    clauses::{ByNamespace, Clause, End, Variables, clauses, trace},
    matrix::Matrix,
    ports::Ports,
};

pub struct Selectors<'a> {
    matrix: &'a Matrix<'a>,
    variables: RefCell<Variables<'a>>,
    clauses: PerDirection<Vec<Clause<'a>>>,
    by_namespace: PerDirection<ByNamespace<'a>>,
    /// The workloads, and then the selectors of pods. There are none if every selector matches.
    ends: Vec<Pods<'a>>,
}

/// A workload or a selector.
struct Pods<'a> {
    peer: ConnectionPeer<'a>,
    /// The one namespace that a rule can select it by.
    namespace: Option<&'a Name>,
    cases: PerDirection<Vec<Case<'a>>>,
    /// The namespaces that its rules name, and the most that it allows for the pods of any other.
    limits: PerDirection<(HashSet<&'a Name>, Ports)>,
}

impl<'a> Selectors<'a> {
    pub fn new(matrix: &'a Matrix<'a>) -> Self {
        let (inventory, absent) = (matrix.classes.inventory, absent_pods(matrix));
        let mut variables = Variables::new([inventory; 2], matrix.classes.addressing);
        let has_any = !absent.is_empty() || peers(matrix).any(|peer| absent_nodes(matrix, peer).is_some());
        let clauses = PerDirection::from_fn(|direction| match has_any {
            true => clauses(&mut variables, matrix, 0, direction),
            false => Vec::new(),
        });
        let by_namespace = PerDirection::from_fn(|direction| ByNamespace::new(&clauses[direction]));
        let mut selectors =
            Self { matrix, variables: variables.into(), clauses, by_namespace, ends: Vec::new() };
        let workloads = inventory.workloads.iter().map(|workload| ConnectionPeer::Workload(&workload.id));
        let ends = workloads.filter(|_| has_any).chain(absent);
        selectors.ends = ends.map(|peer| selectors.pods(peer)).collect();
        selectors
    }

    /// The selectors that some pod could match.
    pub fn ends(&self) -> impl Iterator<Item = &ConnectionPeer<'a>> {
        let possible = self.ends.iter().filter(|end| end.is_selector() && !end.cases.egress.is_empty());
        possible.map(|end| &end.peer)
    }

    /// Those with an end that may be in `namespace`, if one is given. They are made one source at a time.
    pub fn connections(&self, namespace: Option<&str>) -> impl Iterator<Item = Connection<'a>> {
        let wanted = Vec::from_iter(self.ends.iter().map(|end| self.is_in(&end.peer, namespace)));
        let first_selector = self.ends.partition_point(|end| !end.is_selector());
        self.ends.iter().enumerate().flat_map(move |(index, from)| {
            let mut rows = Vec::new();
            let has_ranges = wanted[index] && from.is_selector();
            if has_ranges {
                rows.extend(self.with_ranges(from, Direction::Ingress));
            }
            let others =
                self.ends.iter().zip(&wanted).skip(if from.is_selector() { 0 } else { first_selector });
            let others =
                others.filter(|(to, is_wanted)| (wanted[index] || **is_wanted) && from.may_reach(to));
            rows.extend(others.filter_map(|(to, _)| {
                let allowed = self.allowed([&from.peer, &to.peer], [&from.cases.egress, &to.cases.ingress]);
                allowed.joining(&from.peer, &to.peer)
            }));
            if has_ranges {
                rows.extend(self.with_ranges(from, Direction::Egress));
            }
            if wanted[index] {
                rows.extend(self.with_names_and_nodes(from));
            }
            rows
        })
    }

    pub(crate) fn is_in(&self, end: &ConnectionPeer<'_>, namespace: Option<&str>) -> bool {
        namespace.is_none_or(|name| match end {
            ConnectionPeer::Workload(id) => id.namespace == name,
            ConnectionPeer::Pods(selector) => match self.matrix.classes.cluster.namespaces.get(name) {
                Some(known) => selector.namespaces.matches(&known.labels),
                None => selector.namespaces.named_namespace().is_none_or(|own| own == name),
            },
            _ => false,
        })
    }

    fn pods(&self, peer: ConnectionPeer<'a>) -> Pods<'a> {
        let cases = PerDirection::from_fn(|direction| self.cases(&peer, direction));
        let limits = PerDirection::from_fn(|direction| {
            let (mut named, mut most) = (HashSet::new(), Ports::default());
            let is_pod = self.variables.borrow_mut().is_pod(End::peer(direction));
            for case in &cases[direction] {
                let mut others = Vec::new();
                for clause in self.clauses_of(case, direction) {
                    match clause.peer {
                        Some(Peer::Pods(peer)) if let Some(name) = peer.namespaces.named_namespace() => {
                            named.insert(name);
                        }
                        _ => others.push(clause.resolved(direction.pick(None, case.pod))),
                    }
                }
                let others = Vec::from_iter(others.iter().map(|clause| &**clause));
                most = most.or(&trace(&others, &case.any.and(&is_pod), |_, _| {}));
            }
            (named, most)
        });
        let namespace = peer.namespace().filter(|_| !cases.egress.iter().any(|case| case.is_on_host));
        Pods { peer, namespace, cases, limits }
    }

    fn clauses_of(&self, case: &Case<'a>, direction: Direction) -> impl Iterator<Item = &Clause<'a>> {
        case.clauses.iter().map(move |place| &self.clauses[direction][*place])
    }

    /// Joins the intervals of addresses that have the same ports into one connection.
    fn with_ranges(&self, own: &Pods<'a>, direction: Direction) -> Vec<Connection<'a>> {
        let (cases, mut boundaries) = (&own.cases[direction][..], Vec::new());
        for case in cases {
            let variables = self.variables.borrow();
            let conditions = self.clauses_of(case, direction).map(|clause| &clause.effect.condition);
            boundaries.extend(conditions.flat_map(|each| variables.boundaries(End::peer(direction), each)));
            boundaries.push(case.family.everywhere()[0].network());
        }
        let groups = group(boundaries, |address| {
            let far = ConnectionPeer::Ranges { cidrs: vec![address.into()] };
            let others = &self.cases(&far, direction.opposite())[..];
            let (ends, cases) =
                direction.pick(([&own.peer, &far], [cases, others]), ([&far, &own.peer], [others, cases]));
            self.allowed(ends, cases)
        });
        let connections = groups.into_iter().filter_map(|(allowed, cidrs)| {
            let far = ConnectionPeer::Ranges { cidrs };
            let (from, to) = direction.pick((&own.peer, &far), (&far, &own.peer));
            allowed.joining(from, to)
        });
        connections.collect()
    }

    /// A workload's domain names are among its own connections.
    fn with_names_and_nodes(&self, from: &Pods<'a>) -> Vec<Connection<'a>> {
        let clauses = from.cases.egress.iter().flat_map(|case| self.clauses_of(case, Direction::Egress));
        let peers =
            clauses.filter(|clause| clause.effect.action == Action::Accept).filter_map(|clause| clause.peer);
        let ends = peers.filter_map(|peer| match peer {
            Peer::Domain(pattern) => from.is_selector().then_some(ConnectionPeer::Domain { pattern }),
            peer => absent_nodes(self.matrix, peer),
        });
        let connections = ends.unique().filter_map(|to| {
            let cases = self.cases(&to, Direction::Ingress);
            self.allowed([&from.peer, &to], [&from.cases.egress, &cases]).joining(&from.peer, &to)
        });
        connections.collect()
    }
}

impl Pods<'_> {
    fn is_selector(&self) -> bool {
        matches!(self.peer, ConnectionPeer::Pods(_))
    }

    /// A quick test that spares most pairs their search.
    fn may_reach(&self, to: &Self) -> bool {
        let limits = [(&self.limits.egress, to.namespace), (&to.limits.ingress, self.namespace)];
        match limits.map(|((named, most), other)| other.filter(|other| !named.contains(other)).map(|_| most))
        {
            [Some(egress), Some(ingress)] => {
                !egress.is_empty() && !ingress.is_empty() && egress.meets(ingress)
            }
            [Some(most), None] | [None, Some(most)] => !most.is_empty(),
            [None, None] => true,
        }
    }
}

fn peers<'a>(matrix: &'a Matrix<'a>) -> impl Iterator<Item = &'a Peer> {
    let enforced = matrix.policies.iter().filter(|compiled| !compiled.policy.audited);
    let entries =
        enforced.flat_map(|compiled| compiled.entries.egress.iter().chain(&compiled.entries.ingress));
    entries.flat_map(|entry| &*entry.rule.peers)
}

/// The subjects and peers of the enforced policies that select no pod, in order.
fn absent_pods<'a>(matrix: &'a Matrix<'a>) -> Vec<ConnectionPeer<'a>> {
    let enforced = matrix.policies.iter().map(|compiled| compiled.policy).filter(|policy| !policy.audited);
    let peers =
        peers(matrix).filter_map(|peer| if let Peer::Pods(selector) = peer { Some(selector) } else { None });
    let selectors = enforced.map(|policy| &policy.subject).chain(peers);
    let absent = BTreeSet::from_iter(selectors.filter(|selector| matrix.sets.selected(selector).is_empty()));
    absent.into_iter().map(ConnectionPeer::Pods).collect()
}

fn absent_nodes<'a>(matrix: &Matrix<'_>, peer: &'a Peer) -> Option<ConnectionPeer<'a>> {
    let Peer::Nodes(selector) = peer else { return None };
    let is_present = matrix.classes.cluster.nodes.values().any(|node| selector.matches(&node.labels));
    (!is_present).then_some(ConnectionPeer::Nodes(selector))
}
