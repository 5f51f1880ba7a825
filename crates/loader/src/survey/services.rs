//! Services, and the EndpointSlices of those that have no selector.

use policy::{
    Requirement,
    inventory::{Endpoint, PortName, Service, ServicePort},
};

use crate::yaml::Tree;

use super::{Item, Reading, name_in};

impl Reading<'_> {
    pub(super) fn service(&mut self) -> Service {
        let (tree, spec) = (self.found.tree, &self.found.tree["spec"]);
        let selector =
            self.labels(&spec["selector"]).into_iter().map(|(key, value)| Requirement::equals(key, value));
        let headless = spec["clusterIP"].text() == Some("None");
        let places =
            ["spec.clusterIP", "spec.clusterIPs[]", "spec.externalIPs[]", "status.loadBalancer.ingress[].ip"];
        let addresses = places.iter().filter(|_| !headless).flat_map(|pattern| tree.find(pattern));
        Service {
            selector: (selector.len() > 0).then(|| selector.collect()),
            ports: spec["ports"].items().iter().filter_map(|port| self.service_port(port)).collect(),
            addresses: addresses.filter_map(|(_, address)| self.address(address)).collect(),
            external_name: name_in(&spec["externalName"])
                .filter(|_| spec["type"].text() == Some("ExternalName")),
            headless,
            local_traffic: spec["externalTrafficPolicy"].text() == Some("Local"),
            ..Service::default()
        }
    }

    fn service_port(&mut self, port: &Tree<'_>) -> Option<ServicePort> {
        self.check_fields(
            port,
            &["appProtocol", "name", "nodePort", "port", "protocol", "targetPort"],
            "a port",
        );
        let number = self.port(&port["port"])?;
        let target = port_name(&port["targetPort"]).filter(|target| *target != PortName::Number(0));
        Some(ServicePort {
            name: name_in(&port["name"]).unwrap_or_default(),
            protocol: self.protocol(&port["protocol"]),
            number,
            target: target.unwrap_or(PortName::Number(number)),
            node_port: self.port(&port["nodePort"]),
        })
    }

    pub(super) fn slice(&mut self) -> Option<Item> {
        let tree = self.found.tree;
        let service = name_in(&tree["metadata"]["labels"]["kubernetes.io/service-name"])?;
        let mut endpoints = Vec::new();
        for endpoint in
            tree["endpoints"].items().iter().filter(|_| tree["addressType"].text() != Some("FQDN"))
        {
            // Consumers use only the first.
            let Some(address) = endpoint["addresses"].items().first().and_then(|first| self.address(first))
            else {
                continue;
            };
            endpoints.extend(tree["ports"].items().iter().filter_map(|port| {
                Some(Endpoint {
                    address,
                    port_name: name_in(&port["name"]).unwrap_or_default(),
                    port: self.port(&port["port"])?,
                })
            }));
        }
        Some(Item::Slice(service, endpoints))
    }
}

pub(super) fn port_name(tree: &Tree<'_>) -> Option<PortName> {
    name_in(tree).map(|name| name.parse().map_or(PortName::Name(name), PortName::Number))
}
