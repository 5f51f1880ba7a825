//! One way in which the pods at two ends are treated.

use std::collections::BTreeSet;

use policy::Direction;
use serde::Serialize;

use super::{
    cases::Probe,
    domain::Dns,
    side::{Side, side},
};
use crate::{addressing::Family, describe, dns::Lookup, endpoints::Endpoint, inventory::Inventory};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    pub source: String,
    pub destination: String,
    pub port: String,
    pub families: Vec<Family>,
    pub allowed: bool,
    /// What egress is judged by, where only another node translates the destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_to: Option<String>,
    /// The addresses of nodes, one of which ingress is judged by in place of the source's.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub seen_as: BTreeSet<String>,
    pub egress: Side,
    pub ingress: Side,
    /// For a pod that connects to a domain name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<Dns>,
}

impl Path {
    pub(super) fn new(inventory: &Inventory, probe: &Probe<'_>, lookup: Option<&Lookup>) -> Self {
        let Probe { from, names, flow, route, verdict, .. } = probe;
        let [egress, ingress] =
            [Direction::Egress, Direction::Ingress].map(|each| side(inventory, probe, each));
        let [source, destination] = names.clone();
        let (port, families) = (describe::port(flow.port), vec![from.family]);
        let dns = lookup.map(|lookup| Dns::new(inventory, lookup));
        let allowed = verdict.allowed() && dns.as_ref().is_none_or(|dns| dns.allowed);
        let name =
            |node: Endpoint<'_>| node.address().map_or(node.to_string(), |address| address.to_string());
        let sent_to =
            route.first_destination.map(|(node, port)| format!("{} on {}", name(node), describe::port(port)));
        let seen_as = route.last_source.map(name).into_iter().collect();
        Self { source, destination, port, families, allowed, sent_to, seen_as, egress, ingress, dns }
    }

    pub(super) fn join(&mut self, other: Self) {
        if self.families != other.families {
            self.families = Family::ALL.into();
        }
        self.seen_as.extend(other.seen_as);
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (&self.source, &self.destination, &self.port, &self.egress, &self.ingress, &self.dns)
            == (&other.source, &other.destination, &other.port, &other.egress, &other.ingress, &other.dns)
            && (&self.sent_to, self.seen_as.is_empty()) == (&other.sent_to, other.seen_as.is_empty())
    }
}
