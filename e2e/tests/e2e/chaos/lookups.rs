//! The part of chaos that has domain rules. Its pods look up much, and send to sites that no answer gave them.

use std::time::Duration;

use compiler::{TABLE, dns::open_set};
use fastrand::Rng;
use netlink::Nftables;
use netns::{Host, dns::Nameserver};
use nft::Family;
use podfence_e2e::{
    BRIDGED, Bed, Path, ROUTED,
    dns::{Resolver, allow_only, serve_zone},
    eventually,
};
use serde_json::{Value, json};

use crate::support::*;

/// The site that a pod looks up before one under deny-all gets its address.
pub const INHERITED: u16 = 900;
/// Each node has one of each: the site that its browser looks up, one that only the neighbour does, one whose name
/// no rule matches, and one that only an untrusted server gives.
const OWN: usize = 0;
const NEIGHBOURS: usize = 1;
const UNMATCHED: usize = 2;
const UNTRUSTED: usize = 3;

pub struct Lookups {
    /// On each node a browser and its neighbour, under one rule.
    pods: [[Host; 2]; 2],
    sites: [[Host; 4]; 2],
    /// The trusted one, and the other.
    servers: [Host; 2],
    _nameservers: [Nameserver; 2],
}

fn site(node: usize, kind: usize) -> u16 {
    (910 + 10 * node + kind) as u16
}

impl Lookups {
    pub fn new(bed: &mut Bed, dns_node: usize) -> Self {
        bed.add_sites();
        let servers = [bed.dns_pod("dns", dns_node), bed.outside.clone()];
        let mut pod = |node, name| {
            bed.pod_with(&format!("names/{name}{node}"), node, |pod| pod.labels(json!({"pod": "browser"}))).0
        };
        Self {
            pods: [BRIDGED, ROUTED].map(|node| ["browser", "neighbour"].map(|name| pod(node, name))),
            sites: [BRIDGED, ROUTED].map(|node| [0, 1, 2, 3].map(|kind| bed.site(site(node, kind)))),
            _nameservers: servers.each_ref().map(serve_zone),
            servers,
        }
    }

    /// The paths that stay allowed once [`Lookups::begin`] has run, and those that stay denied.
    pub fn paths(&self) -> [Vec<Path<'_>>; 2] {
        [OWN..NEIGHBOURS, NEIGHBOURS..UNTRUSTED + 1].map(|kinds| {
            let nodes = self.pods.iter().zip(&self.sites);
            nodes
                .flat_map(|([browser, _], sites)| {
                    sites[kinds.clone()].iter().map(move |site| (browser, site, 80))
                })
                .collect()
        })
    }

    /// The two pods that take turns at an address have a rule too.
    pub fn begin(&self, bed: &mut Bed) {
        let accept = [acts("Accept", "to", json!({"domainNames": ["*.example.com"]}), 80)];
        let [before, after] = ["pod", "successor"].map(|pod| tiered("Admin", pod, pod, &accept));
        let [allowed, denied] = self
            .paths()
            .map(|paths| probes(&Vec::from_iter(paths.iter().map(|&(from, to, _)| (from, to, WEB)))));
        bed.enforce(
            &[allow_only("browser", &["*.example.com"]), before, after],
            &[],
            &[&allowed[..], &denied].concat(),
        );
        for (node, [browser, _]) in self.pods.iter().enumerate() {
            Resolver::new(browser, &self.servers[0], node)
                .look_up(&format!("s{}.t604800.example.com", site(node, OWN)));
        }
        bed.await_verdicts(&allowed, &denied);
    }

    /// Returns whether the answer came, as it may not just after a kill.
    pub fn look_up(&self, rng: &mut Rng, predecessor: Option<&Host>) -> bool {
        let node = rng.usize(..2);
        let ([browser, neighbour], [trusted, other]) = (&self.pods[node], &self.servers);
        let (client, server, site, domain) = match (rng.u8(..5), predecessor) {
            (0, Some(predecessor)) => (predecessor, trusted, INHERITED, "example.com"),
            (1, _) => (neighbour, trusted, site(node, NEIGHBOURS), "example.com"),
            (2, _) => (browser, trusted, site(node, UNMATCHED), "example.org"),
            (3, _) => (browser, other, site(node, UNTRUSTED), "example.com"),
            _ => (browser, trusted, rng.u16(..100), "t0.example.com"),
        };
        let resolver = Resolver::new(client, server, rng.usize(..2));
        resolver.socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        [0, 1]
            .into_iter()
            .all(|family| resolver.ask(rng.u16(..), &format!("s{site}.{domain}"), family).is_ok())
    }

    /// The browsers' policy with other names beside the one that stays.
    pub fn edited(rng: &mut Rng) -> Value {
        let others = ["*.t0.example.com", "example.org", "*.example.net"].into_iter().filter(|_| rng.bool());
        allow_only("browser", &Vec::from_iter(others.chain(["*.example.com"])))
    }

    /// A repair is counted before the addresses are opened again.
    pub fn await_refill(&self, bed: &Bed, node: usize) {
        let mut nftables = bed.node(node).netns.enter(|| Ok(Nftables::open())).unwrap().unwrap();
        for (family, own) in Family::ALL.into_iter().zip(self.sites[node][OWN].addresses) {
            eventually(|| {
                let elements = nftables.tagged_elements(TABLE, &open_set(family)).unwrap_or_default();
                elements
                    .keys()
                    .any(|(_, address, _)| *address == own)
                    .then_some(())
                    .ok_or("it is still closed")
            });
        }
    }
}
