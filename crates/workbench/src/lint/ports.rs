//! Lints of ports that the destination does not have.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use policy::{
    Direction, Id, Peer, Pod, Port, Protocol,
    inventory::{Field, Instance},
};

use super::{Lint, Linter, Rule};
use crate::{Scene, ends::target_port, proposal::lasting, words};

impl<'a> Linter<'a> {
    /// The classes that a rule names as destinations. `None` if it names more than pods.
    fn destinations(&self, rule: &Rule<'_>) -> Option<Vec<&'a [usize]>> {
        let sets = &self.matrix.sets;
        match (rule.direction, &*rule.step.rule.peers) {
            (Direction::Ingress, _) => Some(vec![&sets[rule.compiled.subject]]),
            (_, []) => None,
            (_, peers) => peers
                .iter()
                .map(|peer| if let Peer::Pods(pods) = peer { Some(sets.selected(pods)) } else { None })
                .collect(),
        }
    }

    pub(super) fn unmatched_port_names(&mut self, rule: &Rule<'_>) {
        let ports = &rule.step.rule.ports;
        let Some(classes) = self.destinations(rule).filter(|sets| sets.iter().all(|set| !set.is_empty()))
        else {
            return;
        };
        if rule.direction == Direction::Egress && self.scene.inventory.gap("Pod", None).is_some() {
            return;
        }
        let is_matched = |port: &Port| {
            let mut pods =
                classes.iter().copied().flatten().filter_map(|class| self.scene.classes[*class].party.pod);
            pods.any(|pod| matches!(port, Port::Named(name) if pod.resolve(name).next().is_some()))
        };
        // One entry of a cluster-wide policy is a port for each protocol.
        let entries =
            ports.iter().enumerate().map(|(index, port)| (rule.site.written.ports.get(index), index, port));
        let entries: Vec<(Option<&Field>, _, _)> =
            entries.filter(|(.., port)| matches!(port, Port::Named(_))).collect();
        let unmatched = entries
            .chunk_by(|one, other| one.0 == other.0)
            .filter(|entry| !entry.iter().any(|(.., port)| is_matched(port)));
        for entry in Vec::from_iter(unmatched) {
            if let (_, index, Port::Named(port)) = entry[0] {
                let protocol = if entry.len() == 1 { format!("{} ", port.protocol) } else { String::new() };
                self.report(
                    Lint::UNMATCHED_PORT_NAME,
                    rule.site.port(index),
                    format!("no destination has a {protocol}port named {}", port.name),
                );
            }
        }
    }

    pub(super) fn translated_ports(&mut self, rule: &Rule<'_>) {
        let Some(sets) = self.destinations(rule) else { return };
        for (index, port) in rule.step.rule.ports.iter().enumerate() {
            let Port::Numbers(protocol, range) = port else { continue };
            let (protocol, number) = (*protocol, *range.start());
            let fronts = sets.iter().copied().flatten().map(|class| &self.fronts[*class]);
            if range.end() != range.start()
                || fronts.clone().any(|front| front.listening.contains(&(protocol, number)))
            {
                continue;
            }
            // A policy that names both has one too many, and works.
            let steps = rule.compiled.steps[rule.direction].iter().filter(|step| {
                step.rule.action == rule.step.rule.action && step.rule.peers == rule.step.rule.peers
            });
            let works = |(lint, _, target, pod): &&Translation<'_>| {
                *lint == Lint::SERVICE_PORT
                    && steps.clone().any(|step| step.ports(Some(pod)).contains(Some((protocol, *target))))
            };
            let mut found = BTreeMap::<_, BTreeSet<_>>::new();
            for (lint, id, target, _) in fronts
                .filter_map(|front| front.translated.get(&(protocol, number)))
                .flatten()
                .filter(|each| !works(each))
            {
                found.entry(*lint).or_default().insert((*id, *target));
            }
            if found.is_empty() && self.node_ports.contains(&number) {
                self.report(
                    Lint::NODE_PORT,
                    rule.site.port(index),
                    format!("{protocol}/{number} is in the node-port range, and no destination declares it"),
                );
            }
            for (lint, services) in found {
                let services = words::some(services.iter().map(|(id, target)| format!("{id} to {target}")));
                self.report(
                    lint,
                    rule.site.port(index),
                    format!(
                        "no packet arrives on {protocol}/{number}: it is translated by the Service {services}"
                    ),
                );
            }
        }
    }
}

/// The ports of one class's pods, and those that Services translate for them.
#[derive(Default)]
pub(super) struct Front<'a> {
    listening: HashSet<(Protocol, u16)>,
    translated: HashMap<(Protocol, u16), Vec<Translation<'a>>>,
}

/// What it is a mistake to name, the Service, its target port, and the pod behind it.
type Translation<'a> = (Lint, &'a Id, u16, &'a Pod);

pub(super) fn fronts<'a>(scene: &Scene<'a>) -> Vec<Front<'a>> {
    let inventory = scene.inventory;
    let mut fronts = Vec::from_iter(scene.classes.iter().map(|_| Front::default()));
    let mut seen = HashSet::new();
    for (workload, cast) in inventory.workloads.iter().zip(&scene.casts) {
        for (Instance { pod, declared, .. }, classes) in workload.pods.iter().zip(&cast.pods) {
            let Some(&class) = classes.iter().flatten().next() else { continue };
            if !seen.insert((class, lasting(&pod.labels), declared)) {
                continue;
            }
            fronts[class].listening.extend(declared);
            let services = inventory
                .services
                .range(Id::new(&pod.id.namespace, "")..)
                .take_while(|(id, _)| id.namespace == pod.id.namespace);
            for (id, service) in services.filter(|(_, service)| {
                service.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            }) {
                for (port, target) in
                    service.ports.iter().filter_map(|port| Some((port, target_port(port, pod)?)))
                {
                    fronts[class].listening.insert((port.protocol, target));
                    for (lint, outer) in
                        [(Lint::SERVICE_PORT, Some(port.number)), (Lint::NODE_PORT, port.node_port)]
                    {
                        outer.into_iter().for_each(|outer| {
                            fronts[class]
                                .translated
                                .entry((port.protocol, outer))
                                .or_default()
                                .push((lint, id, target, pod))
                        });
                    }
                }
            }
        }
    }
    fronts
}
