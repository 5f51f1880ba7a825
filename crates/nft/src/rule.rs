//! Rules: matches that must all hold, and an action. Each part displays as `nft` spells it.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use derive_more::{Display, From};
use ipnet::IpNet;

/// The name of a chain or a set. Whoever makes one keeps it an `nft` identifier.
pub type Name = Arc<str>;

/// An Ethernet address.
pub type Mac = [u8; 6];

/// IP protocol numbers.
pub mod protocol {
    pub const ICMP: u8 = 1;
    pub const IGMP: u8 = 2;
    pub const IPIP: u8 = 4;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const ICMPV6: u8 = 58;
    pub const SCTP: u8 = 132;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Family {
    #[display("ip")]
    V4,
    #[display("ip6")]
    V6,
}

impl Family {
    pub const ALL: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn pick<T>(self, v4: T, v6: T) -> T {
        match self {
            Self::V4 => v4,
            Self::V6 => v6,
        }
    }

    pub fn icmp(self) -> u8 {
        self.pick(protocol::ICMP, protocol::ICMPV6)
    }

    pub(crate) fn icmp_keyword(self) -> &'static str {
        self.pick("icmp", "icmpv6")
    }
}

/// Of an address, source or destination; of an interface, input or output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub enum Side {
    #[display("saddr")]
    Source,
    #[display("daddr")]
    Destination,
}

impl Side {
    pub fn pick<T>(self, source: T, destination: T) -> T {
        match self {
            Self::Source => source,
            Self::Destination => destination,
        }
    }
}

/// A protocol that has ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::FromRepr)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Transport {
    Tcp = protocol::TCP,
    Udp = protocol::UDP,
    Sctp = protocol::SCTP,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    pub fn number(self) -> u8 {
        self as u8
    }
}

/// What a frame carries. A frame with a VLAN tag has none of these types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[repr(u16)]
pub enum EtherType {
    Ip = 0x0800,
    Arp = 0x0806,
    Ip6 = 0x86dd,
}

impl EtherType {
    pub const ALL: [Self; 3] = [Self::Ip, Self::Ip6, Self::Arp];
}

/// What the routing tables say of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum AddressType {
    Local,
    Broadcast,
}

/// What `meta priority` holds. A sender needs a capability to set more than 6, and a veth clears it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{:x}:{:x}", _0 >> 16, _0 & 0xffff)]
pub struct Priority(pub u32);

/// The part of a packet that is looked up in a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub enum Key {
    #[display("{_0} {_1}")]
    Address(Family, Side),
    #[display("{_0} saddr . {_0} daddr")]
    Pair(Family),
    #[display("{_0} daddr . meta l4proto . th dport")]
    Service(Family),
    #[display("{}", _0.pick("iif", "oif"))]
    Interface(Side),
    #[display("meta nfproto")]
    Family,
    #[display("meta pkttype")]
    PacketType,
    /// An interface, and the address at the same side.
    #[display("{} . {_0} {_1}", Self::Interface(*_1))]
    Binding(Family, Side),
    #[display("ether saddr")]
    Mac,
    #[display("iif . ether saddr")]
    MacBinding,
    #[display("{} . {_0} saddr", Self::MacBinding)]
    SourceBinding(Family),
    #[display("arp saddr ip")]
    ArpSender,
    #[display("iif . arp saddr ip")]
    ArpBinding,
    #[display("oif . meta l4proto . th dport")]
    InterfaceService,
    #[display("meta l4proto")]
    Protocol,
    /// Who really answers a connection, whatever DNAT makes it look like.
    #[display("ct reply {_0} saddr")]
    ReplySource(Family),
    /// Both addresses and a constant. A key cannot hold a plain one in `nft` 1.0.6, so this overwrites every bit
    /// of a field.
    #[display("{} . meta priority & {_1} | {_1}", Self::Pair(*_0))]
    Tagged(Family, Priority),
    /// What [`Key::Tagged`] is for a packet that goes the other way, with this one's priority as its tag.
    #[display("{_0} daddr . {_0} saddr . meta priority")]
    TaggedReverse(Family),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Display)]
pub enum Match {
    #[display("ct state established,related")]
    Established,
    #[display("ct status dnat")]
    Translated,
    #[display("ct mark & {_0:#010x} != 0")]
    Marked(u32),
    #[display("ct direction reply")]
    Reply,
    #[display("meta priority {_0}")]
    Priority(Priority),
    #[display("meta priority & {_0} != 0:0")]
    PriorityBits(Priority),
    /// The packet's length has one of these bits.
    #[display("meta length & {_0} != 0")]
    LengthBits(u32),
    #[display("{_0} sport {_1}")]
    SourcePort(Transport, u16),
    #[display("meta l4proto {}", protocol_text(*_0))]
    Protocol(u8),
    #[display("{_0} dport {}", range_text(_1))]
    Port(Transport, RangeInclusive<u16>),
    #[display("{} type {}", _0.icmp_keyword(), range_text(_1))]
    IcmpType(Family, RangeInclusive<u8>),
    #[display("ip6 hoplimit {_0}")]
    HopLimit(u8),
    #[display("{} {_0} {_1}", Family::of(_1.addr()))]
    Prefix(Side, IpNet),
    #[display("fib {_0} type {_1}")]
    AddressType(Side, AddressType),
    #[display("fib {_0} type != {_1}")]
    NotAddressType(Side, AddressType),
    #[display("fib saddr . iif oif missing")]
    NoReversePath,
    /// In the output hook, where a packet has no input interface.
    #[display("iif 0")]
    NoInput,
    #[display("meta pkttype broadcast")]
    BroadcastFrame,
    #[display("{} {_1}", Key::Interface(*_0))]
    Interface(Side, u32),
    #[display("{}name \"{}\"", Key::Interface(*_0), _1.as_str())]
    InterfaceName(Side, Comment),
    /// It cannot be negated: for a device of no kind, such as a physical one, neither form matches.
    #[display("meta {}kind \"veth\"", Key::Interface(*_0))]
    Veth(Side),
    #[display("ether type != {_0}")]
    NotEtherType(EtherType),
    /// ARP from a host that has no address yet.
    #[display("arp saddr ip 0.0.0.0")]
    ArpProbe,
    /// Of neighbour discovery. `nft` 1.0.6 has no name for this field, and cannot look it up among addresses.
    #[display("@th,64,128 {:#x}", _0.to_bits())]
    Target(Ipv6Addr),
    /// The network identifier of VXLAN or Geneve, after a match on UDP.
    #[display("@th,96,24 {_0:#x}")]
    Vni(u32),
    #[display("{_0} @{_1}")]
    In(Key, Name),
    #[display("{_0} != @{_1}")]
    NotIn(Key, Name),
    /// The rule has seen more packets than this.
    Over(Limit),
    /// The same for each key apart. A key for which the meter has no room is not over.
    #[display("update @{_1} {{ {_0} {_2} }}")]
    MeterOver(Key, Name, Limit),
}

fn range_text<T: fmt::Display + PartialEq>(range: &RangeInclusive<T>) -> String {
    let (start, end) = (range.start(), range.end());
    if start == end { start.to_string() } else { format!("{start}-{end}") }
}

fn timeout_text(time: Duration) -> String {
    match time.subsec_millis() {
        0 => format!(" timeout {}s", time.as_secs()),
        _ => format!(" timeout {}ms", time.as_millis()),
    }
}

pub(crate) fn protocol_text(number: u8) -> String {
    match Transport::from_repr(number) {
        Some(transport) => transport.to_string(),
        None if number == protocol::IGMP => "igmp".into(),
        None => number.to_string(),
    }
}

/// A rate of packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
#[display("limit rate over {per_second}/second burst {burst} packets")]
pub struct Limit {
    pub per_second: u32,
    pub burst: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Display, strum::AsRefStr)]
#[display("{}{}", self.as_ref(), self.target().map_or(String::new(), |chain| format!(" {chain}")))]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Accept,
    Drop,
    Continue,
    Return,
    Jump(Name),
    Goto(Name),
}

impl Verdict {
    pub fn target(&self) -> Option<&Name> {
        match self {
            Self::Jump(chain) | Self::Goto(chain) => Some(chain),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Display, From)]
pub enum Action {
    #[from]
    Verdict(Verdict),
    #[display("{_0} vmap @{_1}")]
    Map(Key, Name),
    /// It follows a match on TCP.
    #[display("reject with tcp reset")]
    Reset,
    /// With a port-unreachable error.
    #[display("reject")]
    Reject,
    /// After this and those below, the packet goes on.
    #[display("log prefix \"{}\" group {_0}", _1.as_str())]
    Log(u16, Comment),
    /// Adds the key to a set, or gives it this much time from now.
    #[display("update @{_1} {{ {_0}{} }}", _2.map_or(String::new(), timeout_text))]
    Update(Key, Name, Option<Duration>),
    #[display("udp sport set {_0}")]
    SetSourcePort(u16),
    #[display("{} daddr set {_0}", Family::of(*_0))]
    SetDestination(IpAddr),
    #[display("notrack")]
    NoTrack,
    #[display("# a rule that podfence did not write")]
    Foreign,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub matches: Vec<Match>,
    pub action: Action,
    pub comment: Option<Comment>,
    /// Counts the packets that match.
    pub counter: Option<Name>,
}

impl Rule {
    pub fn new(matches: impl Into<Vec<Match>>, action: impl Into<Action>) -> Self {
        Self { matches: matches.into(), action: action.into(), comment: None, counter: None }
    }

    #[must_use]
    pub fn comment(self, text: &str) -> Self {
        Self { comment: Some(Comment::new(text)), ..self }
    }

    #[must_use]
    pub fn counter(self, name: impl Into<Name>) -> Self {
        Self { counter: Some(name.into()), ..self }
    }

    /// The sets and chains that it names.
    pub fn references(&self) -> impl Iterator<Item = &Name> {
        let sets = self.matches.iter().filter_map(|condition| match condition {
            Match::In(_, set) | Match::NotIn(_, set) | Match::MeterOver(_, set, _) => Some(set),
            _ => None,
        });
        sets.chain(match &self.action {
            Action::Verdict(verdict) => verdict.target(),
            Action::Map(_, set) | Action::Update(_, set, _) => Some(set),
            _ => None,
        })
    }

    pub fn rename(&mut self, rename: impl Fn(&mut Name)) {
        for condition in &mut self.matches {
            if let Match::In(_, set) | Match::NotIn(_, set) | Match::MeterOver(_, set, _) = condition {
                rename(set);
            }
        }
        if let Action::Verdict(Verdict::Jump(name) | Verdict::Goto(name))
        | Action::Map(_, name)
        | Action::Update(_, name, _) = &mut self.action
        {
            rename(name);
        }
    }

    /// What the rule does, without its comment and its counter.
    pub fn meaning(&self) -> (&[Match], &Action) {
        (&self.matches, &self.action)
    }
}

/// Text that `nft` reads as text and that fits a rule's 128 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Comment(Box<str>);

impl Comment {
    const LIMIT: usize = 127;
    const KEPT_TAIL: usize = 48;

    /// `nft` has no escapes, so `?` replaces whatever could end or expand a string. Long text
    /// loses its middle, because long names tend to differ at the end.
    pub fn new(text: &str) -> Self {
        let plain = |c: char| c == ' ' || c.is_ascii_graphic() && !matches!(c, '"' | '\\' | '$');
        let mut text: String = text.chars().map(|c| if plain(c) { c } else { '?' }).collect();
        if text.len() > Self::LIMIT {
            text.replace_range(Self::LIMIT - Self::KEPT_TAIL - 3..text.len() - Self::KEPT_TAIL, "...");
        }
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
