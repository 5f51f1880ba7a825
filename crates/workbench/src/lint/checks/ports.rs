//! Lints of ports that the destination does not have.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use policy::{Direction, Id, Peer, Pod, Port, Protocol};

use crate::{
    describe,
    inventory::{Instance, Inventory},
    lint::{
        catalogue::Lint,
        linter::{Linter, Rule},
    },
    pod_classes::PodClasses,
};

/// The classes that a rule names as destinations. `None` if it names more than pods.
fn destinations<'a>(linter: &Linter<'a>, rule: &Rule<'_>) -> Option<Vec<&'a [usize]>> {
    let sets = &linter.matrix.sets;
    let selected = |peer: &Peer| if let Peer::Pods(pods) = peer { Some(sets.selected(pods)) } else { None };
    match (rule.direction, &*rule.entry.rule.peers) {
        (Direction::Ingress, _) => Some(vec![&sets[rule.compiled.subject]]),
        (_, []) => None,
        (_, peers) => peers.iter().map(selected).collect(),
    }
}

/// Whether a rule may be meant for destinations that the files lack.
fn may_lack_some(linter: &Linter<'_>, Rule { entry, direction, .. }: &Rule<'_>) -> bool {
    match direction {
        Direction::Ingress => linter.may_lack(&entry.policy.subject),
        Direction::Egress => {
            entry.rule.peers.iter().any(|peer| matches!(peer, Peer::Pods(pods) if linter.may_lack(pods)))
        }
    }
}

pub fn unmatched_port_name(linter: &mut Linter<'_>) {
    let (classes, pods_are_missing) = (linter.classes, linter.inventory.gap("Pod", None).is_some());
    for rule in linter.rules() {
        let Some(sets) = destinations(linter, &rule) else { continue };
        if sets.iter().any(|set| set.is_empty()) || rule.direction == Direction::Egress && pods_are_missing {
            continue;
        }
        let pods = sets.iter().copied().flatten().filter_map(|class| classes[*class].flow_end.pod);
        let named = rule.entry.rule.ports.iter().enumerate().filter_map(|(index, port)| {
            if let Port::Named(name) = port { Some((index, name)) } else { None }
        });
        // One entry of a cluster-wide policy is a port for each protocol.
        let written = &rule.source.written.ports;
        for names in Vec::from_iter(named).chunk_by(|one, other| written.get(one.0) == written.get(other.0)) {
            if !names.iter().any(|(_, name)| pods.clone().any(|pod| pod.resolve(name).next().is_some())) {
                let (index, port) = names[0];
                let protocol = if names.len() == 1 { format!("{} ", port.protocol) } else { String::new() };
                let message = format!("no destination has a {protocol}port named {}", port.name);
                let lint = Lint::UNMATCHED_PORT_NAME.note_if(may_lack_some(linter, &rule));
                linter.report(lint, rule.source.port(index), message);
            }
        }
    }
}

pub fn translated_port(linter: &mut Linter<'_>) {
    let by_class = ClassPorts::of_each(linter.classes);
    for rule in linter.rules() {
        let Some(sets) = destinations(linter, &rule) else { continue };
        let destinations = sets.iter().copied().flatten().map(|class| &by_class[*class]);
        for (index, port) in rule.entry.rule.ports.iter().enumerate() {
            let Port::Numbers(protocol, range) = port else { continue };
            let port @ (protocol, number) = (*protocol, *range.start());
            if range.len() > 1 || destinations.clone().any(|each| each.listening.contains(&port)) {
                continue;
            }
            let mut found = BTreeMap::<_, BTreeSet<_>>::new();
            let translations = destinations.clone().filter_map(|each| each.translated.get(&port)).flatten();
            for translation in translations.filter(|each| !each.is_also_allowed(&rule, protocol)) {
                found.entry(translation.lint).or_default().insert((translation.service, translation.target));
            }
            if found.is_empty() && linter.node_ports.contains(&number) {
                let message =
                    format!("{protocol}/{number} is in the node-port range, and no destination declares it");
                let lint = Lint::NODE_PORT.note_if(may_lack_some(linter, &rule));
                linter.report(lint, rule.source.port(index), message);
            }
            for (lint, services) in found {
                let services =
                    describe::first_few(services.iter().map(|(id, target)| format!("{id} to {target}")));
                let message = format!(
                    "no packet arrives on {protocol}/{number}: it is translated by the Service {services}"
                );
                linter.report(lint.note_if(may_lack_some(linter, &rule)), rule.source.port(index), message);
            }
        }
    }
}

/// The ports of one class's pods, and those that Services translate for them.
#[derive(Default)]
struct ClassPorts<'a> {
    listening: HashSet<(Protocol, u16)>,
    translated: HashMap<(Protocol, u16), Vec<Translation<'a>>>,
}

struct Translation<'a> {
    /// For a rule that names the port before this translation.
    lint: Lint,
    service: &'a Id,
    target: u16,
    pod: &'a Pod,
}

impl<'a> ClassPorts<'a> {
    fn of_each(classes: &PodClasses<'a>) -> Vec<Self> {
        let (mut by_class, mut seen) =
            (Vec::from_iter(classes.iter().map(|_| Self::default())), HashSet::new());
        for (instance, by_family) in classes.pods() {
            if let Some(&class) = by_family.iter().flatten().next()
                && seen.insert((class, instance.stable_labels(), &instance.declared))
            {
                by_class[class].add(classes.inventory, instance);
            }
        }
        by_class
    }

    fn add(&mut self, inventory: &'a Inventory, Instance { pod, declared, .. }: &'a Instance) {
        self.listening.extend(declared);
        let services = inventory.services.range(Id::new(&pod.id.namespace, "")..);
        let ports = services
            .take_while(|(id, _)| id.namespace == pod.id.namespace)
            .filter(|(_, service)| service.selector.as_ref().is_some_and(|pods| pods.matches(&pod.labels)))
            .flat_map(|(id, service)| service.ports.iter().map(move |port| (id, port)));
        for (service, port) in ports {
            let Some(target) = port.target_on(pod) else { continue };
            self.listening.insert((port.protocol, target));
            let node_port = port.node_port.map(|number| (Lint::NODE_PORT, number));
            for (lint, number) in [(Lint::SERVICE_PORT, port.number)].into_iter().chain(node_port) {
                let translation = Translation { lint, service, target, pod };
                self.translated.entry((port.protocol, number)).or_default().push(translation);
            }
        }
    }
}

impl Translation<'_> {
    /// A policy that names both a Service's port and its target has one too many, and works.
    fn is_also_allowed(
        &self,
        Rule { compiled, entry, direction, .. }: &Rule<'_>,
        protocol: Protocol,
    ) -> bool {
        self.lint == Lint::SERVICE_PORT
            && compiled.entries[*direction].iter().any(|other| {
                (other.rule.action, &other.rule.peers) == (entry.rule.action, &entry.rule.peers)
                    && other.ports(Some(self.pod)).contains(Some((protocol, self.target)))
            })
    }
}
