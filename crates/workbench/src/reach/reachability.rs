//! Finds what a class may reach without trying every other.
//!
//! Each end gives clauses: a set of peers and ports that together hold all that it might allow. A pair is
//! evaluated only if a clause of the source and one of the destination name each other and share a port.

use std::collections::HashMap;

use itertools::Itertools;
use policy::{Action, Direction, NamedPort, Port};

use crate::{
    matrix::{Matrix, RuleEntry, SetId, Sets},
    ports::Ports,
};

type Clause = (SetId, Ports);

pub(crate) struct Reachability<'a> {
    matrix: &'a Matrix<'a>,
    /// Only pairs with an end in it are wanted.
    namespace: Option<&'a str>,
    /// Every number that a name has on any pod.
    named_ports: HashMap<&'a NamedPort, Ports>,
    /// For each set of sources and some ports, the sorted classes that may admit them.
    admitting: HashMap<SetId, HashMap<Ports, Vec<usize>>>,
    /// For each class, those sets of sources that hold it.
    sets_of: Vec<Vec<SetId>>,
    /// For an egress clause and a set of sources, the classes where the two meet.
    intersections: HashMap<Clause, HashMap<SetId, Vec<usize>>>,
    /// The rows of one namespace's classes.
    rows: HashMap<usize, Vec<(usize, Ports)>>,
}

impl<'a> Reachability<'a> {
    pub fn new(matrix: &'a Matrix<'a>, namespace: Option<&'a str>) -> Self {
        Self::among(matrix, namespace, 0..matrix.classes.len())
    }

    /// Finds no other classes than `destinations`, which are sorted.
    pub fn among(
        matrix: &'a Matrix<'a>,
        namespace: Option<&'a str>,
        destinations: impl Iterator<Item = usize>,
    ) -> Self {
        let classes = &matrix.classes;
        let mut named_ports = HashMap::new();
        let ports = classes.iter().filter_map(|class| class.flow_end.pod).flat_map(|pod| &*pod.ports);
        for (name, numbers) in ports.map(|(name, number)| (name, *number)).into_group_map() {
            named_ports
                .insert(name, numbers.into_iter().map(|each| Ports::one(name.protocol, each)).collect());
        }
        let (sets_of, (admitting, intersections, rows)) =
            (vec![Vec::new(); classes.len()], Default::default());
        let mut rows = Self { matrix, namespace, named_ports, admitting, sets_of, intersections, rows };
        for class in destinations {
            for (sources, ports) in rows.clauses(class, Direction::Ingress) {
                let holders = rows.admitting.entry(sources).or_default().entry(ports).or_default();
                holders.extend((holders.last() != Some(&class)).then_some(class));
            }
        }
        for sources in rows.admitting.keys() {
            matrix.sets[*sources].iter().for_each(|class| rows.sets_of[*class].push(*sources));
        }
        rows
    }

    /// A Deny of every pod closes its ports for all later clauses. What was passed before it may
    /// still get through, so those rules then count as if they accepted.
    fn clauses(&self, class: usize, direction: Direction) -> Vec<Clause> {
        let pod = self.matrix.classes[class].flow_end.pod;
        let at_most = |entry: &RuleEntry<'_>| match direction {
            Direction::Ingress => entry.ports(pod),
            Direction::Egress => {
                entry.rule.ports.iter().fold(entry.numbers.clone(), |ports, port| match port {
                    Port::Named(name) if let Some(numbers) = self.named_ports.get(name) => ports.or(numbers),
                    _ => ports,
                })
            }
        };
        let (mut clauses, mut open) = (Vec::new(), Ports::all());
        let (tiers, isolated) = self.matrix.tiers(class, direction);
        for tier in tiers {
            let mut passed = Vec::new();
            for entry in tier {
                let own = entry.sets.iter().map(|set| (*set, at_most(entry).and(&open)));
                match entry.rule.action {
                    Action::Accept => clauses.extend(own),
                    Action::Pass => passed.extend(own),
                    Action::Deny if entry.sets.iter().copied().any(Sets::has_every_pod) => {
                        clauses.append(&mut passed);
                        clauses.push((Sets::HOSTS, entry.numbers.and(&open)));
                        open = open.without(&entry.numbers);
                    }
                    Action::Deny => {}
                }
            }
        }
        clauses.extend((!isolated).then_some((Sets::ALL, open)));
        let Matrix { sets, trusted, .. } = self.matrix;
        clauses.extend((direction == Direction::Ingress).then(|| (trusted.set, Ports::all())));
        // Blocks that are spread over rules may together allow a port wherever a pod with no address yet may be.
        for (_, set) in sets.unplaced() {
            let at = |address| {
                if direction == Direction::Ingress && trusted.addresses.contains(address) {
                    return Ports::all();
                }
                let entries = self.matrix.tiers(class, direction).0.into_iter().flatten();
                let entries = entries
                    .filter(|entry| entry.rule.action != Action::Deny && entry.addresses.contains(address));
                entries.map(at_most).collect()
            };
            let each = self.matrix.placements(class, direction, sets[*set][0]).into_iter().map(at);
            clauses.extend(each.reduce(|always, ports| always.and(&ports)).map(|ports| (*set, ports)));
        }
        clauses.retain(|(set, ports)| !ports.is_empty() && !self.matrix.sets[*set].is_empty());
        clauses
    }

    /// The classes that one may reach, with the ports. Ask for those of one namespace together.
    pub fn of(&mut self, source: usize) -> &[(usize, Ports)] {
        let classes = &self.matrix.classes;
        if self.rows.keys().next().is_some_and(|other| classes[*other].namespace != classes[source].namespace)
        {
            self.rows = HashMap::new();
        }
        if !self.rows.contains_key(&source) {
            let row = self.find(source);
            self.rows.insert(source, row);
        }
        &self.rows[&source]
    }

    fn find(&mut self, source: usize) -> Vec<(usize, Ports)> {
        let (matrix, mut candidates) = (self.matrix, Vec::new());
        for clause in self.clauses(source, Direction::Egress) {
            let (destinations, intersections) =
                (&matrix.sets[clause.0], self.intersections.entry(clause.clone()).or_default());
            for sources in &self.sets_of[source] {
                candidates.extend_from_slice(intersections.entry(*sources).or_insert_with(|| {
                    let groups = self.admitting[sources].iter().filter(|(ports, _)| ports.meets(&clause.1));
                    groups.flat_map(|(_, holders)| common(holders, destinations)).collect()
                }));
            }
        }
        let classes = &matrix.classes;
        let is_wanted =
            |class: usize| self.namespace.is_none_or(|namespace| classes[class].namespace == namespace);
        candidates.retain(|&class| {
            classes[class].family == classes[source].family && (is_wanted(source) || is_wanted(class))
        });
        let candidates = candidates.into_iter().sorted_unstable().dedup();
        let evaluated = candidates.map(|class| (class, matrix.between(source, class)));
        evaluated.filter(|(_, ports)| !ports.is_empty()).collect()
    }
}

/// Walks the shorter of two sorted lists.
fn common<'a>(one: &'a [usize], other: &'a [usize]) -> impl Iterator<Item = usize> {
    let (short, long) = if one.len() < other.len() { (one, other) } else { (other, one) };
    short.iter().copied().filter(|class| long.binary_search(class).is_ok())
}
