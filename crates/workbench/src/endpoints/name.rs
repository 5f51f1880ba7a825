//! A destination that is a domain name.

use std::slice;

use itertools::chain;
use policy::{DomainName, DomainPattern, FlowEndpoint, Id, Location, Protocol};

use super::{
    destination::{Targets, port_is_needed},
    endpoint::Endpoint,
    labels,
    port_spec::PortSpec,
    resolver::{NoAnswer, Resolved, Resolver, split_labels},
};
use crate::{
    addressing::Family,
    cluster_names::{SYSTEM, is_internal},
    inventory::PortName,
};

/// Whether a text can only be meant as a domain name, unless something in the cluster has that name. No
/// top-level domain is a number, so a mistyped address is none.
pub(crate) fn looks_like_domain_name(text: &str) -> bool {
    let last = text.trim_end_matches('.').rsplit_once('.').map(|(_, last)| last);
    text.contains("://")
        || !text.contains(['/', '='])
            && last.is_some_and(|last| !last.starts_with(|c: char| c.is_ascii_digit()))
}

/// The namespaces that an end seems to need read: its own, or for a domain name those of the DNS pods and of the
/// Service that it may be.
pub fn namespaces_for(text: &str) -> Vec<&str> {
    match split_labels(text) {
        Some((namespace, _)) => Vec::from_iter(namespace),
        None if looks_like_domain_name(text) => {
            chain([SYSTEM], as_service(text).map(|(.., namespace)| namespace)).collect()
        }
        None => text.split_once('/').map(|(namespace, _)| namespace).into_iter().collect(),
    }
}

/// The parts of `[HOST.]SERVICE.NAMESPACE[.svc[.DOMAIN]]`. A pod's search path completes the short forms, unless they end in a dot.
fn as_service(name: &str) -> Option<(Option<&str>, &str, &str)> {
    let labels = Vec::from_iter(name.split('.'));
    match labels[..labels.iter().rposition(|label| *label == "svc").unwrap_or(labels.len())] {
        [.., ""] => None,
        [service, namespace] => Some((None, service, namespace)),
        [host, service, namespace] => Some((Some(host), service, namespace)),
        _ => None,
    }
}

impl<'a> Resolver<'a> {
    /// The Service of the input that a name in the cluster's DNS means, or the pod of it.
    pub(super) fn in_cluster_dns(&mut self, text: &str) -> Option<Resolved<'a>> {
        let name = text.to_ascii_lowercase();
        let (host, service, namespace) = as_service(&name)?;
        let (id, service) = self.inventory.services.get_key_value(&Id::new(namespace, service))?;
        let Some(host) = host else { return Some(Resolved::Service(id, service)) };
        let Resolved::Endpoints(pods) = self.named(namespace, Some("Pod"), host).ok()? else { return None };
        let selector = service.selector.as_ref()?;
        let mut members = pods.iter().filter_map(|pod| pod.member);
        members
            .all(|member| selector.matches(&member.instance.pod.labels))
            .then_some(Resolved::Endpoints(pods))
    }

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
        let service =
            as_service(if text.ends_with('.') && !is_internal(name.as_str()) { "" } else { name.as_str() });
        if is_internal(name.as_str()) {
            let what = format!("Service or pod with the name {name}");
            return Err(self.missing(&["Service"], service.map(|(.., namespace)| namespace), what));
        }
        if let Some((.., namespace)) =
            service.filter(|(.., name)| inventory.cluster.namespaces.contains_key(*name))
        {
            self.notes.push(format!(
                "{name} is no Service of the namespace {namespace}, so it is taken as an outside name"
            ));
            self.gaps.extend(inventory.gap("Service", Some(namespace)));
        }
        let meant = service.and_then(|(_, service, namespace)| {
            let given = format!("{service}.{namespace}");
            inventory
                .services
                .keys()
                .find(|id| labels::is_near(&given, &format!("{}.{}", id.name, id.namespace)))
        });
        self.guesses.extend(
            meant.map(|id| format!("{name} may be a typo for the Service {id}: if not, end it with a dot")),
        );
        self.gaps.extend(inventory.gap("Node", None));
        self.gaps.extend(inventory.gap("Pod", Some(self.namespace)));
        Ok(name)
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
