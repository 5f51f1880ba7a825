//! Services and their ports.

use std::net::IpAddr;

use ipnet::IpNet;
use policy::{Name, NamedPort, Pod, Protocol, Selector};

use super::Field;

#[derive(Clone, Debug, Default)]
pub struct Service {
    pub field: Field,
    pub selector: Option<Selector>,
    pub ports: Vec<ServicePort>,
    /// Cluster, external and load-balancer addresses.
    pub addresses: Vec<IpAddr>,
    /// Its ClusterIPs alone.
    pub cluster_addresses: Vec<IpAddr>,
    /// Clients outside the cluster reach it through a node: it is a NodePort or a LoadBalancer.
    pub is_published: bool,
    /// Its load balancer is a proxy, which opens connections from addresses of its own.
    pub is_proxied: bool,
    /// The clients that its load balancer admits. Empty is all.
    pub source_ranges: Vec<IpNet>,
    pub external_name: Option<Name>,
    /// Its clients connect to the pods themselves, so no port is translated.
    pub headless: bool,
    /// A node port leads only to the backends on its own node.
    pub local_traffic: bool,
    /// A ClusterIP leads only to the backends on the client's node.
    pub local_internal_traffic: bool,
    /// What EndpointSlices give a Service that has no selector.
    pub endpoints: Vec<SliceEndpoint>,
}

#[derive(Clone, Debug)]
pub struct ServicePort {
    pub name: Name,
    pub protocol: Protocol,
    pub number: u16,
    pub target: PortName,
    pub node_port: Option<u16>,
}

impl ServicePort {
    /// A pod that lacks a named target port is no backend for it.
    pub(crate) fn target_on(&self, pod: &Pod) -> Option<u16> {
        match &self.target {
            PortName::Number(number) => Some(*number),
            PortName::Name(name) => {
                pod.resolve(&NamedPort { protocol: self.protocol, name: name.clone() }).next()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum PortName {
    Number(u16),
    #[display("{}", _0.escape_debug())]
    Name(Name),
}

#[derive(Clone, Debug)]
pub struct SliceEndpoint {
    pub address: IpAddr,
    /// That of the Service's port.
    pub port_name: Name,
    pub port: u16,
}
