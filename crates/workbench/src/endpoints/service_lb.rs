//! k3s's ServiceLB: a pod on each node takes a LoadBalancer's ports as host ports, and masquerades to the Service.
//!
//! It gets only the packets that kube-proxy does not know by their address, as after NAT from a node's external one.

use std::collections::BTreeMap;

use policy::{Id, Pod};

use super::{
    destination::{Destination, by_port, with_ports},
    endpoint::Endpoint,
    nat::EntryKind,
    port_spec::PortSpec,
    resolver::{NoAnswer, Resolver},
};
use crate::{
    cluster_names::SYSTEM,
    inventory::{Workload, new_pod},
};

const SERVICE_NAME: &str = "svccontroller.k3s.cattle.io/svcname";
const SERVICE_NAMESPACE: &str = "svccontroller.k3s.cattle.io/svcnamespace";

impl<'a> Resolver<'a> {
    /// If the destination is a LoadBalancer at a node's external address, the pod that ServiceLB would run there.
    pub fn service_lb_pod(&self, destination: &Destination<'_>, spec: Option<&PortSpec>) -> Option<Workload> {
        let host = destination.entries.iter().find(|entry| entry.kind == EntryKind::ExternalIp)?.node?;
        let address = host.address().filter(|address| self.inventory.external_addresses.contains(address))?;
        let (id, _) = self.inventory.services.iter().find(|(_, service)| {
            let has_port = spec.is_some_and(|spec| by_port(service, spec).is_some());
            service.is_published && service.addresses.contains(&address) && has_port
        })?;
        let labels = [(SERVICE_NAME, &id.name), (SERVICE_NAMESPACE, &id.namespace)];
        let labels = BTreeMap::from(labels.map(|(key, value)| (key.into(), value.clone())));
        let pod = new_pod(Id::new(SYSTEM, format!("svclb-{}", id.name)), labels.into(), Vec::new());
        Some(Workload::assumed("DaemonSet", Pod { node: host.node?.clone(), ..pod }))
    }

    /// The way into that pod, or into the input's own if it has one.
    pub fn behind_nat<'n>(
        &mut self,
        assumed: &'n Workload,
        destination: &Destination<'n>,
        spec: &PortSpec,
    ) -> Option<Destination<'n>>
    where
        'a: 'n,
    {
        let mut targets: Vec<(Endpoint<'n>, _)> = self.behind_host_port(&assumed.pods[0].pod.node, spec);
        if targets.is_empty() {
            self.notes.push("the input has no pod of ServiceLB, so one is assumed in kube-system".into());
            targets = with_ports(self.assumed(assumed), Some(spec)).ok()?.targets;
        }
        let hosts = Vec::from_iter(destination.entries.iter().filter_map(|entry| entry.node));
        Self::through_host_port(&hosts, targets, spec)
    }

    /// Where a host port leads to such a pod, the connection that it makes in turn.
    pub fn past_service_lb(&mut self, first: &Destination<'_>) -> Result<Option<Destination<'a>>, NoAnswer> {
        let is_host_port = first.entries.iter().any(|entry| entry.kind == EntryKind::HostPort);
        let served = first.targets.first().filter(|_| is_host_port).and_then(|(pod, port)| {
            let (labels, (protocol, number)) = (&pod.flow_end.pod?.labels, (*port)?);
            let id = Id::new(labels.get(SERVICE_NAMESPACE)?, labels.get(SERVICE_NAME)?);
            let (id, service) = self.inventory.services.get_key_value(&id)?;
            Some((
                id,
                service,
                service.ports.iter().find(|port| (port.protocol, port.number) == (protocol, number))?,
            ))
        });
        let Some((id, service, port)) = served else { return Ok(None) };
        self.notes.push(format!(
            "the pod of ServiceLB masquerades, whatever externalTrafficPolicy says: a rule that admits it admits every client of {id}"
        ));
        Ok(Some(Destination::direct(self.follow(id, service, port, |_| true)?)))
    }
}
