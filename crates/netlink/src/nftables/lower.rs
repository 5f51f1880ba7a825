//! Turns a rule into the same instructions that `nft` makes of its text, so that `nft list`
//! prints that text back.

use std::ops::RangeInclusive;

use netlink_packet_netfilter::nftables::{MetaKey, Operator, Register};
use nft::{Action, AddressType, EtherType, Family, Key, Match, Rule, Side, TableFamily, protocol};

use super::{
    element::{family_number, octets},
    expr::Expr,
};

const LINK_HEADER: u32 = 0;
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;
const CT_STATE: u32 = 0;
const ESTABLISHED_OR_RELATED: u32 = 0b110;
const CT_DIRECTION: u32 = 1;
const CT_STATUS: u32 = 2;
const DESTINATION_NAT: u32 = 1 << 5;
const CT_MARK: u32 = 3;
const CT_SOURCE: [u32; 2] = [19, 21];
const CHECKSUM_INET: u32 = 1;
const CHECKSUM_PSEUDO_HEADER: u32 = 1;
const FIB_OIF: u32 = 1;
const FIB_ADDRESS_TYPE: u32 = 3;
const FIB_SOURCE: u32 = 1;
const FIB_DESTINATION: u32 = 2;
const FIB_IIF: u32 = 8;
const FIB_PRESENT: u32 = 32;
const PACKET_BROADCAST: u8 = 1;
/// The size of an interface's name or kind.
const NAME_SIZE: usize = 16;
const REJECT_RESET: u32 = 1;
const REJECT_ICMPX: u32 = 2;
const PORT_UNREACHABLE: u8 = 1;

/// A rule's instructions so far.
#[derive(Clone)]
pub(crate) struct Program {
    pub exprs: Vec<Expr>,
    table: TableFamily,
    /// The kind of packet is checked once, before the first match that depends on it.
    kind: Option<EtherType>,
}

impl Program {
    pub fn new(table: TableFamily) -> Self {
        Self { exprs: Vec::new(), table, kind: None }
    }

    pub fn of(table: TableFamily, rule: &Rule) -> Self {
        let mut program = Self::new(table);
        rule.matches.iter().for_each(|condition| program.condition(condition));
        program.exprs.extend(rule.counter.clone().map(Expr::Counter));
        program.action(&rule.action);
        program
    }

    pub fn condition(&mut self, condition: &Match) {
        match condition {
            Match::Established => self.conntrack(CT_STATE, ESTABLISHED_OR_RELATED),
            Match::Translated => self.conntrack(CT_STATUS, DESTINATION_NAT),
            Match::Marked(bits) => self.conntrack(CT_MARK, *bits),
            Match::Reply => self.equals(Expr::Conntrack { key: CT_DIRECTION }, [1]),
            Match::Priority(priority) => self.equals(meta(MetaKey::Priority, 0), priority.0.to_ne_bytes()),
            Match::PriorityBits(bits) => self.has_any(meta(MetaKey::Priority, 0), bits.0),
            Match::LengthBits(bits) => self.has_any(meta(MetaKey::Length, 0), *bits),
            Match::SourcePort(transport, port) => {
                self.protocol(transport.number());
                self.equals(payload(TRANSPORT_HEADER, 0, 2, 0), port.to_be_bytes());
            }
            Match::Protocol(number) => self.protocol(*number),
            Match::Port(transport, ports) => {
                self.protocol(transport.number());
                self.within(port(0), ports.start().to_be_bytes()..=ports.end().to_be_bytes());
            }
            Match::IcmpType(family, types) => {
                self.frame(ether_type(*family));
                self.family(*family);
                self.protocol(family.icmp());
                self.within(payload(TRANSPORT_HEADER, 0, 1, 0), [*types.start()]..=[*types.end()]);
            }
            Match::HopLimit(hops) => {
                self.family(Family::V6);
                self.equals(payload(NETWORK_HEADER, 7, 1, 0), [*hops]);
            }
            Match::Prefix(side, net) => {
                let family = Family::of(net.addr());
                self.family(family);
                let (offset, network) = (address_offset(family, *side), octets(net.network()));
                if net.prefix_len() > 0 && net.prefix_len() % 8 == 0 {
                    let len = net.prefix_len() / 8;
                    self.equals(payload(NETWORK_HEADER, offset, len.into(), 0), &network[..len.into()]);
                } else {
                    self.exprs.push(address(family, *side, 0));
                    self.equals(Expr::Mask(octets(net.netmask())), network);
                }
            }
            Match::AddressType(side, kind) | Match::NotAddressType(side, kind) => {
                let fib =
                    Expr::Fib { result: FIB_ADDRESS_TYPE, flags: side.pick(FIB_SOURCE, FIB_DESTINATION) };
                let route_type: u32 = match kind {
                    AddressType::Local => 2,
                    AddressType::Broadcast => 3,
                };
                let negated = matches!(condition, Match::NotAddressType(..));
                let operator = if negated { Operator::NotEqual } else { Operator::Equal };
                self.exprs.extend([fib, Expr::Compare(operator, route_type.to_ne_bytes().into())]);
            }
            Match::NoReversePath => {
                self.equals(Expr::Fib { result: FIB_OIF, flags: FIB_SOURCE | FIB_IIF | FIB_PRESENT }, [0; 4]);
            }
            Match::NoInput => self.equals(meta(MetaKey::Iif, 0), [0; 4]),
            Match::BroadcastFrame => self.equals(meta(MetaKey::PacketType, 0), [PACKET_BROADCAST]),
            Match::Over(limit) => self.exprs.push(Expr::Over(*limit)),
            Match::MeterOver(key, meter, limit) => {
                self.key(*key);
                self.exprs.push(Expr::MeterOver(meter.clone(), *limit));
            }
            Match::Interface(side, index) => self.equals(interface(*side), index.to_ne_bytes()),
            Match::InterfaceName(side, name) => {
                self.is_named(side.pick(MetaKey::Iifname, MetaKey::Oifname), name.as_str())
            }
            Match::Veth(side) => self.is_named(side.pick(MetaKey::Iifkind, MetaKey::Oifkind), "veth"),
            Match::NotEtherType(kind) => self.ether_type(Operator::NotEqual, *kind),
            Match::ArpProbe => {
                self.key(Key::ArpSender);
                self.exprs.push(Expr::Compare(Operator::Equal, vec![0; 4]));
            }
            Match::Target(address) => self.equals(payload(TRANSPORT_HEADER, 8, 16, 0), address.octets()),
            Match::Vni(vni) => self.equals(payload(TRANSPORT_HEADER, 12, 3, 0), &vni.to_be_bytes()[1..]),
            Match::In(key, set) => {
                self.key(*key);
                self.exprs.push(Expr::Lookup(set.clone()));
            }
            Match::NotIn(key, set) => {
                self.key(*key);
                self.exprs.push(Expr::InvertedLookup(set.clone()));
            }
        }
    }

    pub fn action(&mut self, action: &Action) {
        let last = match action {
            Action::Verdict(verdict) => Expr::Verdict(verdict.clone()),
            Action::Map(key, map) => {
                self.key(*key);
                Expr::VerdictLookup(map.clone())
            }
            Action::Reset => Expr::Reject { kind: REJECT_RESET, code: None },
            Action::Reject => Expr::Reject { kind: REJECT_ICMPX, code: Some(PORT_UNREACHABLE) },
            Action::Log(group, prefix) => Expr::Log { group: *group, prefix: prefix.as_str().into() },
            Action::Update(key, set, time) => {
                self.key(*key);
                Expr::Update(set.clone(), *time)
            }
            Action::SetSourcePort(port) => {
                self.protocol(protocol::UDP);
                self.exprs.push(Expr::Value(port.to_be_bytes().into()));
                Expr::Mangle { base: TRANSPORT_HEADER, offset: 0, len: 2, checksum: [CHECKSUM_INET, 6, 0] }
            }
            Action::SetDestination(address) => {
                let family = Family::of(*address);
                self.family(family);
                self.exprs.push(Expr::Value(octets(*address)));
                let (offset, len) = (address_offset(family, Side::Destination), family.pick(4, 16));
                let [kind, at] = family.pick([CHECKSUM_INET, 10], [0, 0]);
                Expr::Mangle {
                    base: NETWORK_HEADER,
                    offset,
                    len,
                    checksum: [kind, at, CHECKSUM_PSEUDO_HEADER],
                }
            }
            Action::NoTrack => Expr::NoTrack,
            Action::Foreign => return,
        };
        self.exprs.push(last);
    }

    /// Loads a key's fields into consecutive 32-bit words.
    fn key(&mut self, key: Key) {
        match key {
            Key::Address(family, _) | Key::Pair(family) | Key::Service(family) | Key::Binding(family, _) => {
                self.family(family)
            }
            Key::Tagged(family, _) | Key::TaggedReverse(family) | Key::SourceBinding(family) => {
                self.family(family)
            }
            Key::ArpSender | Key::ArpBinding => self.frame(EtherType::Arp),
            _ => {}
        }
        let words = |family: Family| family.pick(1, 4);
        let service = |first, next| vec![first, meta(MetaKey::L4Proto, next), port(next + 1)];
        let tagged = |family, first, second| {
            let priority = meta(MetaKey::Priority, 2 * words(family));
            vec![address(family, first, 0), address(family, second, words(family)), priority]
        };
        let (mac, arp_sender) =
            (|word| payload(LINK_HEADER, 6, 6, word), |word| payload(NETWORK_HEADER, 14, 4, word));
        self.exprs.extend(match key {
            Key::Interface(side) => vec![interface(side)],
            Key::Family => vec![meta(MetaKey::Nfproto, 0)],
            Key::PacketType => vec![meta(MetaKey::PacketType, 0)],
            Key::Address(family, side) => vec![address(family, side, 0)],
            Key::Pair(family) => {
                vec![address(family, Side::Source, 0), address(family, Side::Destination, words(family))]
            }
            Key::Service(family) => service(address(family, Side::Destination, 0), words(family)),
            Key::InterfaceService => service(interface(Side::Destination), 1),
            Key::Binding(family, side) => vec![interface(side), address(family, side, 1)],
            Key::Protocol => vec![meta(MetaKey::L4Proto, 0)],
            Key::ReplySource(family) => vec![Expr::ConntrackReply { key: CT_SOURCE[family as usize] }],
            Key::Tagged(family, tag) => {
                let constant = Expr::Constant(tag.0, register(2 * words(family)));
                [tagged(family, Side::Source, Side::Destination), vec![constant]].concat()
            }
            Key::TaggedReverse(family) => tagged(family, Side::Destination, Side::Source),
            Key::Mac => vec![mac(0)],
            Key::MacBinding => vec![interface(Side::Source), mac(1)],
            Key::SourceBinding(family) => {
                vec![interface(Side::Source), mac(1), address(family, Side::Source, 3)]
            }
            Key::ArpSender => vec![arp_sender(0)],
            Key::ArpBinding => vec![interface(Side::Source), arp_sender(1)],
        });
    }

    fn family(&mut self, family: Family) {
        match self.table {
            _ if self.kind.replace(ether_type(family)) == Some(ether_type(family)) => {}
            // There `nfproto` is the bridge's own, so the frame's EtherType tells.
            TableFamily::Bridge => {
                self.equals(meta(MetaKey::EtherTypeProtocol, 0), (ether_type(family) as u16).to_be_bytes())
            }
            _ => self.equals(meta(MetaKey::Nfproto, 0), [family_number(family)]),
        }
    }

    /// In a bridge table `nft` checks the frame itself before ARP and ICMP.
    fn frame(&mut self, kind: EtherType) {
        if self.table == TableFamily::Bridge && self.kind.replace(kind) != Some(kind) {
            self.ether_type(Operator::Equal, kind);
        }
    }

    fn ether_type(&mut self, operator: Operator, kind: EtherType) {
        let value = (kind as u16).to_be_bytes().into();
        self.exprs.extend([payload(LINK_HEADER, 12, 2, 0), Expr::Compare(operator, value)]);
    }

    fn is_named(&mut self, key: MetaKey, name: &str) {
        let mut bytes = Vec::from(name);
        bytes.resize(NAME_SIZE, 0);
        self.equals(meta(key, 0), bytes);
    }

    fn conntrack(&mut self, key: u32, any_of: u32) {
        self.has_any(Expr::Conntrack { key }, any_of);
    }

    fn has_any(&mut self, load: Expr, bits: u32) {
        self.exprs.extend([
            load,
            Expr::Mask(bits.to_ne_bytes().into()),
            Expr::Compare(Operator::NotEqual, vec![0; 4]),
        ]);
    }

    fn protocol(&mut self, number: u8) {
        self.equals(meta(MetaKey::L4Proto, 0), [number]);
    }

    fn equals(&mut self, load: Expr, value: impl Into<Vec<u8>>) {
        self.exprs.extend([load, Expr::Compare(Operator::Equal, value.into())]);
    }

    fn within<const N: usize>(&mut self, load: Expr, range: RangeInclusive<[u8; N]>) {
        let (start, end) = range.into_inner();
        if start == end {
            return self.equals(load, start);
        }
        let at_least = Expr::Compare(Operator::GreatherThanEqual, start.into());
        self.exprs.extend([load, at_least, Expr::Compare(Operator::LessThanEqual, end.into())]);
    }
}

/// The register at a 32-bit word, named as the kernel names it in a dump.
fn register(word: u32) -> Register {
    if word.is_multiple_of(4) { 1 + word / 4 } else { 8 + word }.into()
}

fn meta(key: MetaKey, word: u32) -> Expr {
    Expr::Meta(key, register(word))
}

fn payload(base: u32, offset: u32, len: u32, word: u32) -> Expr {
    Expr::Payload { base, offset, len, into: register(word) }
}

fn interface(side: Side) -> Expr {
    meta(side.pick(MetaKey::Iif, MetaKey::Oif), 0)
}

fn ether_type(family: Family) -> EtherType {
    family.pick(EtherType::Ip, EtherType::Ip6)
}

fn port(word: u32) -> Expr {
    payload(TRANSPORT_HEADER, 2, 2, word)
}

fn address(family: Family, side: Side, word: u32) -> Expr {
    payload(NETWORK_HEADER, address_offset(family, side), family.pick(4, 16), word)
}

fn address_offset(family: Family, side: Side) -> u32 {
    family.pick(side.pick(12, 16), side.pick(8, 24))
}
