//! Tables, chains and sets.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use crate::{Family, Key, Mac, Name, Priority, Rule, Verdict};

/// How long a [`SetKind::Meter`] remembers a key after its last packet.
pub const METER_MEMORY: Duration = Duration::from_secs(10);
pub const METER_SIZE: u32 = 8192;
/// The longest that a [`SetKind::Recent`] keeps a protocol, if the rule gives no time.
pub const RECENT_TIME: Duration = Duration::from_secs(1);
/// The size of a set that packets fill and something else bounds. Without one the kernel would take 65,535. It
/// allots buckets by the lower 16 bits.
pub const UNBOUNDED_SIZE: u32 = 1 << 24;

/// Which packets a table sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TableFamily {
    Inet,
    Ip,
    Ip6,
    Bridge,
}

impl TableFamily {
    /// A key with so few values that a [`SetKind::Switch`] can hold them all.
    pub fn switch_key(self) -> Key {
        if self == Self::Bridge { Key::PacketType } else { Key::Family }
    }
}

/// What the kernel knows a table by, such as `inet filter`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{family} {name}")]
pub struct TableId {
    pub family: TableFamily,
    pub name: &'static str,
}

impl TableId {
    pub const fn inet(name: &'static str) -> Self {
        Self { family: TableFamily::Inet, name }
    }

    /// The table of the same name in the bridge family.
    pub const fn in_bridge(self) -> Self {
        Self { family: TableFamily::Bridge, ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub sets: BTreeMap<Name, Set>,
    pub chains: BTreeMap<Name, Chain>,
    /// Named counters, which outlast the rules that use them.
    pub counters: BTreeSet<Name>,
}

impl Table {
    /// Regular chains, then base chains: the order in which they are created and listed.
    pub(crate) fn chains_in_order(&self) -> impl Iterator<Item = (&Name, &Chain)> {
        let with = |hooked: bool| self.chains.iter().filter(move |(_, chain)| chain.base.is_some() == hooked);
        with(false).chain(with(true))
    }

    /// The names that both tables use for things that cannot be changed into each other in
    /// place: sets of different kinds, or chains on different hooks.
    pub fn clashes(&self, other: &Self) -> BTreeSet<Name> {
        let sets =
            self.sets.iter().filter(|(name, set)| other.sets.get(*name).is_some_and(|o| o.kind != set.kind));
        let chains = self
            .chains
            .iter()
            .filter(|(name, chain)| other.chains.get(*name).is_some_and(|o| o.base != chain.base));
        sets.map(|(name, _)| name).chain(chains.map(|(name, _)| name)).cloned().collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    pub base: Option<Base>,
    pub rules: Vec<Rule>,
}

impl From<Vec<Rule>> for Chain {
    fn from(rules: Vec<Rule>) -> Self {
        Self { base: None, rules }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// `type filter hook … priority …; policy accept;`
    Filter(Hook, i32),
    /// The same with `type route hook output`, which routes a packet again if it has been changed.
    Route(i32),
    /// Any other type, hook or policy, read back from the kernel.
    Foreign,
}

impl Base {
    /// Its type, its hook and its priority.
    pub fn declaration(self) -> Option<(&'static str, Hook, i32)> {
        match self {
            Self::Filter(hook, priority) => Some(("filter", hook, priority)),
            Self::Route(priority) => Some(("route", Hook::Output, priority)),
            Self::Foreign => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

/// A set or a verdict map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Set {
    pub kind: SetKind,
    /// Only a map's elements have a verdict. Copies of a table share them until they differ.
    pub elements: Arc<BTreeMap<Element, Option<Verdict>>>,
}

impl Set {
    pub fn new(kind: SetKind, elements: impl IntoIterator<Item = Element>) -> Self {
        Self { kind, elements: Arc::new(elements.into_iter().map(|element| (element, None)).collect()) }
    }

    pub fn elements_mut(&mut self) -> &mut BTreeMap<Element, Option<Verdict>> {
        Arc::make_mut(&mut self.elements)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetKind {
    Addresses(Family),
    /// Disjoint address ranges.
    Ranges(Family),
    Pairs(Family),
    Services(Family),
    Interfaces,
    /// Addresses, each with a verdict.
    Verdicts(Family),
    /// Interfaces, each with a verdict.
    InterfaceVerdicts,
    InterfaceServices,
    Bindings(Family),
    Macs,
    MacBindings,
    SourceBindings(Family),
    /// Addresses, each of which counts the packets that are found to have it.
    Counted(Family),
    /// Addresses that packets add. They are no part of a [`Table`].
    Meter(Family),
    /// Every value of a key is added for a time, to turn rules on. They are no part of a [`Table`] either.
    Switch(Key),
    /// Pairs of addresses with a tag, which packets add. Nor are they.
    Tagged(Family),
    /// Protocols that packets add for a moment. Nor are they.
    Recent,
    /// Any other type, flag or element, read back from the kernel.
    Foreign,
}

impl SetKind {
    /// Whether its elements are left out of a [`Table`].
    pub fn is_dynamic(self) -> bool {
        matches!(self, Self::Meter(_) | Self::Switch(_) | Self::Tagged(_) | Self::Recent)
    }

    pub fn is_map(self) -> bool {
        matches!(self, Self::Verdicts(_) | Self::InterfaceVerdicts)
    }
}

/// The key of a [`SetKind::Tagged`]: the source, the destination and the tag.
pub type TaggedPair = (IpAddr, IpAddr, Priority);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Element {
    Address(IpAddr),
    /// Both ends are included.
    Range(IpAddr, IpAddr),
    Pair(IpAddr, IpAddr),
    Tagged(IpAddr, IpAddr, Priority),
    /// Address, protocol and port.
    Service(IpAddr, u8, u16),
    /// An interface index.
    Interface(u32),
    /// Interface, protocol and port.
    InterfaceService(u32, u8, u16),
    Binding(u32, IpAddr),
    Mac(Mac),
    MacBinding(u32, Mac),
    SourceBinding(u32, Mac, IpAddr),
    Family(Family),
}
