//! Judges a tracked connection as the table would judge its first packet now.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use compiler::reading;
use kernel::{Flow, Routes};
use nft::{AddressType, Hook, Packet, Table};

/// Bounds the memory of the verdicts that are kept.
const MOST_REMEMBERED: usize = 4096;

/// All that a verdict rests on. Flows that differ only in their source port share it.
type Question = (IpAddr, IpAddr, u8, u16, bool);

#[derive(Default)]
pub struct Judge {
    table: Table,
    routes: Arc<Routes>,
    remembered: HashMap<Question, bool>,
}

impl Judge {
    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn edit_table(&mut self) -> &mut Table {
        self.remembered.clear();
        &mut self.table
    }

    pub fn set_routes(&mut self, routes: Arc<Routes>) {
        self.remembered.clear();
        self.routes = routes;
    }

    /// `None` for a flow that is not podfence's business: it has no local pod, or the node opened it.
    pub fn allows(&mut self, flow: &Flow) -> Option<bool> {
        let [from_pod, to_pod] =
            [flow.source, flow.destination].map(|end| reading::is_local(&self.table, end));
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
