//! Walks a packet through a table as the kernel would.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use crate::{
    Action, AddressType, Base, Chain, Element, EtherType, Family, Hook, Key, Match, Name, Priority, Rule,
    Set, SetKind, Table, Verdict,
};

/// The kernel's limit on nested jumps.
const MAX_DEPTH: usize = 16;

/// An IP packet, with what the kernel knows about it. Nothing is known of its payload, of the Ethernet
/// addresses, of its length, its source port and its priority, or of the interfaces' names, so no match on those holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    /// The destination port, or for ICMP the type.
    pub port: u16,
    pub hop_limit: u8,
    pub established: bool,
    /// DNAT has changed its destination.
    pub translated: bool,
    /// The mark of its connection.
    pub mark: u32,
    pub input: Option<u32>,
    pub output: Option<u32>,
    /// Whether the interfaces that are given are veths.
    pub on_veths: bool,
    pub source_type: Option<AddressType>,
    pub destination_type: Option<AddressType>,
    /// The route back to the source leaves by the input interface.
    pub reverse_path: bool,
    pub broadcast_frame: bool,
    /// It is over every limit of rate.
    pub flooding: bool,
    /// Those with which its addresses are in every [`SetKind::Tagged`].
    pub tags: Vec<Priority>,
}

impl Packet {
    /// The first packet of an ordinary unicast connection, on no known interface.
    pub fn new(source: IpAddr, destination: IpAddr, protocol: u8, port: u16) -> Self {
        Self {
            source,
            destination,
            protocol,
            port,
            hop_limit: 64,
            established: false,
            translated: false,
            mark: 0,
            input: None,
            output: None,
            on_veths: false,
            source_type: None,
            destination_type: None,
            reverse_path: true,
            broadcast_frame: false,
            flooding: false,
            tags: Vec::new(),
        }
    }

    fn element(&self, key: Key) -> Option<Element> {
        let (family, element) = match key {
            Key::Interface(side) => return side.pick(self.input, self.output).map(Element::Interface),
            Key::Family => return Some(Element::Family(Family::of(self.source))),
            Key::InterfaceService => {
                return Some(Element::InterfaceService(self.output?, self.protocol, self.port));
            }
            Key::PacketType | Key::ArpSender | Key::ArpBinding => return None,
            Key::Mac | Key::MacBinding | Key::SourceBinding(_) => return None,
            Key::Protocol | Key::ReplySource(_) | Key::Tagged(..) | Key::TaggedReverse(_) => return None,
            Key::Binding(family, side) => {
                let (interface, address) =
                    side.pick((self.input, self.source), (self.output, self.destination));
                (family, Element::Binding(interface.unwrap_or(0), address))
            }
            Key::Address(family, side) => {
                (family, Element::Address(side.pick(self.source, self.destination)))
            }
            Key::Pair(family) => (family, Element::Pair(self.source, self.destination)),
            Key::Service(family) => (family, Element::Service(self.destination, self.protocol, self.port)),
        };
        (family == Family::of(self.source)).then_some(element)
    }
}

/// What became of a packet, and the rules that it matched on the way.
#[derive(Clone, Debug, Default)]
pub struct Trace<'t> {
    pub accepted: bool,
    pub matched: Vec<(&'t Name, &'t Rule)>,
    /// How many rules it met, whether or not they matched.
    pub tried: usize,
}

impl fmt::Display for Trace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (chain, rule) in &self.matched {
            writeln!(f, "{chain}: {rule}")?;
        }
        f.write_str(if self.accepted { "accepted" } else { "denied" })
    }
}

impl Table {
    /// Walks every base chain on a hook, in order of priority.
    pub fn trace(&self, hook: Hook, packet: &Packet) -> Trace<'_> {
        let mut trace = Trace::default();
        trace.accepted = Tracer::new(self).walk(hook, packet, Some(&mut trace));
        trace
    }
}

/// Walks one base chain. `view` is asked for the table at every entry to a chain and at every
/// lookup, because a commit can land between any two of them.
pub fn trace<'t>(view: impl FnMut() -> &'t Table, chain: &str, packet: &Packet) -> Trace<'t> {
    let mut trace = Trace::default();
    let accepted = Walk { source: &mut ChangingTable(view), packet, trace: Some(&mut trace) }.chain(chain, 0);
    Trace { accepted: accepted.unwrap_or(true), ..trace }
}

/// Walks many packets through one table, and looks each name up only once.
pub struct Tracer<'t> {
    /// In order of priority.
    bases: Vec<(i32, &'t Name, Hook)>,
    source: CachedTable<'t>,
}

impl<'t> Tracer<'t> {
    pub fn new(table: &'t Table) -> Self {
        let base = |(name, chain): (&'t Name, &Chain)| {
            chain.base.and_then(Base::declaration).map(|(_, hook, priority)| (priority, name, hook))
        };
        let mut bases = Vec::from_iter(table.chains.iter().filter_map(base));
        bases.sort_by_key(|(priority, ..)| *priority);
        Self { bases, source: CachedTable { table, chains: [None; SLOTS], sets: [None; SLOTS] } }
    }

    pub fn accepts(&mut self, hook: Hook, packet: &Packet) -> bool {
        self.walk(hook, packet, None)
    }

    fn walk(&mut self, hook: Hook, packet: &Packet, trace: Option<&mut Trace<'t>>) -> bool {
        let mut walk = Walk { source: &mut self.source, packet, trace };
        self.bases
            .iter()
            .filter(|(.., on)| *on == hook)
            .all(|(_, name, _)| walk.chain(name, 0).unwrap_or(true))
    }
}

/// Where a walk finds its chains and sets.
trait Source<'t> {
    fn chain(&mut self, name: &str) -> Option<(&'t Name, &'t Chain)>;
    fn set(&mut self, name: &str) -> Option<(&'t Name, &'t Set)>;
}

struct ChangingTable<V>(V);

impl<'t, V: FnMut() -> &'t Table> Source<'t> for ChangingTable<V> {
    fn chain(&mut self, name: &str) -> Option<(&'t Name, &'t Chain)> {
        self.0().chains.get_key_value(name)
    }

    fn set(&mut self, name: &str) -> Option<(&'t Name, &'t Set)> {
        self.0().sets.get_key_value(name)
    }
}

const SLOTS: usize = 127;

/// Recent lookups, filed by where in memory the asking name lies.
type Recent<'t, T> = [Option<(&'t Name, &'t T)>; SLOTS];

struct CachedTable<'t> {
    table: &'t Table,
    chains: Recent<'t, Chain>,
    sets: Recent<'t, Set>,
}

impl<'t> Source<'t> for CachedTable<'t> {
    fn chain(&mut self, name: &str) -> Option<(&'t Name, &'t Chain)> {
        recall(&mut self.chains, &self.table.chains, name)
    }

    fn set(&mut self, name: &str) -> Option<(&'t Name, &'t Set)> {
        recall(&mut self.sets, &self.table.sets, name)
    }
}

fn recall<'t, T>(
    recent: &mut Recent<'t, T>,
    all: &'t BTreeMap<Name, T>,
    name: &str,
) -> Option<(&'t Name, &'t T)> {
    let slot = &mut recent[name.as_ptr().addr() % SLOTS];
    if slot.is_none_or(|(known, _)| **known != *name) {
        *slot = all.get_key_value(name);
    }
    *slot
}

struct Walk<'t, 'w, S> {
    source: &'w mut S,
    packet: &'w Packet,
    trace: Option<&'w mut Trace<'t>>,
}

impl<'t, S: Source<'t>> Walk<'t, '_, S> {
    /// Whether the chain accepts the packet, or `None` if it returns.
    fn chain(&mut self, name: &str, depth: usize) -> Option<bool> {
        if depth > MAX_DEPTH {
            return Some(false);
        }
        let (name, chain) = self.source.chain(name)?;
        for rule in &chain.rules {
            self.trace.iter_mut().for_each(|trace| trace.tried += 1);
            if !rule.matches.iter().all(|condition| self.holds(condition)) {
                continue;
            }
            let verdict = match &rule.action {
                Action::Verdict(verdict) => verdict,
                Action::Reset | Action::Reject => &Verdict::Drop,
                Action::Map(key, map) => match self.lookup(*key, map) {
                    Some(Some(verdict)) => verdict,
                    _ => continue,
                },
                Action::Log(..) | Action::Update(..) | Action::NoTrack => &Verdict::Continue,
                Action::SetSourcePort(_) | Action::SetDestination(_) => &Verdict::Continue,
                Action::Foreign => continue,
            };
            self.trace.iter_mut().for_each(|trace| trace.matched.push((name, rule)));
            let outcome = match verdict {
                Verdict::Accept => Some(true),
                Verdict::Drop => Some(false),
                Verdict::Continue => None,
                Verdict::Return => return None,
                Verdict::Jump(target) => self.chain(target, depth + 1),
                Verdict::Goto(target) => return self.chain(target, depth + 1),
            };
            if outcome.is_some() {
                return outcome;
            }
        }
        None
    }

    fn holds(&mut self, condition: &Match) -> bool {
        let packet = self.packet;
        let family = Family::of(packet.source);
        match condition {
            Match::Established => packet.established,
            Match::Translated => packet.translated,
            Match::Marked(bits) => packet.mark & bits != 0,
            Match::Protocol(number) => packet.protocol == *number,
            Match::Port(transport, ports) => {
                packet.protocol == transport.number() && ports.contains(&packet.port)
            }
            Match::IcmpType(wanted, types) => {
                family == *wanted
                    && packet.protocol == family.icmp()
                    && u8::try_from(packet.port).is_ok_and(|kind| types.contains(&kind))
            }
            Match::HopLimit(hops) => family == Family::V6 && packet.hop_limit == *hops,
            Match::Prefix(side, net) => net.contains(&side.pick(packet.source, packet.destination)),
            Match::AddressType(side, kind) => {
                side.pick(packet.source_type, packet.destination_type) == Some(*kind)
            }
            Match::NotAddressType(side, kind) => !self.holds(&Match::AddressType(*side, *kind)),
            Match::NoReversePath => !packet.reverse_path,
            Match::NoInput => packet.input.is_none(),
            Match::BroadcastFrame => packet.broadcast_frame,
            Match::Over(_) | Match::MeterOver(..) => packet.flooding,
            Match::Interface(side, index) => side.pick(packet.input, packet.output) == Some(*index),
            Match::Veth(side) => packet.on_veths && side.pick(packet.input, packet.output).is_some(),
            Match::NotEtherType(kind) => *kind != family.pick(EtherType::Ip, EtherType::Ip6),
            Match::InterfaceName(..) | Match::ArpProbe | Match::Target(_) | Match::Vni(_) => false,
            Match::Reply
            | Match::Priority(_)
            | Match::PriorityBits(_)
            | Match::SourcePort(..)
            | Match::LengthBits(_) => false,
            Match::In(Key::Tagged(wanted, tag), _) => family == *wanted && packet.tags.contains(tag),
            Match::In(key, set) => self.lookup(*key, set).is_some(),
            Match::NotIn(key, set) => packet.element(*key).is_some() && self.lookup(*key, set).is_none(),
        }
    }

    fn lookup(&mut self, key: Key, set: &str) -> Option<&'t Option<Verdict>> {
        let element = self.packet.element(key)?;
        let (_, set) = self.source.set(set)?;
        let (SetKind::Ranges(_), Element::Address(address)) = (set.kind, element) else {
            return set.elements.get(&element);
        };
        // Ranges are disjoint, so only the two that sort next to the address can hold it.
        let point = Element::Range(address, address);
        let neighbours =
            set.elements.range(..point).next_back().into_iter().chain(set.elements.range(point..).next());
        neighbours
            .filter(|(range, _)| matches!(range, Element::Range(first, last) if (*first..=*last).contains(&address)))
            .map(|(_, verdict)| verdict)
            .next()
    }
}
