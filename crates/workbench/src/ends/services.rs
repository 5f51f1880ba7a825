//! Follows a destination through Services and node ports to the pods and ports that policy judges.

use policy::{
    Id, NamedPort, Pod, Protocol,
    inventory::{Instance, PortName, Service, ServicePort},
    parse_address,
};

use super::{Actor, Finder, Named, NoAnswer, Port, Wanted};
use crate::{Family, words};

type Targets<'a> = Vec<(Actor<'a>, Port)>;

impl<'a> Finder<'a> {
    pub fn destination(
        &mut self,
        text: &str,
        home: &str,
        wanted: Option<&Wanted>,
    ) -> Result<Targets<'a>, NoAnswer> {
        let (services, address) = (&self.scene.inventory.services, parse_address(text).ok());
        let actors = match self.find(text, home)? {
            Named::Service(id, service) => {
                return self.follow(id, service, service_port(id, service, wanted)?, |_| true);
            }
            Named::Actors(actors) => actors,
        };
        let is_wanted = |port: &&ServicePort| {
            wanted.is_some_and(|wanted| wanted.is(port.protocol, port.number, &port.name))
        };
        let is_there = |backend: &Actor<'_>| actors.iter().any(|actor| actor.family == backend.family);
        let mut at_address = services
            .iter()
            .filter(|(_, service)| address.is_some_and(|address| service.addresses.contains(&address)));
        let node = actors.iter().find(|actor| actor.member.is_none()).and_then(|actor| actor.node);
        // A load balancer may give several Services one address, even a node's.
        let by_port =
            at_address.clone().find(|(_, service)| service.ports.iter().any(|port| is_wanted(&port)));
        if let Some((id, service)) = by_port.or_else(|| at_address.next().filter(|_| node.is_none())) {
            return self.follow(id, service, service_port(id, service, wanted)?, is_there);
        }
        if actors.iter().all(|actor| actor.member.is_none()) {
            self.doubts.extend(self.scene.inventory.gap("Service", None));
        }
        let wanted = wanted.ok_or_else(|| NoAnswer("a port is needed, such as 5432/tcp".into()))?;
        for (id, service) in services.iter().filter(|_| node.is_some()) {
            let Some(port) = service
                .ports
                .iter()
                .find(|port| port.node_port.is_some_and(|number| wanted.is(port.protocol, number, "")))
            else {
                continue;
            };
            self.notes.push(format!("{wanted} is a node port of the Service {id}"));
            if !service.local_traffic {
                self.notes.push("a backend on another node sees an address of this one as the source: ask with the node as the source for that".into());
            }
            let is_local = |backend: &Actor<'_>| {
                backend.member.is_none_or(|member| {
                    [node, Some(&Default::default())].contains(&Some(&member.instance.pod.node))
                })
            };
            return self.follow(id, service, port, |backend| {
                is_there(backend) && (!service.local_traffic || is_local(backend))
            });
        }
        let mut targets = node.map(|node| self.behind_host_port(node, wanted)).unwrap_or_default();
        targets.retain(|(backend, _)| is_there(backend));
        if !targets.is_empty() {
            self.notes.push(format!("{wanted} is a host port, which leads to a pod"));
            return Ok(targets);
        }
        for actor in actors {
            match wanted {
                Wanted::Icmp => targets.push((actor, None)),
                Wanted::Port(protocol, PortName::Number(number)) => {
                    targets.push((actor, Some((protocol.unwrap_or(Protocol::Tcp), *number))))
                }
                Wanted::Port(..) => {
                    let ports = actor.member.into_iter().flat_map(|member| &*member.instance.pod.ports);
                    let ports = ports.filter(|(port, number)| wanted.is(port.protocol, *number, &port.name));
                    let before = targets.len();
                    targets.extend(ports.map(|(port, number)| (actor, Some((port.protocol, *number)))));
                    if targets.len() == before {
                        return Err(NoAnswer(format!("{actor} has no container port named {wanted}")));
                    }
                }
            }
        }
        Ok(targets)
    }

    fn behind_host_port(&self, node: &str, wanted: &Wanted) -> Targets<'a> {
        let inner = |instance: &Instance| {
            let found =
                instance.host_ports.iter().find(|(protocol, outer, _)| wanted.is(*protocol, *outer, ""));
            let may_be_there = !instance.host_network && [node, ""].contains(&&*instance.pod.node);
            found.filter(|_| may_be_there).map(|(protocol, _, inner)| (*protocol, *inner))
        };
        let actors = (0..self.scene.casts.len())
            .flat_map(|workload| self.members(workload, false, |instance| inner(instance).is_some()));
        actors.map(|actor| (actor, actor.member.and_then(|member| inner(member.instance)))).collect()
    }

    fn follow(
        &mut self,
        id: &Id,
        service: &Service,
        port: &ServicePort,
        keep: impl Fn(&Actor<'_>) -> bool,
    ) -> Result<Targets<'a>, NoAnswer> {
        let inventory = self.scene.inventory;
        let mut targets = Vec::new();
        if let Some(selector) = &service.selector {
            let first = inventory.workloads.partition_point(|workload| workload.id.namespace < id.namespace);
            for workload in first..first + inventory.workloads_in(&id.namespace).len() {
                for actor in self.members(workload, false, |Instance { pod, .. }| {
                    pod.precedence.not_terminating | pod.addresses.is_empty() && selector.matches(&pod.labels)
                }) {
                    let number = actor.member.and_then(|member| target_port(port, &member.instance.pod));
                    targets.extend(number.map(|number| (actor, Some((port.protocol, number)))));
                }
            }
        }
        for endpoint in service
            .endpoints
            .iter()
            .filter(|endpoint| service.selector.is_none() && endpoint.port_name == port.name)
        {
            targets
                .extend(self.at(endpoint.address).map(|actor| (actor, Some((port.protocol, endpoint.port)))));
        }
        let has_family = |family| {
            service.addresses.is_empty()
                || service.addresses.iter().any(|address| Family::of(*address) == family)
        };
        targets.retain(|(actor, _)| has_family(actor.family) && keep(actor));
        if targets.is_empty() {
            let (kind, which) = match &service.selector {
                Some(selector) => {
                    ("Pod", format!("pod with {} and the port {}", words::selector(selector), port.target))
                }
                None => ("EndpointSlice", "endpoint".into()),
            };
            return Err(self.missing(
                &[kind],
                Some(&id.namespace),
                format!("{which} behind the Service {id}"),
            ));
        }
        let numbers = std::collections::BTreeSet::from_iter(
            targets.iter().filter_map(|(_, port)| Some(port.as_ref()?.1)),
        );
        self.notes.push(format!(
            "the Service {id} leads from {}/{} to port {} of its backends",
            port.protocol,
            port.number,
            words::some(numbers)
        ));
        if service.headless && port.target != PortName::Number(port.number) {
            self.notes.push("it is headless, so its clients must connect to that port themselves".into());
        }
        Ok(targets)
    }
}

fn service_port<'s>(
    id: &Id,
    service: &'s Service,
    wanted: Option<&Wanted>,
) -> Result<&'s ServicePort, NoAnswer> {
    if let Some(name) = &service.external_name {
        return Err(NoAnswer(format!(
            "the Service {id} is only a name for {name}: give that host's address"
        )));
    }
    let by_node_port = |port: &&ServicePort| {
        wanted.zip(port.node_port).is_some_and(|(wanted, number)| wanted.is(port.protocol, number, ""))
    };
    let found = match (wanted, &service.ports[..]) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(wanted), ports) => ports
            .iter()
            .find(|port| wanted.is(port.protocol, port.number, &port.name))
            .or_else(|| ports.iter().find(by_node_port)),
    };
    found.ok_or_else(|| {
        let ports =
            words::some(service.ports.iter().map(|port| format!("{}/{}", port.protocol, port.number)));
        let problem =
            wanted.map_or("needs a port to be given".into(), |wanted| format!("has no port {wanted}"));
        NoAnswer(format!(
            "the Service {id} {problem}: it has {}",
            if ports.is_empty() { "none" } else { &ports }
        ))
    })
}

/// A pod that lacks a named target port is no backend for it.
pub(crate) fn target_port(port: &ServicePort, pod: &Pod) -> Option<u16> {
    match &port.target {
        PortName::Number(number) => Some(*number),
        PortName::Name(name) => {
            pod.resolve(&NamedPort { protocol: port.protocol, name: name.clone() }).next()
        }
    }
}
