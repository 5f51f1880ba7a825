//! Lints of ports that the destination does not have.

use std::collections::BTreeSet;

use policy::{
    Direction, Id, Peer, Port,
    inventory::{Field, Instance},
};

use super::{Lint, Linter, Rule};
use crate::{ends::target_port, words};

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
        let (inventory, classes) = (self.scene.inventory, &self.scene.classes);
        let Some(sets) = self.destinations(rule) else { return };
        for (index, port) in rule.step.rule.ports.iter().enumerate() {
            let Port::Numbers(protocol, range) = port else { continue };
            let (protocol, number) = (*protocol, *range.start());
            let workloads =
                sets.iter().copied().flatten().flat_map(|class| classes[*class].workloads.first());
            let pods = workloads.flat_map(|workload| inventory.workloads[*workload].pods.first());
            let behind = |instance: &'a Instance| {
                let namespace = &instance.pod.id.namespace;
                let services = inventory
                    .services
                    .range(Id::new(namespace, "")..)
                    .take_while(move |(id, _)| id.namespace == *namespace);
                let services = services.filter(move |(_, service)| {
                    service.selector.as_ref().is_some_and(|selector| selector.matches(&instance.pod.labels))
                });
                let ports =
                    services.flat_map(|(id, service)| service.ports.iter().map(move |port| (id, port)));
                ports.filter(move |(_, port)| port.protocol == protocol).filter_map(move |(id, port)| {
                    Some((id, port, target_port(port, &instance.pod)?, instance))
                })
            };
            let listens = |instance: &'a Instance| {
                instance.declared.contains(&(protocol, number))
                    || behind(instance).any(|(_, _, target, _)| target == number)
            };
            if range.end() != range.start() || pods.clone().any(listens) {
                continue;
            }
            let mut by_lint = [(Lint::SERVICE_PORT, BTreeSet::new()), (Lint::NODE_PORT, BTreeSet::new())];
            for (id, port, target, instance) in pods.clone().flat_map(behind) {
                // A rule that names both has one too many, and works.
                let is_named = rule.step.ports(Some(&instance.pod)).contains(Some((protocol, target)));
                for (is_it, (_, found)) in
                    [port.number == number && !is_named, port.node_port == Some(number)]
                        .into_iter()
                        .zip(&mut by_lint)
                {
                    found.extend(is_it.then(|| format!("{id} to {target}")));
                }
            }
            let in_range =
                self.node_ports.contains(&number) && by_lint.iter().all(|(_, found)| found.is_empty());
            for (lint, found) in by_lint.iter().filter(|(_, found)| !found.is_empty()) {
                self.report(
                    *lint,
                    rule.site.port(index),
                    format!(
                        "no packet arrives on {protocol}/{number}: it is translated by the Service {}",
                        words::some(found)
                    ),
                );
            }
            if in_range {
                self.report(
                    Lint::NODE_PORT,
                    rule.site.port(index),
                    format!("{protocol}/{number} is in the node-port range, and no destination declares it"),
                );
            }
        }
    }
}
