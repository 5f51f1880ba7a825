//! The parts of `inet podfence` that go by the node's links. They close the ways around rules that go by address.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use engine::PodRanges;
use ipnet::IpNet;
use nft::{
    AddressType, Element,
    Family::{self, V4, V6},
    Key,
    Match::{self, BroadcastFrame, IcmpType, In, NoInput, NoReversePath, NotIn, Prefix},
    Rule,
    Side::{self, Destination, Source},
    Verdict::{Accept, Return},
};
use policy::{Direction, PerDirection};

use super::{
    addresses::{
        MULTICAST_4, MULTICAST_6, UNSPECIFIED_4, UNSPECIFIED_6, put_addresses, put_bindings, put_interfaces,
    },
    base::{self, FORGED, goto, jump},
    deny::{deny, subject_side},
};
use crate::{
    Cause, ChainRole, DesiredTable, SetRole, Settings, Topology,
    names::{self, DESTINATIONS, HOST_INTERFACES, MULTICAST, OVERLAY, POD_INTERFACES, REVERSE_PATH},
};

/// Where the bridge table evaluates multicast, or the pod accepts everything.
const MULTICAST_INTERFACES: &str = "multicast_interfaces";
pub(crate) const ROUTER_ADVERTISEMENT: u8 = 134;
pub(crate) const REDIRECT: u8 = 137;

/// The facts that switch node-wide drops on.
pub(crate) struct Conditions {
    pub any_policy: bool,
    /// Where unclaimed addresses are closed.
    pub closed: PodRanges,
    /// Whether some local pod is isolated.
    pub isolated: PerDirection<bool>,
}

/// The verdict maps must be up to date.
pub(crate) fn write(
    settings: &Settings,
    conditions: Conditions,
    topology: &Topology,
    desired: &mut DesiredTable,
) {
    write_sets(settings, topology, desired);
    let Conditions { any_policy, closed, isolated } = conditions;
    let mut put = |name: &str, on: bool, rules: Vec<Rule>| {
        desired.put_chain(name.into(), ChainRole::Dispatches, if on { rules } else { Vec::new() });
    };
    put(REVERSE_PATH, any_policy, reverse_path());
    put(DESTINATIONS, any_policy, destinations());
    put(OVERLAY, any_policy, overlay(topology));
    put(MULTICAST, isolated.ingress && !settings.allow_multicast, multicast());
    for direction in Direction::ALL {
        put(
            &names::link_local(direction),
            !closed.ranges.is_empty() || isolated[direction],
            link_local(direction, topology),
        );
    }
    for direction in Direction::ALL.into_iter().filter(|_| settings.close_unclaimed) {
        put(&names::unclaimed(direction), true, default_deny(direction, &closed, topology));
    }
    let from_pods = of_pods(Source, topology).map(|sign| Rule::new(sign, goto(REVERSE_PATH)));
    // The chain would accept it too, after one more lookup.
    let from_pods = any_policy.then(|| from_own_address(V4)).into_iter().chain(from_pods);
    let wrapped = topology.overlays.iter().map(|overlay| Rule::new(&*overlay.packets, jump(OVERLAY)));
    // Where pods are on a bridge, their packets leave by no veth.
    let delivered = (any_policy && topology.bridge_names.is_empty()).then(|| {
        Rule::new([Match::Established, In(Key::Binding(V4, Destination), names::bindings(V4))], Accept)
    });
    for (name, chain) in base::hooked(settings, from_pods.collect(), wrapped.collect(), delivered) {
        desired.put_chain(name.into(), ChainRole::Dispatches, chain);
    }
}

fn write_sets(settings: &Settings, topology: &Topology, desired: &mut DesiredTable) {
    put_interfaces(desired, POD_INTERFACES, SetRole::Restricts, topology.pod_interfaces.clone());
    put_interfaces(desired, HOST_INTERFACES, SetRole::Exempts, topology.host_interfaces.clone());
    put_addresses(desired, names::held, SetRole::Restricts, topology.held());
    put_bindings(desired, topology.with_link_local().map(|(address, veth)| (veth.routed_by(), address)));

    // Whether each local address is open, which is to say that nothing can deny its packets.
    let open = PerDirection::from_fn(|direction| {
        let maps = Family::ALL.map(|family| &desired.table().sets[&names::pods(direction, family)]);
        let entries = maps.into_iter().flat_map(|map| map.elements.iter());
        let mut open: BTreeMap<IpAddr, bool> =
            BTreeMap::from_iter(entries.filter_map(|(key, verdict)| match key {
                Element::Address(address) => Some((*address, *verdict == Some(Accept))),
                _ => None,
            }));
        for (address, veth) in topology.veths() {
            let is_open = open.get(&address) == Some(&true);
            veth.link_local().into_iter().for_each(|own| *open.entry(own).or_insert(true) &= is_open);
        }
        open
    });
    if settings.revocation_mark.is_some() {
        put_addresses(desired, names::local, SetRole::Accompanies, open.egress.keys().copied());
    }
    for direction in Direction::ALL {
        let addresses = open[direction].iter().filter(|(address, open)| **open && address.is_ipv6());
        let elements = addresses.map(|(address, _)| Element::Address(*address));
        desired.put_set(&names::open(direction), nft::SetKind::Addresses(V6), SetRole::Exempts, elements);
    }
    let routed = topology.veths().filter(|(_, veth)| veth.bridge.is_none());
    let mut indexes = BTreeSet::from_iter(routed.clone().map(|(_, veth)| veth.index));
    for (_, veth) in routed.filter(|(address, _)| open.ingress.get(address) != Some(&true)) {
        indexes.remove(&veth.index);
    }
    indexes.extend(topology.bridges.iter().flat_map(|bridges| &bridges.indexes));
    put_interfaces(desired, MULTICAST_INTERFACES, SetRole::Exempts, indexes);
}

/// A veth that is not known to be the host's.
pub(crate) fn pod_veth(side: Side) -> [Match; 2] {
    [Match::Veth(side), NotIn(Key::Interface(side), HOST_INTERFACES.into())]
}

/// The signs, of which one is enough, that a packet comes from a pod or goes to one.
fn of_pods(side: Side, topology: &Topology) -> impl Iterator<Item = Vec<Match>> {
    [vec![base::pod_interface(side)]].into_iter().chain(of_local_pods(side, topology))
}

/// Those that also hold for a link which no agent has seen.
fn of_local_pods(side: Side, topology: &Topology) -> impl Iterator<Item = Vec<Match>> {
    let named = topology.bridge_names.iter().flat_map(move |name| topology.signs_of(side, name));
    [pod_veth(side).into()].into_iter().chain(named)
}

/// Closes whatever falls past the map and the guard inside the ranges. Where other nodes' pods are in them too,
/// it does so only on the links that lead to no pods but local ones.
fn default_deny(direction: Direction, closed: &PodRanges, topology: &Topology) -> Vec<Rule> {
    let side = subject_side(direction);
    let places = if closed.are_shared { of_local_pods(side, topology).collect() } else { vec![Vec::new()] };
    let close = |(range, place): (&IpNet, &Vec<Match>)| {
        let mut matches = [&[Prefix(side, range.trunc())][..], place].concat();
        matches.push(Match::NotAddressType(side, AddressType::Local));
        // The range's broadcast address is the business of the multicast chain.
        if side == Destination && range.addr().is_ipv4() {
            matches.push(Match::NotAddressType(side, AddressType::Broadcast));
        }
        Rule::new(matches, deny(direction, Cause::Unclaimed)).comment("no pod has claimed this address")
    };
    closed.ranges.iter().flat_map(|range| places.iter().map(move |place| (range, place))).map(close).collect()
}

/// The address is held, and not on this interface. A binding is added before its address is held,
/// so with the lookups in this order no commit can make it match by mistake.
pub(crate) fn misplaced(address: Key, binding: Key, family: Family) -> [Match; 2] {
    [In(address, names::held(family)), NotIn(binding, names::bindings(family))]
}

fn from_own_address(family: Family) -> Rule {
    Rule::new([In(Key::Binding(family, Source), names::bindings(family))], Accept)
}

/// Checks the source of a packet from a pod. One from its own address needs no route lookup, which policy routing
/// could mislead.
fn reverse_path() -> Vec<Rule> {
    let forged = || deny(Direction::Egress, Cause::Forged);
    let [own_4, own_6] = Family::ALL.map(from_own_address);
    let of_routers =
        [ROUTER_ADVERTISEMENT, REDIRECT].map(|kind| Rule::new([IcmpType(V6, kind..=kind)], forged()));
    let anothers = Family::ALL.map(|family| {
        Rule::new(misplaced(Key::Address(family, Source), Key::Binding(family, Source), family), forged())
    });
    // The kernel's check lets an unspecified source pass, for DHCP's sake.
    let unrouted = [Prefix(Source, UNSPECIFIED_4), Prefix(Source, UNSPECIFIED_6), NoReversePath]
        .map(|sign| Rule::new([sign], goto(FORGED)));
    [&[own_4][..], &of_routers, &[own_6], &anothers, &unrouted].concat()
}

/// Keeps what was meant for a pod from the next owner of its address.
fn destinations() -> Vec<Rule> {
    let binding = |family| Key::Binding(family, Destination);
    let own = Family::ALL.map(|family| Rule::new([In(binding(family), names::bindings(family))], Return));
    let anothers = Family::ALL.map(|family| {
        let misplaced = misplaced(Key::Address(family, Destination), binding(family), family);
        let forwarded = Match::NotAddressType(Source, AddressType::Local);
        Rule::new(
            [&misplaced[..], &pod_veth(Destination), &[forwarded]].concat(),
            deny(Direction::Ingress, Cause::Unclaimed),
        )
    });
    [own, anothers].concat()
}

/// Takes packets that one of the node's tunnels would unwrap. Real ones go from node to node, untranslated.
/// A pod may run an overlay of its own, so those for pods pass. One for another node's address in the
/// pod ranges is dropped there, as it comes out of the tunnel.
fn overlay(topology: &Topology) -> Vec<Rule> {
    let tunnels = |side| topology.overlays.iter().flat_map(move |each| topology.signs_of(side, &each.name));
    let for_pods = of_pods(Destination, topology).chain(tunnels(Destination));
    let from_pods =
        of_pods(Source, topology).chain(tunnels(Source)).chain([vec![Match::Translated], vec![NoInput]]);
    let passed = for_pods.map(|sign| Rule::new(sign, Return));
    passed.chain(from_pods.map(|sign| Rule::new(sign, deny(Direction::Egress, Cause::Forged)))).collect()
}

/// For what the node routes to a pod's veth. It goes by address, since a unicast frame can hold any of these.
fn multicast() -> Vec<Rule> {
    // A packet for a pod's address, or in IPv6, is spared the route lookup.
    let broadcast = vec![
        NotIn(Key::Address(V4, Destination), names::held(V4)),
        Match::AddressType(Destination, AddressType::Broadcast),
    ];
    let signs = [Prefix(Destination, MULTICAST_4), Prefix(Destination, MULTICAST_6), BroadcastFrame];
    let spared = Rule::new([In(Key::Interface(Destination), MULTICAST_INTERFACES.into())], Return);
    let dropped = signs
        .into_iter()
        .map(|sign| vec![sign])
        .chain([broadcast])
        .map(|signs| Rule::new(signs, deny(Direction::Ingress, Cause::Multicast)));
    [spared].into_iter().chain(dropped).collect()
}

/// No selector matches a link-local address, so only a pod that is open in this direction may take part.
fn link_local(direction: Direction, topology: &Topology) -> Vec<Rule> {
    let side = subject_side(direction);
    let spared = [Prefix(Destination, MULTICAST_6), NoInput].map(|sign| Rule::new([sign], Return));
    let not_open = NotIn(Key::Address(V6, side), names::open(direction));
    let dropped = of_pods(side, topology)
        .map(|sign| Rule::new([sign, vec![not_open.clone()]].concat(), deny(direction, Cause::LinkLocal)));
    spared.into_iter().filter(|_| direction == Direction::Ingress).chain(dropped).collect()
}
