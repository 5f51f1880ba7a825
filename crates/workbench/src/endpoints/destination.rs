//! Follows a destination through Services and node ports to the pods and ports that policy evaluates.

use std::{collections::BTreeSet, net::IpAddr};

use policy::{Id, Name, Protocol};

use super::{
    endpoint::Endpoint,
    nat::{Entry, EntryKind, Route, routes},
    port_spec::PortSpec,
    resolver::{NoAnswer, Resolved, Resolver},
};
use crate::{
    addressing::Family,
    describe,
    inventory::{Instance, Inventory, PortName, Service, ServicePort},
    ports::FlowPort,
};

pub(super) type Targets<'a> = Vec<(Endpoint<'a>, FlowPort)>;

#[derive(Clone)]
pub(crate) struct Destination<'a> {
    pub targets: Targets<'a>,
    /// What leads to them, if they are not addressed themselves. There is one for each family, or one for all.
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Destination<'a> {
    pub fn direct(targets: Targets<'a>) -> Self {
        Self { targets, entries: Vec::new() }
    }

    /// Each target that a source can get to, with each way there and its number.
    pub fn ways<'s>(
        &'s self,
        inventory: &'a Inventory,
        from: &'s Endpoint<'a>,
    ) -> impl Iterator<Item = (&'s Endpoint<'a>, FlowPort, (usize, Route<'a>))> {
        let entry =
            self.entries.iter().find(|entry| entry.node.is_none_or(|node| node.family == from.family));
        self.targets.iter().filter(|(to, _)| to.family == from.family).flat_map(move |(to, port)| {
            routes(inventory, [from, to], entry).into_iter().enumerate().map(move |way| (to, *port, way))
        })
    }
}

pub(super) fn port_is_needed() -> NoAnswer {
    NoAnswer("a port is needed, such as 5432/tcp".into())
}

/// For ends that are addressed themselves.
pub(crate) fn with_ports<'a>(
    endpoints: Vec<Endpoint<'a>>,
    spec: Option<&PortSpec>,
) -> Result<Destination<'a>, NoAnswer> {
    let (spec, mut targets) = (spec.ok_or_else(port_is_needed)?, Vec::new());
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
    Ok(Destination::direct(targets))
}

fn entries<'a>(hosts: &[Endpoint<'a>], kind: EntryKind, port: FlowPort, is_local: bool) -> Vec<Entry<'a>> {
    hosts.iter().map(|host| Entry { kind, node: host.node.map(|_| *host), port, is_local }).collect()
}

impl<'a> Resolver<'a> {
    /// A Service's name means its ClusterIP, and for a client `outside` the cluster its node port or load balancer.
    pub fn destination(
        &mut self,
        text: &str,
        spec: Option<&PortSpec>,
        outside: Option<IpAddr>,
    ) -> Result<Destination<'a>, NoAnswer> {
        let (id, service) = match self.find(text)? {
            Resolved::Service(id, service) => (id, service),
            Resolved::Endpoints(pods) if pods.iter().any(|pod| pod.member.is_some()) => {
                return with_ports(pods, spec);
            }
            Resolved::Endpoints(hosts) => return self.at_hosts(hosts, spec, outside),
        };
        if let (true, Some(PortSpec::Port(protocol, PortName::Number(number)))) = (service.headless, spec)
            && service.selector.is_some()
        {
            let (name, target) = (Name::new(), PortName::Number(*number));
            let port = ServicePort {
                name,
                protocol: protocol.unwrap_or_default(),
                number: *number,
                target,
                node_port: None,
            };
            return Ok(Destination::direct(self.follow(id, service, &port, |_| true)?));
        }
        let port = service_port(id, service, spec)?;
        let is_node_port = spec.is_some_and(|spec| by_port(service, spec).is_none());
        if is_node_port && outside.is_none() {
            return Err(NoAnswer(format!(
                "that is a node port of the Service {id}: give the node, or the Service's own port"
            )));
        }
        let targets = self.follow(id, service, port, |_| true)?;
        let is_external = service.is_published
            || service.addresses.iter().any(|each| !service.cluster_addresses.contains(each));
        let entry = match outside {
            _ if service.headless => None,
            Some(_) if is_external => {
                self.through_load_balancer(id, service, outside.filter(|_| !is_node_port))?;
                Some((EntryKind::ExternalIp, service.local_traffic))
            }
            Some(_) => {
                self.notes.push(format!("no node leads from outside to the Service {id}, so this is about its backends' own addresses"));
                None
            }
            None => Some((EntryKind::ClusterIp, service.local_internal_traffic)),
        };
        let entry = entry.map(|(kind, is_local)| Entry { kind, node: None, port: None, is_local });
        Ok(Destination { targets, entries: Vec::from_iter(entry) })
    }

    /// `hosts` are one node or one address that is no pod's.
    pub fn at_hosts(
        &mut self,
        hosts: Vec<Endpoint<'a>>,
        spec: Option<&PortSpec>,
        outside: Option<IpAddr>,
    ) -> Result<Destination<'a>, NoAnswer> {
        let services = &self.inventory.services;
        let is_there = |backend: &Endpoint<'_>| hosts.iter().any(|host| host.family == backend.family);
        let is_among = |addresses: &[IpAddr]| {
            hosts.iter().filter_map(Endpoint::address).any(|own| addresses.contains(&own))
        };
        let mut at_address = services.iter().filter(|(_, service)| is_among(&service.addresses));
        let node = hosts.iter().find_map(|host| host.node);
        // A load balancer may give several Services one address, even a node's.
        let by_port =
            at_address.clone().find(|(_, service)| spec.and_then(|spec| by_port(service, spec)).is_some());
        if let Some((id, service)) = by_port.or_else(|| at_address.next().filter(|_| node.is_none())) {
            let targets = self.follow(id, service, service_port(id, service, spec)?, is_there)?;
            let entries = match is_among(&service.cluster_addresses) {
                true => entries(&hosts, EntryKind::ClusterIp, None, service.local_internal_traffic),
                false => {
                    self.through_load_balancer(id, service, outside)?;
                    entries(&hosts, EntryKind::ExternalIp, None, service.local_traffic)
                }
            };
            return Ok(Destination { targets, entries });
        }
        self.gaps.extend(self.inventory.gap("Service", None));
        if node.is_none() && self.inventory.cluster.nodes.is_empty() {
            let leads = |(_, service): &(&Id, &Service)| {
                spec.is_some_and(|spec| by_node_port(service, spec).is_some())
            };
            self.guesses.extend(services.iter().find(leads).map(|(id, _)| {
                format!("the input has no Node, and the address is taken for none: at a node, that port leads to the Service {id}")
            }));
        }
        let (Some(node), Some(spec)) = (node, spec) else { return with_ports(hosts, spec) };
        for (id, service) in services {
            let Some(port) = by_node_port(service, spec) else { continue };
            self.notes.push(format!("{spec} is a node port of the Service {id}"));
            let targets = self.follow(id, service, port, is_there)?;
            let outer = port.node_port.map(|number| (port.protocol, number));
            return Ok(Destination {
                targets,
                entries: entries(&hosts, EntryKind::NodePort, outer, service.local_traffic),
            });
        }
        match Self::through_host_port(&hosts, self.behind_host_port(node, spec), spec) {
            Some(destination) => {
                self.notes.push(format!("{spec} is a host port, which leads to a pod"));
                Ok(destination)
            }
            None => with_ports(hosts, Some(spec)),
        }
    }

    fn through_load_balancer(
        &mut self,
        id: &Id,
        service: &Service,
        client: Option<IpAddr>,
    ) -> Result<(), NoAnswer> {
        let ranges = &service.source_ranges;
        if let Some(client) =
            client.filter(|client| !ranges.is_empty() && !ranges.iter().any(|range| range.contains(client)))
        {
            return Err(NoAnswer(format!(
                "no policy sees it: the loadBalancerSourceRanges of {id} leave {client} out"
            )));
        }
        self.guesses.extend(service.is_proxied.then(|| {
            format!("the load balancer of {id} is a proxy, and no object has the address that it connects from: ask from that to the node port")
        }));
        Ok(())
    }

    pub(super) fn through_host_port<'n>(
        hosts: &[Endpoint<'n>],
        mut targets: Targets<'n>,
        spec: &PortSpec,
    ) -> Option<Destination<'n>> {
        targets.retain(|(backend, _)| hosts.iter().any(|host| host.family == backend.family));
        let ((protocol, _), PortSpec::Port(_, PortName::Number(outer))) = (targets.first()?.1?, spec) else {
            return None;
        };
        Some(Destination {
            targets,
            entries: entries(hosts, EntryKind::HostPort, Some((protocol, *outer)), true),
        })
    }

    pub(super) fn behind_host_port(&self, node: &Name, spec: &PortSpec) -> Targets<'a> {
        let inner = |instance: &Instance| {
            let found =
                instance.host_ports.iter().find(|(protocol, outer, _)| spec.is(*protocol, *outer, ""));
            let may_be_there = !instance.host_network && [&**node, ""].contains(&&*instance.pod.node);
            found.filter(|_| may_be_there).map(|(protocol, _, inner)| (*protocol, *inner))
        };
        let endpoints = (0..self.classes.by_workload.len())
            .flat_map(|workload| self.members(workload, false, |instance| inner(instance).is_some()));
        endpoints
            .map(|endpoint| (endpoint, endpoint.member.and_then(|member| inner(member.instance))))
            .collect()
    }

    pub(super) fn follow(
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

pub(super) fn by_port<'s>(service: &'s Service, spec: &PortSpec) -> Option<&'s ServicePort> {
    service.ports.iter().find(|port| spec.is(port.protocol, port.number, &port.name))
}

fn by_node_port<'s>(service: &'s Service, spec: &PortSpec) -> Option<&'s ServicePort> {
    service.ports.iter().find(|port| port.node_port.is_some_and(|number| spec.is(port.protocol, number, "")))
}
