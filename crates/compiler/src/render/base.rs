//! The chains and sets that every table has. `docs/table.md` draws them.

use nft::{
    Action, AddressType, Base, Chain, Element,
    Family::{self, V4, V6},
    Hook, Key,
    Match::{self, Established, HopLimit, IcmpType, In, Port, Prefix, Protocol},
    Rule, SetKind,
    Side::{self, Destination, Source},
    Transport,
    Verdict::{self, Accept, Return},
    protocol,
};
use policy::{AddressSet, Block, Direction};

use super::{
    addresses::{LINK_LOCAL_6, MULTICAST_4, MULTICAST_6},
    deny::{deny, subject_side},
};
use crate::{
    Cause, ChainRole, DesiredTable, Mode, SetRole, Settings, dns,
    names::{self, DESTINATIONS, MULTICAST},
};

pub(crate) const CONTROL: &str = "control";
/// Drops a packet whose source has failed its check, unless it is exempt.
pub(crate) const FORGED: &str = "forged";
const REVOKED: &str = "revoked";

/// Writes what depends on the settings alone.
pub(crate) fn fixed(settings: &Settings, desired: &mut DesiredTable) {
    for family in Family::ALL {
        desired.add_set(&names::hairpin(family), SetKind::Pairs(family), SetRole::Accompanies);
        if settings.open_node_ports.is_some() {
            desired.add_set(&names::node_addresses(family), SetKind::Addresses(family), SetRole::Exempts);
        }
        for direction in Direction::ALL {
            let role = SetRole::Dispatches(subject_side(direction));
            desired.add_set(&names::pods(direction, family), SetKind::Verdicts(family), role);
            desired.add_set(&names::isolated(direction, family), SetKind::Addresses(family), SetRole::Guards);
        }
    }
    put_allowed_sources(settings, desired);
    put_trusted_sources(settings, desired);

    desired.put_chain(FORGED.into(), ChainRole::Denies, forged());
    let mut put = |name: &str, chain: Chain| desired.put_chain(name.into(), ChainRole::Dispatches, chain);
    put(CONTROL, control().into());
    if settings.revocation_mark.is_some() {
        put(REVOKED, revoked(settings).into());
    }
    for direction in Direction::ALL {
        put(&direction.to_string(), dispatch(direction, settings).into());
        put(
            &names::deny(direction),
            [to_itself(), vec![Rule::new([], deny(direction, Cause::Isolated))]].concat().into(),
        );
    }
}

pub(crate) fn put_allowed_sources(settings: &Settings, desired: &mut DesiredTable) {
    let blocks: Vec<_> =
        settings.allowed_sources.iter().map(|&cidr| Block { cidr, except: Vec::new() }).collect();
    put_exemptions(desired, names::allowed_sources, &AddressSet::union(&blocks));
}

pub(crate) fn put_trusted_sources(settings: &Settings, desired: &mut DesiredTable) {
    if !settings.trusted_sources.ranges().is_empty() {
        put_exemptions(desired, names::trusted_sources, &settings.trusted_sources);
    }
}

fn put_exemptions(desired: &mut DesiredTable, name: fn(Family) -> nft::Name, addresses: &AddressSet) {
    Family::ALL
        .into_iter()
        .for_each(|family| desired.add_set(&name(family), SetKind::Ranges(family), SetRole::Exempts));
    for &(first, last) in addresses.ranges() {
        desired.put_element(&name(Family::of(first)), Element::Range(first, last), true);
    }
}

/// The audit table sees only what both directions have let through.
pub(crate) fn priority(settings: &Settings, enforced: i32) -> i32 {
    enforced + if settings.mode == Mode::AuditTable { 2 } else { 0 }
}

/// The base chains, given the rules that find packets from pods, those for the node's tunnels, and one that spares
/// most packets the check of their destination.
///
/// `accept` ends only its own base chain, so with one for each direction both ends are evaluated
/// and no mark is needed.
pub(crate) fn hooked(
    settings: &Settings,
    from_pods: Vec<Rule>,
    wrapped: Vec<Rule>,
    delivered: Option<Rule>,
) -> [(&'static str, Chain); 6] {
    let base = |hook, at: i32, rules: Vec<Rule>| Chain {
        base: Some(Base::Filter(hook, priority(settings, at))),
        rules,
    };
    let rules = |direction: Direction, first: &[Rule], last: &[Rule]| {
        // Egress comes first on every hook, so it alone looks for the mark.
        let mark = settings.revocation_mark.filter(|_| direction == Direction::Egress);
        let revoked = Vec::from_iter(mark.map(|bit| Rule::new([Match::Marked(bit)], jump(REVOKED))));
        let (established, dispatch) =
            (Rule::new([Established], Accept), Rule::new([], goto(&direction.to_string())));
        [first, &revoked, &[established], last, &[dispatch]].concat()
    };
    let to_veth = [Rule::new([Match::Veth(Destination)], jump(DESTINATIONS))];
    // Output sees the node's own packets, and those that IPVS delivers for other senders. A DNS answer that the
    // agent sends on has been evaluated before it was held.
    let unless_own = |rules: &[Rule]| {
        let own = [Match::AddressType(Source, AddressType::Local), Match::Priority(dns::RESENT)];
        [&own.map(|sign| Rule::new([sign], Accept)), rules].concat()
    };
    let node_ports = settings.open_node_ports.iter().flat_map(|ports| {
        let open = move |transport, family| {
            let to_node = In(Key::Address(family, Destination), names::node_addresses(family));
            Rule::new([Port(transport, ports.clone()), to_node], Accept)
        };
        Transport::ALL
            .into_iter()
            .flat_map(move |transport| Family::ALL.map(|family| open(transport, family)))
    });
    [
        // Before conntrack (-200), so that a forged packet cannot join someone else's flow.
        (names::FROM_PODS, base(Hook::Prerouting, -300, from_pods)),
        // Before any chain that offloads to a flowtable, which would take a revoked connection too.
        ("forward_egress", base(Hook::Forward, -1006, rules(Direction::Egress, &wrapped, &[]))),
        (
            "forward_ingress",
            base(
                Hook::Forward,
                -1005,
                rules(Direction::Ingress, &Vec::from_iter(delivered.into_iter().chain(to_veth.clone())), &[]),
            ),
        ),
        // After IPVS (99) has taken the packets for Services.
        (
            "input_egress",
            base(Hook::Input, 110, rules(Direction::Egress, &wrapped, &Vec::from_iter(node_ports))),
        ),
        ("output_egress", base(Hook::Output, -6, rules(Direction::Egress, &[], &unless_own(&wrapped)))),
        ("output_ingress", base(Hook::Output, -5, rules(Direction::Ingress, &to_veth, &unless_own(&[])))),
    ]
}

/// What keeps a link working: neighbour discovery and multicast membership.
pub(crate) fn control() -> Vec<Rule> {
    let listener = |types| Rule::new([IcmpType(V6, types), Prefix(Destination, MULTICAST_6)], Accept);
    vec![
        // A hop limit of 255 shows that the packet was not routed.
        Rule::new([IcmpType(V6, 135..=136), HopLimit(255)], Accept).comment("neighbour discovery"),
        listener(130..=132).comment("MLD"),
        listener(143..=143).comment("MLDv2"),
        Rule::new([Protocol(protocol::IGMP), Prefix(Destination, MULTICAST_4)], Accept),
    ]
}

/// What the flags let past every policy.
pub(crate) fn exemptions(direction: Direction, settings: &Settings) -> Vec<Rule> {
    let mut rules = Vec::new();
    if settings.allow_ping {
        rules
            .extend([Rule::new([IcmpType(V4, 8..=8)], Accept), Rule::new([IcmpType(V6, 128..=128)], Accept)]);
    }
    if direction == Direction::Ingress && !settings.trusted_sources.ranges().is_empty() {
        let trusted = |family| In(Key::Address(family, Source), names::trusted_sources(family));
        rules.extend(Family::ALL.map(|family| Rule::new([trusted(family)], Accept)));
    }
    rules
}

/// Sends a packet to the chain of the pod at this end, if there is one.
fn dispatch(direction: Direction, settings: &Settings) -> Vec<Rule> {
    let side = subject_side(direction);
    let mut rules = Vec::from(
        [protocol::ICMPV6, protocol::IGMP].map(|number| Rule::new([Protocol(number)], jump(CONTROL))),
    );
    let link_local = |side| Rule::new([Prefix(side, LINK_LOCAL_6)], jump(&names::link_local(direction)));
    rules.extend([Source, Destination].map(link_local));
    rules.extend((side == Destination).then(|| Rule::new([pod_interface(side)], jump(MULTICAST))));
    rules.extend(exemptions(direction, settings));
    // A local address falls past the map only if a commit lands during the lookup. A second lookup
    // spares the allowed packet, and the guard stops the denied one that misses again.
    rules.extend([V4, V6, V4, V6].map(|family| pod_lookup(direction, family)));
    let isolated = |family| In(Key::Address(family, side), names::isolated(direction, family));
    rules.extend(
        Family::ALL
            .map(|family| Rule::new([isolated(family)], deny(direction, Cause::Isolated)).comment("guard")),
    );
    rules.extend(settings.close_unclaimed.then(|| Rule::new([], goto(&names::unclaimed(direction)))));
    rules
}

/// Other software may use the same bit, so it counts only on the connections of local pods,
/// claimed or not.
fn revoked(settings: &Settings) -> Vec<Rule> {
    let local = |family, direction| {
        let is_local = In(Key::Address(family, subject_side(direction)), names::local(family));
        Rule::new([is_local], deny(direction, Cause::Revoked))
    };
    let claimed =
        Family::ALL.into_iter().flat_map(|family| Direction::ALL.map(|direction| local(family, direction)));
    let unclaimed = Direction::ALL.map(|direction| Rule::new([], jump(&names::unclaimed(direction))));
    claimed.chain(unclaimed.into_iter().filter(|_| settings.close_unclaimed)).collect()
}

fn pod_lookup(direction: Direction, family: Family) -> Rule {
    Rule::new([], Action::Map(Key::Address(family, subject_side(direction)), names::pods(direction, family)))
}

/// No NetworkPolicy can block a pod that reaches itself through a Service. Such a packet has been
/// through DNAT, or comes out of IPVS, and any other is forged.
fn to_itself() -> Vec<Rule> {
    let spared = |sign: &Match, family| {
        Rule::new([sign.clone(), In(Key::Pair(family), names::hairpin(family))], Accept)
    };
    [Match::Translated, Match::NoInput]
        .iter()
        .flat_map(|sign| Family::ALL.map(|family| spared(sign, family)))
        .collect()
}

fn forged() -> Vec<Rule> {
    let allowed =
        |family| Rule::new([In(Key::Address(family, Source), names::allowed_sources(family))], Return);
    vec![
        Rule::new([], jump(CONTROL)),
        Rule::new([Match::AddressType(Source, AddressType::Local)], deny(Direction::Egress, Cause::Forged)),
        allowed(V4),
        allowed(V6),
        Rule::new([], deny(Direction::Egress, Cause::Forged)),
    ]
}

pub(crate) fn pod_interface(side: Side) -> Match {
    In(Key::Interface(side), names::POD_INTERFACES.into())
}

pub(crate) fn jump(chain: &str) -> Verdict {
    Verdict::Jump(chain.into())
}

pub(crate) fn goto(chain: &str) -> Verdict {
    Verdict::Goto(chain.into())
}
