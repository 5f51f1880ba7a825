//! What a change opens and closes for pods that the input does not have.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;
use policy::{Action, Direction, Name, Peer, PodSelector, Port};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, json};

use super::{
    clauses::{Clause, clauses, mark_changed},
    conditions::{End, Variables},
    search::search,
};
use crate::{
    describe,
    inventory::ObjectRef,
    matrix::Matrix,
    ports::Ports,
    reach::{Connection, ConnectionPeer},
};

/// One end's policies give some of these connections another verdict, on each of these ports.
#[derive(Debug)]
pub struct SelectorChange<'a> {
    pub direction: Direction,
    pub subject: &'a PodSelector,
    /// `None` is any peer.
    pub peer: Option<&'a Peer>,
    pub ports: Ports,
    pub named_ports: Vec<&'a Port>,
    /// The selectors are too intricate to tell, so it counts as a change.
    pub is_uncertain: bool,
}

/// The closed and the opened ones, apart from those that the `listed` connections show.
pub(super) fn changes<'a>(
    sides: [&'a Matrix<'a>; 2],
    namespace: Option<&'a str>,
    listed: [&[Connection<'a>]; 2],
) -> [Vec<SelectorChange<'a>>; 2] {
    let clusters = sides.map(|matrix| matrix.classes.cluster);
    let addressing = sides[0].classes.addressing;
    let mut variables = Variables::new(clusters, addressing);
    let always = variables.always();
    let scopes = match namespace {
        Some(name) => {
            let [subject, peer] =
                [End::Subject, End::Peer].map(|end| variables.in_namespace(end, name).and(&always));
            vec![subject, peer.and(&variables.at(addressing.pod_ranges()))]
        }
        None => vec![always],
    };
    let mut changes = [BTreeMap::new(), BTreeMap::new()];
    for direction in Direction::ALL {
        let mut lists = [0, 1].map(|side| clauses(&mut variables, clusters[side], side, direction));
        mark_changed(&mut lists);
        let indexes = lists.each_ref().map(|list| ByNamespace::new(list));
        let listed = listed.map(|connections| {
            connections.iter().into_group_map_by(|each| direction.pick(&each.from, &each.to))
        });
        let changed = (0..2).flat_map(|side| lists[side].iter().map(move |clause| (side, clause)));
        for (side, clause) in changed.filter(|(_, clause)| clause.is_changed) {
            let near = indexes.each_ref().map(|index| index.near(clause));
            let effect = &clause.effect;
            // A verdict changes only where some clause that came or went can decide that way.
            let may_allow = |allowing: &usize| match effect.action {
                Action::Accept => *allowing == side,
                Action::Deny => *allowing != side,
                Action::Pass => true,
            };
            for (allowing, scope) in (0..2).filter(may_allow).cartesian_product(&scopes) {
                let found =
                    search(&near[allowing], &near[1 - allowing], scope.and(&effect.condition), &effect.ports);
                if found.ports.is_empty() {
                    continue;
                }
                let shown = shown(sides[side], clause, direction, &listed[allowing]);
                if found.ports.without(&shown).is_empty()
                    || clause.named_port.is_some() && found.ports.meets(&shown)
                {
                    continue;
                }
                let (subject, peer) = (clause.subject, clause.peer);
                let key = (subject, direction, peer.map(describe::peer));
                let change = changes[allowing].entry(key).or_insert_with(|| {
                    let (ports, named_ports) = Default::default();
                    SelectorChange { direction, subject, peer, ports, named_ports, is_uncertain: false }
                });
                change.is_uncertain |= found.is_uncertain;
                match clause.named_port {
                    Some(port) if change.named_ports.contains(&port) => {}
                    Some(port) => change.named_ports.push(port),
                    None => change.ports = change.ports.or(&found.ports),
                }
            }
        }
    }
    changes.map(|changes| changes.into_values().collect())
}

/// The places of clauses in their list, by the one namespace that their subject names.
struct ByNamespace<'c, 'a>(&'c [Clause<'a>], HashMap<Option<&'a Name>, Vec<usize>>);

impl<'c, 'a> ByNamespace<'c, 'a> {
    fn new(clauses: &'c [Clause<'a>]) -> Self {
        let namespace = |index: &usize| describe::named_namespace(&clauses[*index].subject.namespaces);
        Self(clauses, (0..clauses.len()).into_group_map_by(namespace))
    }

    /// Those that may match a connection that `clause` matches, in order.
    fn near(&self, clause: &Clause<'a>) -> Vec<&'c Clause<'a>> {
        let of = |namespace| self.1.get(&namespace).into_iter().flatten().copied();
        let places = match describe::named_namespace(&clause.subject.namespaces) {
            None => Vec::from_iter(0..self.0.len()),
            namespace => of(namespace).merge(of(None)).collect(),
        };
        let near = places.into_iter().map(|place| &self.0[place]);
        near.filter(|other| clause.effect.condition.meets(&other.effect.condition)).collect()
    }
}

/// The ports of the listed connections that stand for a clause. None stands for a peer in many namespaces.
fn shown<'a>(
    matrix: &'a Matrix<'a>,
    clause: &Clause<'a>,
    direction: Direction,
    listed: &HashMap<&ConnectionPeer<'a>, Vec<&Connection<'a>>>,
) -> Ports {
    let workloads = |selector| -> HashSet<&'a ObjectRef> {
        let indexes =
            matrix.sets.selected(selector).iter().flat_map(|class| &matrix.classes[*class].workloads);
        indexes.map(|index| &matrix.classes.inventory.workloads[*index].id).collect()
    };
    let peers = match clause.peer {
        Some(Peer::Pods(selector)) if describe::named_namespace(&selector.namespaces).is_some() => {
            workloads(selector)
        }
        _ => HashSet::new(),
    };
    let is_peer = |each: &&&Connection<'a>| match (direction.pick(&each.to, &each.from), clause.peer) {
        (ConnectionPeer::Workload(id), _) => peers.contains(id),
        (ConnectionPeer::Ranges { cidrs }, Some(Peer::Block(block))) => {
            cidrs.iter().any(|cidr| block.touches(cidr))
        }
        (ConnectionPeer::Ranges { .. }, peer) => peer.is_none(),
        (ConnectionPeer::Domain { pattern }, peer) => {
            matches!(peer, Some(Peer::Domain(own)) if own == *pattern)
        }
    };
    let own =
        workloads(clause.subject).into_iter().filter_map(|id| listed.get(&ConnectionPeer::Workload(id)));
    own.flatten().filter(is_peer).map(|connection| connection.ports.clone()).collect()
}

impl SelectorChange<'_> {
    /// The source, the destination and the ports, for people.
    pub fn describe(&self) -> [String; 3] {
        let (subject, peer) =
            (describe::pods(self.subject), self.peer.map_or("any peer".into(), describe::peer));
        let (from, to) = self.direction.pick((&subject, &peer), (&peer, &subject));
        let numbers = (!self.ports.is_empty()).then(|| self.ports.to_string());
        let ports = describe::list(numbers.into_iter().chain(self.port_names()));
        let doubt = if self.is_uncertain { ", not ruled out" } else { "" };
        [from.clone(), to.clone(), format!("{ports} ({}{doubt})", self.direction)]
    }

    fn port_names(&self) -> impl Iterator<Item = String> {
        self.named_ports.iter().map(|port| describe::ports(std::slice::from_ref(port)))
    }
}

fn pods_as_json(PodSelector { namespaces, pods }: &PodSelector) -> Value {
    json!({"namespaceSelector": describe::selector(namespaces), "podSelector": describe::selector(pods)})
}

impl Serialize for SelectorChange<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let subject = pods_as_json(self.subject);
        let peer = match self.peer {
            Some(Peer::Pods(selector)) => pods_as_json(selector),
            Some(Peer::Nodes(selector)) => json!({"nodeSelector": describe::selector(selector)}),
            Some(Peer::Block(block)) => json!({"cidr": block.cidr, "except": block.except}),
            Some(Peer::Domain(pattern)) => json!({"domainName": pattern.as_str()}),
            Some(Peer::Nobody) | None => json!({}),
        };
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("direction", &self.direction.to_string())?;
        fields.serialize_entry("from", self.direction.pick(&subject, &peer))?;
        fields.serialize_entry("to", self.direction.pick(&peer, &subject))?;
        fields.serialize_entry(
            "ports",
            &Vec::from_iter(self.ports.names().into_iter().chain(self.port_names())),
        )?;
        if let Some(pass) = self.ports.other_protocols() {
            fields.serialize_entry("otherProtocols", &pass)?;
        }
        if self.is_uncertain {
            fields.serialize_entry("uncertain", &true)?;
        }
        fields.end()
    }
}
