//! Finds blocks for ClusterIPs, which no packet has by the time that policy sees it.

use std::{collections::BTreeMap, net::IpAddr};

use itertools::Itertools;
use policy::{Block, Direction, Id, Peer, Protocol};

use crate::{
    describe,
    inventory::Service,
    lint::{
        catalogue::{Level, Lint},
        linter::{Linter, Rule},
    },
    matrix::RuleEntry,
};

const API: &str = "the Service default/kubernetes";
const DNS: &str = "the DNS Service";
/// The defaults of k3s and of kubeadm, since files seldom have these Services.
const USUAL: [(&str, &str); 6] = [
    ("10.43.0.1/32", API),
    ("10.96.0.1/32", API),
    ("10.43.0.10/32", DNS),
    ("10.96.0.10/32", DNS),
    ("10.43.0.0/16", "Services"),
    ("10.96.0.0/12", "Services"),
];

fn usual(block: &Block) -> Option<&'static str> {
    let cidr = block.cidr.to_string();
    USUAL.iter().find(|(usual, _)| *usual == cidr).map(|(_, what)| *what)
}

pub fn service_address(linter: &mut Linter<'_>) {
    let (inventory, anywhere) = (linter.inventory, linter.classes.addressing.anywhere());
    let services = inventory.services.iter();
    let services: BTreeMap<_, _> = services
        .flat_map(|each| each.1.cluster_addresses.iter().map(move |address| (*address, each)))
        .collect();
    let nodes = inventory.cluster.nodes.values().flat_map(|node| &node.status_addresses);
    let slices = inventory.services.values().flat_map(|service| &service.endpoints).map(|each| &each.address);
    let pods = linter.pods.all().iter().flat_map(|member| &member.instance.pod.addresses);
    let hosts = Vec::from_iter(nodes.chain(slices).chain(pods).copied().sorted_unstable());
    let knows_range = inventory
        .services
        .get(&Id::new("default", "kubernetes"))
        .is_some_and(|api| !api.cluster_addresses.is_empty());
    for rule in linter.rules().iter().filter(|rule| rule.direction == Direction::Egress) {
        for (index, peer) in rule.entry.rule.peers.iter().enumerate() {
            let Peer::Block(block) = peer else { continue };
            let (first, last) = (block.cidr.network(), block.cidr.broadcast());
            let has_host =
                hosts.get(hosts.partition_point(|host| *host < first)).is_some_and(|host| *host <= last);
            let may_have_pods = anywhere.straddles(block) || anywhere.is_in(block);
            // No range of Services has more than 20 bits.
            let is_narrow = block.cidr.max_prefix_len() - block.cidr.prefix_len() <= 20;
            if has_host || !is_narrow {
                continue;
            }
            let inside = services.range(first..=last).find(|(address, _)| block.contains(**address));
            let found = match (inside, usual(block)) {
                (Some((address, service)), usual) if first == last || !may_have_pods || usual.is_some() => {
                    known(linter, rule, *address, *service, first == last)
                }
                (None, Some(what))
                    if !knows_range && (!may_have_pods || linter.classes.addressing.families_assumed) =>
                {
                    guessed(rule, block, what)
                }
                _ => continue,
            };
            linter.report(found.0, rule.source.peer(Some(index)), found.1);
        }
    }
}

/// The rules of its policy with the same action, itself among them.
fn siblings<'a>(rule: &Rule<'a>) -> impl Iterator<Item = &'a RuleEntry<'a>> + use<'a> {
    let action = rule.entry.rule.action;
    rule.compiled.entries.egress.iter().filter(move |other| other.rule.action == action)
}

/// A policy that names the backends too has one peer too many, and works.
fn known(
    linter: &Linter<'_>,
    rule: &Rule<'_>,
    address: IpAddr,
    (id, service): (&Id, &Service),
    is_single: bool,
) -> (Lint, String) {
    let (mut backends, mut works) = (Vec::new(), false);
    let has_port = |protocol, number| rule.entry.numbers.contains(Some((protocol, number)));
    let names_some = service.ports.iter().any(|port| has_port(port.protocol, port.number));
    let members = linter.pods.backends(id, service);
    for port in service.ports.iter().filter(|port| !names_some || has_port(port.protocol, port.number)) {
        for endpoint in service.endpoints.iter().filter(|endpoint| endpoint.port_name == port.name) {
            backends.push(format!("{} on {}/{}", endpoint.address, port.protocol, endpoint.port));
            works |= siblings(rule).any(|other| {
                other.numbers.contains(Some((port.protocol, endpoint.port)))
                    && (other.rule.peers.is_empty() || other.addresses.contains(endpoint.address))
            });
        }
        backends.extend(service.selector.iter().map(|pods| {
            format!(
                "pods with {} in {} on {}/{}",
                describe::selector(pods),
                id.namespace,
                port.protocol,
                port.target
            )
        }));
        works |= members.iter().any(|member| {
            let (pod, sets) = (&member.instance.pod, &linter.matrix.sets);
            siblings(rule).any(|other| {
                other.sets.iter().any(|set| sets.has(*set, member.class))
                    && port
                        .target_on(pod)
                        .is_some_and(|target| other.ports(Some(pod)).contains(Some((port.protocol, target))))
            })
        });
    }
    let needs = if backends.is_empty() { "its backends".into() } else { describe::first_few(backends) };
    let message =
        format!("no packet goes to {address}: the Service {id} translates it, so the rule needs {needs}");
    let has_pod_peers =
        || siblings(rule).flat_map(|other| &*other.rule.peers).any(|peer| matches!(peer, Peer::Pods(_)));
    (Lint::SERVICE_ADDRESS.note_if(works || !is_single && has_pod_peers()), message)
}

fn guessed(rule: &Rule<'_>, block: &Block, what: &str) -> (Lint, String) {
    let is_real = |peer: &Peer| match peer {
        Peer::Block(block) => usual(block).is_none(),
        Peer::Pods(_) => what != API,
        Peer::Nodes(_) => what != DNS,
        Peer::Domain(_) | Peer::Nobody => false,
    };
    let (port, needs) = match what {
        API => (
            Some((Protocol::Tcp, 6443)),
            "the addresses and port of `kubectl get endpointslices kubernetes -n default`",
        ),
        DNS => (Some((Protocol::Udp, 53)), "the pods with k8s-app=kube-dns in kube-system"),
        _ => (None, "their backends"),
    };
    let may_work = rule.entry.rule.peers.iter().any(is_real) && what != API
        || siblings(rule).any(|other| {
            (other.rule.peers.is_empty() || other.rule.peers.iter().any(is_real))
                && port.map_or(other.numbers.meets(&rule.entry.numbers), |port| {
                    other.numbers.contains(Some(port))
                })
        });
    let message = format!(
        "{} is the usual address of {what}, which no packet has after translation: the rule needs {needs}",
        block.cidr
    );
    (Lint { level: Level::Warning, ..Lint::SERVICE_ADDRESS }.note_if(may_work), message)
}
