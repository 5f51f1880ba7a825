//! What a change opens and closes for pods that the input does not have.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use policy::{Action, Direction, Peer, PodSelector, Port};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::json;

use super::Changes;
use crate::{
    clauses::{ByNamespace, Clause, End, Stage, Variables, clauses, search},
    describe,
    matrix::Matrix,
    ports::Ports,
    reach::{Connection, ConnectionPeer, describe_ports, port_names},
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
    listed: [&Changes<'a>; 2],
) -> [Vec<SelectorChange<'a>>; 2] {
    let addressing = sides[0].classes.addressing;
    let mut variables = Variables::of_change(sides.map(|matrix| matrix.classes.inventory), addressing);
    let mut changes = [BTreeMap::new(), BTreeMap::new()];
    for direction in Direction::ALL {
        let (own, far) = (End::subject(direction), End::peer(direction));
        let always = variables.exists(own).and(&variables.exists(far)).and(&variables.is_pod(own));
        let scopes = match namespace {
            Some(name) => {
                let [subject, peer] = [own, far].map(|end| variables.in_namespace(end, name).and(&always));
                vec![subject, peer.and(&variables.at(far, addressing.pod_ranges()))]
            }
            None => vec![always],
        };
        let mut lists = [0, 1].map(|side| clauses(&mut variables, sides[side], side, direction));
        mark_changed(&mut lists);
        let indexes = lists.each_ref().map(|list| ByNamespace::new(list));
        let changed = (0..2).flat_map(|side| lists[side].iter().map(move |clause| (side, clause)));
        for (side, clause) in changed.filter(|(_, clause)| clause.is_changed) {
            let (effect, home) = (&clause.effect, clause.subject.namespaces.named_namespace());
            let near = [0, 1].map(|side| {
                let places = indexes[side].near(&lists[side], home, &effect.condition);
                Vec::from_iter(places.into_iter().map(|place| &lists[side][place]))
            });
            // A verdict changes only where some clause that came or went can decide that way.
            let may_allow = |allowing: &usize| match effect.action {
                Action::Accept => *allowing == side,
                Action::Deny => *allowing != side,
                Action::Pass => true,
            };
            for (allowing, scope) in (0..2).filter(may_allow).cartesian_product(&scopes) {
                let (both, within) =
                    ([&near[allowing][..], &near[1 - allowing]], scope.and(&effect.condition));
                let found = search(both, [Action::Accept, Action::Deny], within, &effect.ports);
                if found.ports.is_empty() {
                    continue;
                }
                let shown = shown(sides[side], clause, direction, listed[allowing], &found.ports);
                let pods = || sides[side].classes.iter().filter_map(|class| class.flow_end.pod);
                let is_resolved = |port: &Port| pods().any(|pod| Ports::of(port, Some(pod)).meets(&shown));
                if found.ports.without(&shown).is_empty() || clause.named_port.is_some_and(is_resolved) {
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

/// Those that it leaves unmarked are the same before and after, and in the same order where that matters.
fn mark_changed(lists: &mut [Vec<Clause<'_>>; 2]) {
    let changed = [0, 1].map(|side| {
        let others = HashSet::<_>::from_iter(lists[1 - side].iter().map(|clause| &clause.effect));
        Vec::from_iter(lists[side].iter().map(|clause| !others.contains(&clause.effect)))
    });
    for (clause, is_changed) in lists.iter_mut().flatten().zip(changed.into_iter().flatten()) {
        clause.is_changed = is_changed;
    }
    for stage in [Stage::Admin, Stage::Baseline] {
        let [mut before, mut after] = lists.each_mut().map(|list| {
            Vec::from_iter(
                list.iter_mut().filter(|clause| clause.effect.stage == stage && !clause.is_changed),
            )
        });
        let first = before.iter().zip(&after).take_while(|(one, other)| one.effect == other.effect).count();
        let from_the_end = before[first..].iter().rev().zip(after[first..].iter().rev());
        let last = from_the_end.take_while(|(one, other)| one.effect == other.effect).count();
        for kept in [&mut before, &mut after] {
            kept[first..].iter_mut().rev().skip(last).for_each(|clause| clause.is_changed = true);
        }
    }
}

/// The ports of the listed connections that stand for a clause, as far as it takes to have all of `wanted`.
/// None stands for a peer in many namespaces.
fn shown(
    matrix: &Matrix<'_>,
    clause: &Clause<'_>,
    direction: Direction,
    listed: &Changes<'_>,
    wanted: &Ports,
) -> Ports {
    let workloads = |selector| {
        let indexes =
            matrix.sets.selected(selector).iter().flat_map(|class| &matrix.classes[*class].workloads);
        indexes.map(|index| &matrix.classes.inventory.workloads[*index].id)
    };
    let mut shown = Ports::default();
    if let Some(Peer::Pods(selector)) = clause.peer {
        if selector.namespaces.named_namespace().is_some() {
            let (from, to) = direction.pick((clause.subject, selector), (selector, clause.subject));
            for ports in listed.between(workloads(from), workloads(to)) {
                shown = shown.or(ports);
                if wanted.without(&shown).is_empty() {
                    break;
                }
            }
        }
        return shown;
    }
    let is_peer = |each: &&Connection<'_>| match (direction.pick(&each.to, &each.from), clause.peer) {
        (ConnectionPeer::Ranges { cidrs }, Some(Peer::Block(block))) => {
            cidrs.iter().any(|cidr| block.touches(cidr))
        }
        (ConnectionPeer::Ranges { .. }, None) => true,
        (ConnectionPeer::Domain { pattern }, Some(Peer::Domain(own))) => own == *pattern,
        _ => false,
    };
    let own = workloads(clause.subject).flat_map(|id| listed.outside_of(id, direction));
    own.filter(is_peer).map(|connection| connection.ports.clone()).collect()
}

impl SelectorChange<'_> {
    /// The source, the destination and the ports, for people.
    pub fn describe(&self) -> [String; 3] {
        let (subject, peer) =
            (describe::pods(self.subject), self.peer.map_or("any peer".into(), describe::peer));
        let (from, to) = self.direction.pick((&subject, &peer), (&peer, &subject));
        let ports = describe_ports(&self.ports, &self.named_ports, false);
        let doubt = if self.is_uncertain { ", not ruled out" } else { "" };
        [from.clone(), to.clone(), format!("{ports} ({}{doubt})", self.direction)]
    }
}

impl Serialize for SelectorChange<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let subject = json!(ConnectionPeer::Pods(self.subject));
        let peer = match self.peer {
            Some(Peer::Pods(selector)) => json!(ConnectionPeer::Pods(selector)),
            Some(Peer::Nodes(selector)) => json!(ConnectionPeer::Nodes(selector)),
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
            &Vec::from_iter(self.ports.names().into_iter().chain(port_names(&self.named_ports))),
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
