//! `bridge podfence`. The IP hooks see only the bridge, so all that goes by its ports is here.
//!
//! ```text
//! prerouting  ─► a pod's own addresses: accept ─► sources
//!             ─► once reassembled: discovery ─► targets
//! postrouting ─► a pod's own address: accept ─► destinations ─► multicast
//! ```

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use nft::{
    Base, Chain, Element, EtherType,
    Family::{self, V4, V6},
    Hook, Key,
    Match::{self, IcmpType, In, NotEtherType, NotIn, Prefix},
    Name, Rule, SetKind,
    Side::{self, Destination, Source},
    TableFamily,
    Verdict::{self, Accept, Drop, Return},
};
use policy::Direction;

use super::{
    addresses::{
        BROADCAST_4, LINK_LOCAL_6, MULTICAST_4, MULTICAST_6, UNSPECIFIED_4, UNSPECIFIED_6, put_addresses,
        put_bindings, put_interfaces,
    },
    base::{self, CONTROL, goto, jump},
    deny::{self, deny},
    interfaces::{REDIRECT, ROUTER_ADVERTISEMENT, misplaced, pod_veth},
    multicast,
};
use crate::{
    Cause, ChainRole, DesiredTable, Mode, PodBridges, SetRole, Settings, Topology, dns,
    names::{self, DESTINATIONS, HOST_INTERFACES, MULTICAST, PAUSED},
};

/// Before br_netfilter hands the frame to the IP hooks.
const PRIORITY: i32 = -200;
/// After it has done so, and they have put the fragments together.
const REASSEMBLED: i32 = 200;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

/// The ports that may use no address but their own. A router's is not among them.
const BOUND_PORTS: &str = "bound_ports";
const HELD_MACS: &str = "held_macs";
const MACS: &str = "macs";
const SOURCES: &str = "sources";
const DISCOVERY: &str = "discovery";
const TARGETS: &str = "targets";
const DISCARD: &str = "discard";

/// `inet` is the table that this one stands beside, with the chains that are prepared in it.
pub(crate) fn table(
    settings: &Settings,
    closed: &[IpNet],
    topology: &Topology,
    bridges: &PodBridges,
    inet: (&DesiredTable, &[&Name]),
) -> DesiredTable {
    let has_domain_rules = inet.0.table().sets.contains_key(&dns::open_set(Family::V4));
    let mut desired = DesiredTable::new(names::BRIDGE_LAYOUT);
    let causes = [(Direction::Egress, Cause::Forged), (Direction::Ingress, Cause::Multicast)];
    deny::write(settings, TableFamily::Bridge, causes, has_domain_rules, &mut desired);
    put_interfaces(&mut desired, HOST_INTERFACES, SetRole::Exempts, bridges.host_ports.clone());
    let held = topology.held().chain(bridges.node_addresses.iter().copied());
    put_addresses(&mut desired, names::held, SetRole::Restricts, held);
    put_bindings(&mut desired, ports(topology));
    desired.put_chain(CONTROL.into(), ChainRole::Dispatches, base::control());

    let for_groups = if settings.allow_multicast { Accept } else { goto(MULTICAST) };
    let mut destinations =
        Vec::from_iter(groups(&bridges.networks).map(|group| Rule::new([group], for_groups.clone())));
    if !settings.allow_multicast {
        multicast::write(settings, !closed.is_empty(), topology, bridges, inet, &mut desired);
    }
    // What the enforced table drops as forged never reaches the audit table.
    if settings.mode != Mode::AuditTable {
        write_sources(settings, topology, bridges, &mut desired);
        destinations = with_discards(settings, destinations, &mut desired);
    }
    if bridges.indexes.is_empty() && !closed.is_empty() {
        write_unclaimed(settings, closed, &mut desired);
    }
    desired.put_chain(DESTINATIONS.into(), ChainRole::Dispatches, destinations);
    let own = Family::ALL
        .map(|family| Rule::new([In(Key::Binding(family, Destination), names::bindings(family))], Accept));
    let hooked =
        [vec![unless_ip(Destination, DESTINATIONS)], own.into(), vec![of_pods(Destination, DESTINATIONS)]];
    put_hook(settings, "postrouting", (Hook::Postrouting, PRIORITY), hooked.concat(), &mut desired);
    desired
}

/// Closes the pods to each other while their bridge is not there yet, since it may not call the IP hooks when it comes.
fn write_unclaimed(settings: &Settings, ranges: &[IpNet], desired: &mut DesiredTable) {
    const UNCLAIMED: &str = "unclaimed";
    deny::write(settings, TableFamily::Bridge, [(Direction::Egress, Cause::Unclaimed)], false, desired);
    let ranges = ranges.iter().map(IpNet::trunc).chain([LINK_LOCAL_6]);
    let signs =
        ranges.flat_map(|range| [Prefix(Source, range), Prefix(Destination, range)]).chain(groups(&[]));
    let closed = signs.map(|sign| Rule::new([sign], deny(Direction::Egress, Cause::Unclaimed)));
    let rules = Vec::from_iter([Rule::new([], jump(CONTROL))].into_iter().chain(closed));
    desired.put_chain(UNCLAIMED.into(), ChainRole::Dispatches, rules);
    let between_pods = Rule::new([pod_veth(Source), pod_veth(Destination)].concat(), goto(UNCLAIMED));
    put_hook(settings, "forward", (Hook::Forward, PRIORITY), vec![between_pods], desired);
}

/// Each address that is bound, with its port.
fn ports(topology: &Topology) -> impl Iterator<Item = (u32, IpAddr)> + Clone {
    topology
        .with_link_local()
        .filter(|(_, veth)| veth.bridge.is_some())
        .map(|(address, veth)| (veth.index, address))
}

fn put_hook(
    settings: &Settings,
    name: &str,
    (hook, at): (Hook, i32),
    rules: Vec<Rule>,
    desired: &mut DesiredTable,
) {
    let base = Some(Base::Filter(hook, base::priority(settings, at)));
    desired.put_chain(name.into(), ChainRole::Dispatches, Chain { base, rules });
}

fn of_pods(side: Side, chain: &str) -> Rule {
    Rule::new(pod_veth(side), goto(chain))
}

/// A match on an address looks past a VLAN tag, so this comes before any that accepts.
fn unless_ip(side: Side, chain: &str) -> Rule {
    Rule::new([[EtherType::Ip, EtherType::Ip6].map(NotEtherType), pod_veth(side)].concat(), goto(chain))
}

/// The IP hooks see no other frames, and a pod's kernel takes one with the VLAN tag 0 as its own.
fn unknown_type() -> [Match; 3] {
    EtherType::ALL.map(NotEtherType)
}

/// The destinations that a pod's kernel takes as its own, though they are not.
fn groups(networks: &[IpNet]) -> impl Iterator<Item = Match> {
    let with_broadcast = networks.iter().filter(|net| net.addr().is_ipv4() && net.prefix_len() < 31);
    let ends = with_broadcast.flat_map(|net| [net.network(), net.broadcast()]).map(IpNet::from);
    let fixed = [MULTICAST_4, MULTICAST_6, BROADCAST_4, UNSPECIFIED_4];
    fixed.into_iter().chain(ends).map(|group| Prefix(Destination, group))
}

fn forged(signs: impl Into<Vec<Match>>) -> Rule {
    Rule::new(signs, deny(Direction::Egress, Cause::Forged))
}

fn write_sources(settings: &Settings, topology: &Topology, bridges: &PodBridges, desired: &mut DesiredTable) {
    let veths = topology.veths().map(|(_, veth)| veth).filter(|veth| veth.bridge.is_some());
    let macs = veths.clone().filter_map(|veth| Some((veth.index, veth.mac?)));
    let held_macs = macs.clone().map(|(_, mac)| Element::Mac(mac));
    desired.put_set(&HELD_MACS.into(), SetKind::Macs, SetRole::Restricts, held_macs);
    let macs = macs.map(|(index, mac)| Element::MacBinding(index, mac));
    desired.put_set(&MACS.into(), SetKind::MacBindings, SetRole::Accompanies, macs);
    let mut bound = BTreeSet::from_iter(veths.clone().map(|veth| veth.index));
    veths.filter(|veth| veth.is_router).for_each(|veth| _ = bound.remove(&veth.index));
    put_interfaces(desired, BOUND_PORTS, SetRole::Restricts, bound);
    base::put_allowed_sources(settings, desired);

    desired.put_chain(SOURCES.into(), ChainRole::Dispatches, sources());
    desired.put_chain(TARGETS.into(), ChainRole::Dispatches, targets(topology, bridges));
    put_source_bindings(topology, desired);
    let [own_4, own_6] = Family::ALL
        .map(|family| Rule::new([In(Key::SourceBinding(family), names::source_bindings(family))], Accept));
    let hooked = vec![unless_ip(Source, SOURCES), own_4, own_6, of_pods(Source, SOURCES)];
    put_hook(settings, "prerouting_sources", (Hook::Prerouting, PRIORITY), hooked, desired);

    desired.put_chain(DISCOVERY.into(), ChainRole::Dispatches, discovery());
    let of_discovery = [&[IcmpType(V6, ROUTER_ADVERTISEMENT..=REDIRECT)][..], &pod_veth(Source)].concat();
    let hooked = vec![Rule::new(of_discovery, goto(DISCOVERY))];
    put_hook(settings, "prerouting_discovery", (Hook::Prerouting, REASSEMBLED), hooked, desired);
}

/// These only spare a frame the chain of sources, which would accept it too.
fn put_source_bindings(topology: &Topology, desired: &mut DesiredTable) {
    for family in Family::ALL {
        let own = topology
            .with_link_local()
            .filter(|(address, veth)| veth.bridge.is_some() && Family::of(*address) == family);
        let elements =
            own.filter_map(|(address, veth)| Some(Element::SourceBinding(veth.index, veth.mac?, address)));
        desired.put_set(
            &names::source_bindings(family),
            SetKind::SourceBindings(family),
            SetRole::Exempts,
            elements,
        );
    }
}

fn discovery() -> Vec<Rule> {
    let icmp = |kind| IcmpType(V6, kind..=kind);
    vec![
        forged([icmp(ROUTER_ADVERTISEMENT), on_bound_port()]),
        forged([icmp(REDIRECT), on_bound_port()]),
        Rule::new([icmp(NEIGHBOUR_ADVERTISEMENT)], goto(TARGETS)),
        Rule::new([icmp(NEIGHBOUR_SOLICITATION), Prefix(Source, UNSPECIFIED_6)], goto(TARGETS))
            .comment("duplicate address detection"),
    ]
}

fn on_bound_port() -> Match {
    In(Key::Interface(Source), BOUND_PORTS.into())
}

/// A port that is not bound, or is a router's, may use any address that nobody holds. The IP hooks then check
/// the route back, and close an unclaimed address.
fn sources() -> Vec<Rule> {
    let mut rules = vec![
        forged(unknown_type()),
        forged([In(Key::Mac, HELD_MACS.into()), NotIn(Key::MacBinding, MACS.into())]),
    ];
    let ip = Family::ALL.map(|family| (Key::Address(family, Source), Key::Binding(family, Source), family));
    for (address, binding, family) in ip.into_iter().chain([(Key::ArpSender, Key::ArpBinding, V4)]) {
        rules.extend([
            forged(misplaced(address, binding, family)),
            Rule::new([In(binding, names::bindings(family))], Accept),
            Rule::new([In(address, names::allowed_sources(family))], Accept),
        ]);
    }
    // The IP hooks let only neighbour discovery and the like pass from these.
    let nobodys = [UNSPECIFIED_4, UNSPECIFIED_6, LINK_LOCAL_6].map(|range| Prefix(Source, range));
    rules.extend(nobodys.into_iter().chain([Match::ArpProbe]).map(|sign| Rule::new([sign], Accept)));
    rules.push(forged([on_bound_port()]));
    rules
}

/// The addresses that a port may say are its own, in neighbour discovery.
fn targets(topology: &Topology, bridges: &PodBridges) -> Vec<Rule> {
    let target = |address| if let IpAddr::V6(v6) = address { Some(Match::Target(v6)) } else { None };
    let own = BTreeSet::from_iter(ports(topology)).into_iter().filter_map(|(port, address)| {
        Some(Rule::new([Match::Interface(Source, port), target(address)?], Verdict::Return))
    });
    let held = BTreeSet::from_iter(topology.held().chain(bridges.node_addresses.iter().copied()));
    let anothers = held.into_iter().filter_map(target).map(|sign| forged([sign]));
    own.chain([forged([on_bound_port()])]).chain(anothers).collect()
}

/// A bridge floods a frame for a MAC address that it does not know, so these drops are not recorded.
/// Returns the rules for destinations, given those for groups.
fn with_discards(settings: &Settings, groups: Vec<Rule>, desired: &mut DesiredTable) -> Vec<Rule> {
    let rules = vec![Rule::new([In(Key::PacketType, PAUSED.into())], Return), Rule::new([], Drop)];
    desired.put_chain(
        DISCARD.into(),
        ChainRole::Denies,
        if settings.mode == Mode::Enforce { rules } else { vec![] },
    );
    let anothers = Family::ALL.map(|family| {
        misplaced(Key::Address(family, Destination), Key::Binding(family, Destination), family).into()
    });
    let signs = [Vec::from(unknown_type())].into_iter().chain(anothers);
    let mut rules = Vec::from_iter(signs.map(|sign| Rule::new(sign, goto(DISCARD))).chain(groups));
    // A pod's kernel takes packets for the addresses of its other links too, which no policy selects.
    rules.push(Rule::new([Prefix(Destination, LINK_LOCAL_6)], Accept));
    rules.extend(Family::ALL.map(|family| {
        let is_foreign = NotIn(Key::Address(family, Destination), names::allowed_sources(family));
        let is_unbound = NotIn(Key::Binding(family, Destination), names::bindings(family));
        Rule::new(
            [In(Key::Interface(Destination), BOUND_PORTS.into()), is_unbound, is_foreign],
            goto(DISCARD),
        )
    }));
    rules
}
