//! Lints of ports that the nodes publish, through which a backend sees a node as the source.

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use ipnet::IpNet;
use policy::{Action, Block, Direction, Peer};

use crate::{
    addressing::Family,
    describe,
    inventory::ObjectRef,
    lint::{
        catalogue::Lint,
        linter::{Linter, Rule},
        pods::Published,
    },
    matrix::Remote,
    ports::Ports,
};

/// Where the input has no Node, what holds for all of these is taken to hold for one.
const LIKELY_NODES: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(10, 0, 0, 10)),
    IpAddr::V4(Ipv4Addr::new(172, 16, 0, 10)),
    IpAddr::V4(Ipv4Addr::new(192, 168, 0, 10)),
];
/// Where pods and a cloud's nodes mostly are.
const LIKELY_CLUSTER: IpNet = IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), 8);

pub fn masqueraded_source(linter: &mut Linter<'_>) {
    let Linter { inventory, classes, matrix, pods, .. } = *linter;
    let nodes = inventory.cluster.nodes.values().flat_map(|node| &node.status_addresses);
    let nodes = BTreeSet::from_iter(nodes.map(|address| IpNet::from(*address)));
    let is_for_clients = |block: &Block| {
        let anywhere = classes.addressing.anywhere();
        let has_pods =
            !classes.addressing.families_assumed && (anywhere.straddles(block) || anywhere.is_in(block));
        let is_everyone = block.cidr.prefix_len() == 0 && block.except.is_empty();
        !is_everyone && !nodes.contains(&block.cidr) && (block.cidr.prefix_len() == 0 || !has_pods)
    };
    for rule in linter.rules().iter().filter(|rule| rule.direction == Direction::Ingress) {
        let blocks = rule.entry.rule.peers.iter().enumerate().filter_map(|(index, peer)| match peer {
            Peer::Block(block) if is_for_clients(block) => Some((index, block)),
            _ => None,
        });
        let is_likely_own = |block: &Block| nodes.is_empty() && LIKELY_CLUSTER.contains(&block.cidr);
        let Some((index, block)) = blocks.min_by_key(|(_, block)| is_likely_own(block)) else { continue };
        let mut published =
            matrix.sets[rule.compiled.subject].iter().flat_map(|class| pods.published(*class));
        let found = published.find_map(|Published { member, service, target, .. }| {
            let (id, _) = service.filter(|(_, service)| !service.local_traffic)?;
            let admits = |address| {
                matrix
                    .allowed(member.class, Direction::Ingress, Remote::Address(address))
                    .contains(Some(*target))
            };
            let is_meant = || {
                [&ObjectRef::new("Service", id), &member.workload.id]
                    .iter()
                    .any(|each| linter.is_ignored(Lint::MASQUERADED_SOURCE, each))
            };
            let has_port = rule.entry.ports(Some(&member.instance.pod)).contains(Some(*target));
            (has_port
                && !is_meant()
                && !matrix
                    .boundaries(member.class, Direction::Ingress)
                    .filter(|address| Family::of(*address) == Family::of(block.cidr.addr()))
                    .all(admits))
            .then_some(id)
        });
        if let Some(service) = found {
            let message = format!(
                "it cannot tell the clients of the Service {service} apart: with externalTrafficPolicy: Cluster the pod sees a node's address, whether or not the client is in {}",
                describe::peer(&rule.entry.rule.peers[index])
            );
            linter.report(
                Lint::MASQUERADED_SOURCE.note_if(is_likely_own(block)),
                rule.source.peer(Some(index)),
                message,
            );
        }
    }
}

/// What each class may exchange with the nodes.
struct NodeTraffic<'a> {
    linter: &'a Linter<'a>,
    addresses: BTreeSet<IpAddr>,
    /// What a backend sees of a node that passes a packet on through flannel's tunnel.
    tunnels: BTreeSet<IpAddr>,
}

impl<'a> NodeTraffic<'a> {
    fn new(linter: &'a Linter<'a>) -> Self {
        let (nodes, objects) = (&linter.inventory.cluster.nodes, &linter.inventory.details.objects);
        let tunnelled = nodes.values().filter(|node| {
            objects.get(&ObjectRef::new("Node", &node.id)).is_some_and(|written| written.has_flannel_tunnel)
        });
        let tunnels = tunnelled.flat_map(|node| &node.pod_ranges).map(IpNet::network).collect();
        let addresses = nodes.values().flat_map(|node| &node.status_addresses).copied().collect();
        Self { linter, addresses, tunnels }
    }

    /// With any of these addresses. The first after each boundary stands for the others.
    fn with_any(&self, class: usize, direction: Direction, addresses: &BTreeSet<IpAddr>) -> Ports {
        let Linter { classes, matrix, .. } = *self.linter;
        (matrix.boundaries(class, direction).filter_map(|edge| addresses.range(edge..).next()))
            .filter(|address| Family::of(**address) == classes[class].family)
            .map(|address| matrix.allowed(class, direction, Remote::Address(*address)))
            .fold(Ports::default(), |ports, more| ports.or(&more))
    }

    fn ports(&self, class: usize, direction: Direction) -> Ports {
        if !self.addresses.is_empty() || self.linter.classes[class].family != Family::IPv4 {
            return self.with_any(class, direction, &self.addresses);
        }
        let allowed = |address| self.linter.matrix.allowed(class, direction, Remote::Address(address));
        LIKELY_NODES.into_iter().fold(Ports::all(), |ports, address| ports.and(&allowed(address)))
    }

    /// Only a Service with `externalTrafficPolicy: Cluster` leads on to the backends of other nodes.
    fn admits(&self, Published { member, service, target, .. }: &Published<'_>) -> bool {
        self.ports(member.class, Direction::Ingress).contains(Some(*target))
            || service.is_some_and(|(_, service)| !service.local_traffic)
                && self.with_any(member.class, Direction::Ingress, &self.tunnels).contains(Some(*target))
    }

    fn has_any_in(&self, block: &Block) -> bool {
        let range = block.cidr.network()..=block.cidr.broadcast();
        self.addresses.range(range.clone()).chain(self.tunnels.range(range)).any(|each| block.contains(*each))
    }

    fn outer_ports(&self, published: &Published<'_>) -> Ports {
        let protocol = published.target.0;
        published.outer.map_or_else(
            || Ports::range(protocol, &self.linter.node_ports),
            |number| Ports::one(protocol, number),
        )
    }
}

/// A pod that is denied another, and reaches it through a node. The rule is a Deny by label, which neither end's
/// node then matches, or one that admits the nodes' addresses.
pub fn node_port_bypass(linter: &mut Linter<'_>) {
    let Linter { inventory, classes, matrix, pods, .. } = *linter;
    if (0..classes.len()).all(|class| pods.published(class).is_empty()) {
        return;
    }
    let nodes = NodeTraffic::new(linter);
    let to_nodes = Vec::from_iter((0..classes.len()).map(|class| nodes.ports(class, Direction::Egress)));
    let everyone = Vec::from_iter((0..classes.len()).filter(|class| classes[*class].flow_end.pod.is_some()));
    let is_wanted = |each: &&Published<'_>| {
        let service = each.service.map(|(id, _)| ObjectRef::new("Service", id));
        !each.member.instance.host_network
            && !service
                .iter()
                .chain([&each.member.workload.id])
                .any(|id| linter.is_ignored(Lint::NODE_PORT_BYPASS, id))
            && nodes.admits(each)
    };
    let open = Vec::from_iter(
        (0..classes.len()).map(|class| Vec::from_iter(pods.published(class).iter().filter(is_wanted))),
    );
    let mut found = Vec::new();
    for Rule { compiled, entry, direction, source } in linter.rules() {
        let subjects = vec![&matrix.sets[compiled.subject]];
        let peers = entry.rule.peers.iter();
        let has_nodes = |peer: &Peer| matches!(peer, Peer::Block(block) if nodes.has_any_in(block));
        let (sources, destinations) = match entry.rule.action {
            Action::Deny => {
                let peers = peers.filter_map(|peer| {
                    if let Peer::Pods(pods) = peer { Some(matrix.sets.selected(pods)) } else { None }
                });
                let peers = Vec::from_iter(peers);
                if direction == Direction::Egress { (subjects, peers) } else { (peers, subjects) }
            }
            Action::Accept if direction == Direction::Ingress && peers.clone().any(has_nodes) => {
                (vec![&everyone[..]], subjects)
            }
            _ => continue,
        };
        let published = destinations.iter().copied().flatten().flat_map(|class| &open[*class]);
        let published =
            published.filter(|each| entry.ports(Some(&each.member.instance.pod)).contains(Some(each.target)));
        let sources = LazyCell::new(|| {
            let sources = sources.iter().copied().flatten();
            Vec::from_iter(sources.filter(|from| !to_nodes[**from].is_empty()))
        });
        let mut pairs = published.flat_map(|each| sources.iter().map(move |from| (**from, *each)));
        let bypass = pairs.find(|&(from, to)| {
            let ends = [from, to.member.class];
            let [own, other] = direction.pick(ends, [ends[1], ends[0]]);
            from != to.member.class
                && classes[from].family == classes[to.member.class].family
                && nodes.outer_ports(to).without(&to_nodes[from]).is_empty()
                && !matrix.allowed(own, direction, Remote::Class(other)).contains(Some(to.target))
                && !linter.may_allow(own, direction, other).contains(Some(to.target))
        });
        found.extend(bypass.map(|(from, to)| {
            let unknown =
                linter.unread_policy(&[classes[from].namespace, classes[to.member.class].namespace]);
            (unknown, source.rule(), message(&inventory.workloads[classes[from].workloads[0]].id, to))
        }));
    }
    for (unknown, at, message) in found {
        linter.report_unless(unknown, Lint::NODE_PORT_BYPASS, at, message);
    }
}

fn message(from: &ObjectRef, Published { member, service, outer, target }: &Published<'_>) -> String {
    let (protocol, number) = target;
    let outer = outer.map(|number| format!(" {number}")).unwrap_or_default();
    let way = service.map_or(format!("its host port{outer}"), |(id, _)| {
        format!("the node port{outer} of the Service {id}")
    });
    format!(
        "{from} is denied {} on {protocol}/{number}, but may reach it through {way} on another node, where its packets have a node's address",
        member.workload.id
    )
}
