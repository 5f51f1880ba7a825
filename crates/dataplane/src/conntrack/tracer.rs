//! Evaluates tracked connections as the table would evaluate their first packets now.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use compiler::inspect;
use ipnet::IpNet;
use netlink::{Flow, Routes};
use nft::{AddressType, Hook, Packet, Table, Tracer};

use crate::DnsLookups;

#[derive(Default)]
pub struct FlowTracer {
    table: Table,
    closed: Vec<IpNet>,
    pub routes: Arc<Routes>,
    pub paused: bool,
    pub lookups: DnsLookups,
}

impl FlowTracer {
    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn edit_table(&mut self, edit: impl FnOnce(&mut Table)) {
        edit(&mut self.table);
        self.closed = inspect::closed_ranges(&self.table).collect();
    }

    /// Whether each flow is allowed. It is `None` for one that is not podfence's business: that has
    /// no local pod, claimed or not, or the node opened it.
    pub fn allows(&self, flows: &[Flow]) -> Vec<Option<bool>> {
        let (is_claimed, interface) = (inspect::is_local(&self.table), inspect::a_pod_interface(&self.table));
        let is_link_local = inspect::is_link_local_of_pod(&self.table);
        let is_pod = |end: IpAddr| {
            is_claimed(end)
                || is_link_local(end)
                || self.closed.iter().any(|range| range.contains(&end))
                    && self.routes.address_type(end).is_none()
        };
        let mut tracer = Tracer::new(&self.table);
        // Flows that differ only in their source port share a verdict.
        let mut verdicts = HashMap::with_capacity(flows.len());
        let evaluate = |flow: &Flow| {
            let &Flow { source, destination, protocol, port, translated, .. } = flow;
            let [from_pod, to_pod] = [source, destination].map(is_pod);
            if !from_pod && !to_pod || self.routes.is_own(source) {
                return None;
            }
            let trace = || {
                let link_local = matches!(source, IpAddr::V6(v6) if v6.is_unicast_link_local());
                let packet = Packet {
                    translated,
                    input: interface.filter(|_| from_pod || link_local),
                    output: interface.filter(|_| to_pod),
                    destination_type: self.routes.address_type(destination),
                    tags: self.lookups.tags(source, destination),
                    ..Packet::new(source, destination, protocol, port)
                };
                let to_node = packet.destination_type == Some(AddressType::Local);
                tracer.accepts(if to_node { Hook::Input } else { Hook::Forward }, &packet)
            };
            Some(
                self.paused
                    || flow.expected
                    || *verdicts
                        .entry((source, destination, protocol, port, translated))
                        .or_insert_with(trace),
            )
        };
        flows.iter().map(evaluate).collect()
    }
}
