//! Follows a destination through Services and node ports to the pods and ports that policy evaluates.

use std::collections::BTreeSet;

use policy::{Id, Protocol, parse_address};

use super::{
    endpoint::{Endpoint, Member},
    port_spec::PortSpec,
    resolver::{NoAnswer, Resolved, Resolver},
};
use crate::{
    addressing::Family,
    describe,
    inventory::{Instance, PortName, Service, ServicePort},
    ports::FlowPort,
};

pub(super) type Targets<'a> = Vec<(Endpoint<'a>, FlowPort)>;

/// A node port, a host port or an external address, which a node translates to a pod's.
pub(crate) struct Entry<'a> {
    /// The node that has the address. Without one, a load balancer picks any.
    pub node: Option<Endpoint<'a>>,
    pub port: FlowPort,
    /// A client in the cluster has it translated by its own node.
    pub is_on_every_node: bool,
    /// `externalTrafficPolicy` is `Cluster`.
    pub masquerades: bool,
}

pub(super) fn port_is_needed() -> NoAnswer {
    NoAnswer("a port is needed, such as 5432/tcp".into())
}

impl<'a> Resolver<'a> {
    /// With the entries that lead to them, if any. There is one for each family.
    pub fn destination(
        &mut self,
        text: &str,
        spec: Option<&PortSpec>,
    ) -> Result<(Targets<'a>, Vec<Entry<'a>>), NoAnswer> {
        let (services, address) = (&self.inventory.services, parse_address(text).ok());
        let endpoints = match self.find(text)? {
            Resolved::Service(id, service) => {
                return Ok((
                    self.follow(id, service, service_port(id, service, spec)?, |_| true)?,
                    Vec::new(),
                ));
            }
            Resolved::Endpoints(endpoints) => endpoints,
        };

        let is_there =
            |backend: &Endpoint<'_>| endpoints.iter().any(|endpoint| endpoint.family == backend.family);
        let mut at_address = services
            .iter()
            .filter(|(_, service)| address.is_some_and(|address| service.addresses.contains(&address)));
        let node =
            endpoints.iter().find(|endpoint| endpoint.member.is_none()).and_then(|endpoint| endpoint.node);
        let entries = |port, is_on_every_node, masquerades| {
            let nodes = endpoints.iter().map(|endpoint| node.map(|_| *endpoint));
            Vec::from_iter(nodes.map(|node| Entry { node, port, is_on_every_node, masquerades }))
        };
        // A load balancer may give several Services one address, even a node's.
        let by_port =
            at_address.clone().find(|(_, service)| spec.and_then(|spec| by_port(service, spec)).is_some());
        if let Some((id, service)) = by_port.or_else(|| at_address.next().filter(|_| node.is_none())) {
            let targets = self.follow(id, service, service_port(id, service, spec)?, is_there)?;
            let is_external = address.is_some_and(|address| !service.cluster_addresses.contains(&address));
            return Ok((
                targets,
                if is_external { entries(None, true, !service.local_traffic) } else { Vec::new() },
            ));
        }
        if endpoints.iter().all(|endpoint| endpoint.member.is_none()) {
            self.gaps.extend(self.inventory.gap("Service", None));
        }
        let spec = spec.ok_or_else(port_is_needed)?;
        for (id, service) in services.iter().filter(|_| node.is_some()) {
            let Some(port) = by_node_port(service, spec) else { continue };
            self.notes.push(format!("{spec} is a node port of the Service {id}"));
            let is_local = |Member { instance, .. }: Member<'_>| {
                instance.pod.node.is_empty() || node == Some(&instance.pod.node)
            };
            let targets = self.follow(id, service, port, |backend| {
                is_there(backend) && (!service.local_traffic || backend.member.is_none_or(is_local))
            })?;
            let outer = port.node_port.map(|number| (port.protocol, number));
            return Ok((targets, entries(outer, false, !service.local_traffic)));
        }
        let mut targets = node.map(|node| self.behind_host_port(node, spec)).unwrap_or_default();
        targets.retain(|(backend, _)| is_there(backend));
        if let (Some((_, Some((protocol, _)))), PortSpec::Port(_, PortName::Number(outer))) =
            (targets.first(), spec)
        {
            let entries = entries(Some((*protocol, *outer)), false, false);
            self.notes.push(format!("{spec} is a host port, which leads to a pod"));
            return Ok((targets, entries));
        }
        for endpoint in endpoints {
            match spec {
                PortSpec::Icmp => targets.push((endpoint, None)),
                PortSpec::Port(protocol, PortName::Number(number)) => {
                    targets.push((endpoint, Some((protocol.unwrap_or(Protocol::Tcp), *number))))
                }
                PortSpec::Port(..) => {
                    let ports = endpoint.member.into_iter().flat_map(|member| &*member.instance.pod.ports);
                    let ports = ports.filter(|(port, number)| spec.is(port.protocol, *number, &port.name));
                    let before = targets.len();
                    targets.extend(ports.map(|(port, number)| (endpoint, Some((port.protocol, *number)))));
                    if targets.len() == before {
                        return Err(NoAnswer(format!("{endpoint} has no container port named {spec}")));
                    }
                }
            }
        }
        Ok((targets, Vec::new()))
    }

    fn behind_host_port(&self, node: &str, spec: &PortSpec) -> Targets<'a> {
        let inner = |instance: &Instance| {
            let found =
                instance.host_ports.iter().find(|(protocol, outer, _)| spec.is(*protocol, *outer, ""));
            let may_be_there = !instance.host_network && [node, ""].contains(&&*instance.pod.node);
            found.filter(|_| may_be_there).map(|(protocol, _, inner)| (*protocol, *inner))
        };
        let endpoints = (0..self.classes.by_workload.len())
            .flat_map(|workload| self.members(workload, false, |instance| inner(instance).is_some()));
        endpoints
            .map(|endpoint| (endpoint, endpoint.member.and_then(|member| inner(member.instance))))
            .collect()
    }

    fn follow(
        &mut self,
        id: &Id,
        service: &Service,
        port: &ServicePort,
        keep: impl Fn(&Endpoint<'_>) -> bool,
    ) -> Result<Targets<'a>, NoAnswer> {
        let inventory = self.inventory;
        let mut targets = Vec::new();
        if let Some(selector) = &service.selector {
            let is_backend = |Instance { pod, .. }: &Instance| {
                (pod.precedence.not_terminating || pod.addresses.is_empty()) && selector.matches(&pod.labels)
            };
            for workload in inventory.indexes_in(&id.namespace) {
                for endpoint in self.members(workload, false, is_backend) {
                    let number = endpoint.member.and_then(|member| port.target_on(&member.instance.pod));
                    targets.extend(number.map(|number| (endpoint, Some((port.protocol, number)))));
                }
            }
        } else {
            for listed in service.endpoints.iter().filter(|listed| listed.port_name == port.name) {
                targets.extend(
                    self.at(listed.address).map(|endpoint| (endpoint, Some((port.protocol, listed.port)))),
                );
            }
        }
        let has_family = |family| {
            service.addresses.is_empty()
                || service.addresses.iter().any(|address| Family::of(*address) == family)
        };
        targets.retain(|(endpoint, _)| has_family(endpoint.family) && keep(endpoint));
        if targets.is_empty() {
            let (kind, which) = match &service.selector {
                Some(selector) => {
                    ("Pod", format!("pod with {} and the port {}", describe::selector(selector), port.target))
                }
                None => ("EndpointSlice", "endpoint".into()),
            };
            let what = format!("{which} behind the Service {id}");
            return Err(self.missing(&[kind], Some(&id.namespace), what));
        }
        let numbers = BTreeSet::from_iter(targets.iter().filter_map(|(_, port)| Some(port.as_ref()?.1)));
        let (from, to) = (describe::port(Some((port.protocol, port.number))), describe::first_few(numbers));
        self.notes.push(format!("the Service {id} leads from {from} to port {to} of its backends"));
        if service.headless && port.target != PortName::Number(port.number) {
            self.notes.push("it is headless, so its clients must connect to that port themselves".into());
        }
        Ok(targets)
    }
}

fn service_port<'s>(
    id: &Id,
    service: &'s Service,
    spec: Option<&PortSpec>,
) -> Result<&'s ServicePort, NoAnswer> {
    if let Some(name) = &service.external_name {
        return Err(NoAnswer(format!(
            "the Service {id} is only a name for {name}: give that name, or its address"
        )));
    }

    let found = match (spec, &service.ports[..]) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(spec), _) => by_port(service, spec).or(by_node_port(service, spec)),
    };
    found.ok_or_else(|| {
        let ports = describe::first_few(
            service.ports.iter().map(|port| format!("{}/{}", port.protocol, port.number)),
        );
        let problem = spec.map_or("needs a port to be given".into(), |spec| format!("has no port {spec}"));
        let ports = if ports.is_empty() { "none" } else { &ports };
        NoAnswer(format!("the Service {id} {problem}: it has {ports}"))
    })
}

fn by_port<'s>(service: &'s Service, spec: &PortSpec) -> Option<&'s ServicePort> {
    service.ports.iter().find(|port| spec.is(port.protocol, port.number, &port.name))
}

fn by_node_port<'s>(service: &'s Service, spec: &PortSpec) -> Option<&'s ServicePort> {
    service.ports.iter().find(|port| port.node_port.is_some_and(|number| spec.is(port.protocol, number, "")))
}
