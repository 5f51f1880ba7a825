//! A destination that is a domain name.

use std::slice;

use policy::{DomainName, DomainPattern, FlowEndpoint, Location, Protocol};

use super::{
    destination::{Targets, port_is_needed},
    endpoint::Endpoint,
    port_spec::PortSpec,
    resolver::{NoAnswer, Resolver},
};
use crate::{
    addressing::Family,
    cluster_names::{SYSTEM, is_internal, service_of},
    inventory::PortName,
};

/// Whether a text can only be meant as a domain name, unless something in the cluster has that name. No
/// top-level domain is a number, so a mistyped address is none.
fn looks_like_domain_name(text: &str) -> bool {
    let last = text.trim_end_matches('.').rsplit_once('.').map(|(_, last)| last);
    text.contains("://")
        || !text.contains('/') && last.is_some_and(|last| !last.starts_with(|c: char| c.is_ascii_digit()))
}

/// The namespace that an end seems to need read: its own, or for a domain name that of the DNS pods.
pub fn namespace_for(text: &str) -> Option<&str> {
    if looks_like_domain_name(text) { Some(SYSTEM) } else { Some(text.split_once('/')?.0) }
}

impl Resolver<'_> {
    /// Nodes, workloads and pods can have dots in their names too, and they come first.
    pub fn is_domain_name(&mut self, text: &str) -> bool {
        let mut workloads = self.inventory.workloads_in(self.namespace).iter();
        looks_like_domain_name(text)
            && !workloads.any(|workload| workload.id.name == text)
            && self.find(text).is_err()
    }

    /// A wildcard stands for a name under it that no rule has.
    pub fn domain_name(&mut self, text: &str) -> Result<DomainName, NoAnswer> {
        let inventory = self.inventory;
        let name = text.parse::<DomainPattern>().map_err(|error| NoAnswer(error.to_string()))?.any_name();
        let instead = match service_of(inventory, name.as_str()) {
            Some(id) => format!("give the Service as {}/service/{}", id.namespace, id.name),
            None if is_internal(name.as_str()) => {
                "give a Service as NAMESPACE/service/NAME, or a pod as NAMESPACE/NAME".into()
            }
            None => {
                self.gaps.extend(inventory.gap("Node", None));
                self.gaps.extend(inventory.gap("Pod", Some(self.namespace)));
                return Ok(name);
            }
        };
        Err(NoAnswer(format!("{name} is a name inside the cluster: {instead}")))
    }

    /// The host behind a name, in each family.
    pub fn behind<'n>(&self, name: &'n DomainName, spec: Option<&PortSpec>) -> Result<Targets<'n>, NoAnswer> {
        let port = match spec.ok_or_else(port_is_needed)? {
            PortSpec::Icmp => None,
            PortSpec::Port(protocol, PortName::Number(number)) => {
                Some((protocol.unwrap_or(Protocol::Tcp), *number))
            }
            spec => return Err(NoAnswer(format!("{name} has no port named {spec}: give the number"))),
        };
        let host = |family: Family| {
            let at = Location::Within(family.everywhere());
            let flow_end = FlowEndpoint { pod: None, at, names: slice::from_ref(name) };
            (Endpoint { flow_end, family, member: None, node: None }, port)
        };
        Ok(Family::ALL
            .into_iter()
            .filter(|family| self.classes.addressing.includes(*family))
            .map(host)
            .collect())
    }
}
