//! Egress by domain name.

mod absence;
mod bounds;
mod first_packets;
mod names;
mod time;
mod trust;

use netns::{Host, dns::Nameserver};
use podfence_e2e::{
    BRIDGED, Bed, ROUTED,
    dns::{Resolver, allow_only, serve_zone},
};

use crate::support::*;

const NODES: [usize; 2] = [BRIDGED, ROUTED];

/// A bed with a DNS pod behind a Service, and a pod labelled `client` on each node. No agent runs yet.
struct Stage {
    bed: Bed,
    clients: [Host; 2],
    dns_pod: Host,
    service: Host,
    nameserver: Option<Nameserver>,
}

impl Stage {
    fn new() -> Self {
        let mut bed = Bed::without_agents();
        bed.add_sites();
        let dns_pod = bed.dns_pod("dns", BRIDGED);
        let clients = NODES.map(|node| client(&mut bed, &format!("a/client{node}"), node));
        let (service, nameserver) = (bed.service(10, &dns_pod), Some(serve_zone(&dns_pod)));
        Self { bed, clients, dns_pod, service, nameserver }
    }

    fn allowing(names: &[&str]) -> Self {
        let mut stage = Self::new();
        stage.start(&[allow_only("client", names)]);
        stage
    }

    /// Shows a site open to the clients, as the control. Then starts the agents with these objects.
    fn start(&mut self, objects: &[serde_json::Value]) {
        self.expect(&[1], &[]);
        start_enforcing(&mut self.bed, objects);
    }

    /// From both clients, through the Service.
    fn look_up(&self, name: &str) {
        NODES
            .into_iter()
            .for_each(|node| Resolver::new(&self.clients[node], &self.service, node).look_up(name));
    }

    /// Asserts which sites both clients can reach, in both families.
    #[track_caller]
    fn expect(&mut self, open: &[u16], closed: &[u16]) {
        for client in self.clients.clone() {
            self.expect_for(&client, open, closed);
        }
    }

    #[track_caller]
    fn expect_for(&mut self, client: &Host, open: &[u16], closed: &[u16]) {
        let sites = [open, closed].map(|sites| Vec::from_iter(sites.iter().map(|site| self.bed.site(*site))));
        let [open, closed] = sites
            .each_ref()
            .map(|sites| probes(&Vec::from_iter(sites.iter().map(|site| (client, site, WEB)))));
        self.bed.expect(&open, &closed);
    }

    /// Waits until the agents have the policies, and have scanned conntrack.
    fn settle(&self) {
        NODES.into_iter().for_each(|node| self.bed.agent(node).await_scan());
    }

    fn total(&self, series: &str) -> f64 {
        NODES.into_iter().map(|node| self.bed.agent(node).metric(series)).sum()
    }
}

fn client(bed: &mut Bed, id: &str, node: usize) -> Host {
    bed.pod_with(id, node, |pod| pod.labels(serde_json::json!({"pod": "client"}))).0
}

fn answers(outcome: &str) -> String {
    format!(r#"podfence_dns_answers_total{{outcome="{outcome}"}}"#)
}
