//! Rules: matches that must all hold, and an action.

use std::{net::IpAddr, ops::RangeInclusive, sync::Arc};

use ipnet::IpNet;

/// The name of a chain or a set. Whoever makes one keeps it an `nft` identifier.
pub type Name = Arc<str>;

/// IP protocol numbers.
pub mod protocol {
    pub const ICMP: u8 = 1;
    pub const IGMP: u8 = 2;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const ICMPV6: u8 = 58;
    pub const SCTP: u8 = 132;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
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
}

/// Of an address, source or destination; of an interface, input or output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Source,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Tcp,
    Udp,
    Sctp,
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    pub fn number(self) -> u8 {
        match self {
            Self::Tcp => protocol::TCP,
            Self::Udp => protocol::UDP,
            Self::Sctp => protocol::SCTP,
        }
    }
}

/// What the routing tables say of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AddressType {
    Local,
    Broadcast,
}

/// The part of a packet that is looked up in a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Address(Family, Side),
    /// `ip saddr . ip daddr`
    Pair(Family),
    /// `ip daddr . meta l4proto . th dport`
    Service(Family),
    /// `iif` or `oif`
    Interface(Side),
    /// `meta nfproto`
    Family,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Match {
    /// `ct state established,related`
    Established,
    /// `ct status dnat`
    Translated,
    /// `ct mark & 0x10 != 0`
    Marked(u32),
    /// `meta l4proto`
    Protocol(u8),
    /// `tcp dport`
    Port(Transport, RangeInclusive<u16>),
    /// `icmp type`
    IcmpType(Family, RangeInclusive<u8>),
    /// `ip6 hoplimit`
    HopLimit(u8),
    /// `ip saddr 10.0.0.0/8`
    Prefix(Side, IpNet),
    /// `fib saddr type`
    AddressType(Side, AddressType),
    /// `fib saddr type !=`
    NotAddressType(Side, AddressType),
    /// `fib saddr . iif oif missing`
    NoReversePath,
    /// `iif 0`: in the output hook, where a packet has no input interface.
    NoInput,
    /// `meta pkttype broadcast`
    BroadcastFrame,
    /// `ip saddr @name`
    In(Key, Name),
    /// `limit rate over`: the rule has seen more packets than this.
    Over(Limit),
    /// `update @name { ip saddr limit rate over }`: the same for each key apart. A key for which the
    /// meter has no room is not over.
    MeterOver(Key, Name, Limit),
}

/// A rate of packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    pub per_second: u32,
    pub burst: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Verdict(Verdict),
    /// `ip saddr vmap @name`
    Map(Key, Name),
    /// `reject with tcp reset`, after a match on TCP.
    Reset,
    /// `reject`, with a port-unreachable error.
    Reject,
    /// `log prefix … group …`, after which the packet goes on.
    Log(u16, Comment),
    /// Someone else's rule, read back from the kernel.
    Foreign,
}

impl From<Verdict> for Action {
    fn from(verdict: Verdict) -> Self {
        Self::Verdict(verdict)
    }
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
            Match::In(_, set) | Match::MeterOver(_, set, _) => Some(set),
            _ => None,
        });
        sets.chain(match &self.action {
            Action::Verdict(verdict) => verdict.target(),
            Action::Map(_, map) => Some(map),
            _ => None,
        })
    }

    pub fn rename(&mut self, rename: impl Fn(&mut Name)) {
        for condition in &mut self.matches {
            if let Match::In(_, set) | Match::MeterOver(_, set, _) = condition {
                rename(set);
            }
        }
        if let Action::Verdict(Verdict::Jump(name) | Verdict::Goto(name)) | Action::Map(_, name) =
            &mut self.action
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
