//! Judges a tracked connection as the table would judge its first packet now.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use compiler::reading;
use ipnet::IpNet;
use kernel::{Flow, Routes};
use nft::{AddressType, Hook, Packet, Table};

/// Bounds the memory of the verdicts that are kept.
const MOST_REMEMBERED: usize = 4096;

/// All that a verdict rests on. Flows that differ only in their source port share it.
type Question = (IpAddr, IpAddr, u8, u16, bool);

#[derive(Default)]
pub struct Judge {
    table: Table,
    closed: Vec<IpNet>,
    routes: Arc<Routes>,
    remembered: HashMap<Question, bool>,
}

impl Judge {
    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn edit_table(&mut self, edit: impl FnOnce(&mut Table)) {
        self.remembered.clear();
        edit(&mut self.table);
        self.closed = reading::closed_ranges(&self.table).collect();
    }

    pub fn set_routes(&mut self, routes: Arc<Routes>) {
        self.remembered.clear();
        self.routes = routes;
    }

    /// `None` for a flow that is not podfence's business: it has no local pod, claimed or not, or the node opened it.
    pub fn allows(&mut self, flow: &Flow) -> Option<bool> {
        let [from_pod, to_pod] = [flow.source, flow.destination].map(|end| {
            let is_unclaimed = || {
                self.closed.iter().any(|range| range.contains(&end))
                    && self.routes.address_type(end).is_none()
            };
            reading::is_local(&self.table, end) || is_unclaimed()
        });
        if !from_pod && !to_pod || self.routes.is_own(flow.source) {
            return None;
        }
        if flow.expected {
            return Some(true);
        }
        if self.remembered.len() >= MOST_REMEMBERED {
            self.remembered.clear();
        }
        let question = (flow.source, flow.destination, flow.protocol, flow.port, flow.translated);
        Some(*self.remembered.entry(question).or_insert_with(|| {
            let link_local = matches!(flow.source, IpAddr::V6(v6) if v6.is_unicast_link_local());
            let interface =
                |leads_to_pods: bool| reading::a_pod_interface(&self.table).filter(|_| leads_to_pods);
            let packet = Packet {
                translated: flow.translated,
                input: interface(from_pod || link_local),
                output: interface(to_pod),
                destination_type: self.routes.address_type(flow.destination),
                ..Packet::new(flow.source, flow.destination, flow.protocol, flow.port)
            };
            let hook =
                if packet.destination_type == Some(AddressType::Local) { Hook::Input } else { Hook::Forward };
            self.table.trace(hook, &packet).accepted
        }))
    }
}
