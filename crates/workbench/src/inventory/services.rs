//! Services, and the EndpointSlices of those that have no selector.

use loader::yaml::Tree;
use policy::{Requirement, parse_address, parse_cidr};

use super::{
    extractor::Extractor,
    model::{PortName, Service, ServicePort, SliceEndpoint},
};

const PORT_FIELDS: &[&str] = &["appProtocol", "name", "nodePort", "port", "protocol", "targetPort"];

impl Extractor<'_> {
    pub(super) fn service(&mut self) -> Service {
        let (tree, spec) = (self.tree, &self.tree["spec"]);
        let selector =
            self.labels(&spec["selector"]).into_iter().map(|(key, value)| Requirement::equals(key, value));
        let headless = spec["clusterIP"].text() == Some("None");
        let places = [
            "spec.clusterIP",
            "spec.clusterIPs[]",
            "spec.externalIPs[]",
            "status.loadBalancer.ingress[].ip",
            "spec.loadBalancerIP",
        ];
        let addresses = places.iter().filter(|_| !headless).flat_map(|pattern| tree.find(pattern));
        let cluster_addresses = places[..2].iter().flat_map(|pattern| tree.find(pattern));
        // This load balancer sends to the pods themselves.
        let target =
            &tree["metadata"]["annotations"]["service.beta.kubernetes.io/aws-load-balancer-nlb-target-type"];
        Service {
            cluster_addresses: cluster_addresses
                .filter_map(|(_, address)| parse_address(address.text()?).ok())
                .collect(),
            is_published: matches!(spec["type"].text(), Some("NodePort" | "LoadBalancer"))
                && target.text() != Some("ip"),
            selector: (selector.len() > 0).then(|| selector.collect()),
            ports: spec["ports"].items().iter().filter_map(|port| self.service_port(port)).collect(),
            addresses: addresses.filter_map(|(_, address)| self.address(address)).collect(),
            external_name: spec["externalName"]
                .name()
                .filter(|_| spec["type"].text() == Some("ExternalName")),
            headless,
            source_ranges: spec["loadBalancerSourceRanges"]
                .items()
                .iter()
                .filter_map(|cidr| parse_cidr(cidr.text()?.trim()).ok())
                .collect(),
            is_proxied: tree
                .find("status.loadBalancer.ingress[].ipMode")
                .iter()
                .any(|(_, mode)| mode.text() == Some("Proxy")),
            local_traffic: spec["externalTrafficPolicy"].text() == Some("Local"),
            local_internal_traffic: spec["internalTrafficPolicy"].text() == Some("Local"),
            ..Service::default()
        }
    }

    fn service_port(&mut self, port: &Tree<'_>) -> Option<ServicePort> {
        self.check_fields(port, PORT_FIELDS, "a port");
        let number = self.port(&port["port"])?;
        let target = port_name(&port["targetPort"]).filter(|target| *target != PortName::Number(0));
        Some(ServicePort {
            name: port["name"].name().unwrap_or_default(),
            protocol: self.protocol(&port["protocol"]),
            number,
            target: target.unwrap_or(PortName::Number(number)),
            node_port: self.port(&port["nodePort"]),
        })
    }

    pub(super) fn slice_endpoints(&mut self) -> Vec<SliceEndpoint> {
        let (tree, mut endpoints) = (self.tree, Vec::new());
        let has_addresses = tree["addressType"].text() != Some("FQDN");
        for endpoint in tree["endpoints"].items().iter().filter(|_| has_addresses) {
            // Consumers use only the first.
            let first = endpoint["addresses"].items().first();
            let Some(address) = first.and_then(|first| self.address(first)) else { continue };
            endpoints.extend(tree["ports"].items().iter().filter_map(|port| {
                let port_name = port["name"].name().unwrap_or_default();
                Some(SliceEndpoint { address, port_name, port: self.port(&port["port"])? })
            }));
        }
        endpoints
    }
}

pub(super) fn port_name(tree: &Tree<'_>) -> Option<PortName> {
    tree.name().map(|name| name.parse().map_or(PortName::Name(name), PortName::Number))
}
