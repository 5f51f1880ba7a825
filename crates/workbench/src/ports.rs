//! Sets of ports, over all protocols.

use std::{fmt, ops::RangeInclusive};

use itertools::Itertools;
use policy::{Pod, Port, Protocol, Rule};

use crate::intervals::{self, Edges};

/// That of one flow. `None` is any protocol that has no ports.
pub type FlowPort = Option<(Protocol, u16)>;

/// Each protocol has this much of one number line. Port 0 is never a member, so no run joins two.
const SPAN: u32 = 1 << 16;
/// The one number that stands for every protocol which a rule cannot name.
const OTHER: u32 = 3 * SPAN + 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ports(Edges);

impl Ports {
    pub fn all() -> Self {
        Self([1, SPAN, SPAN + 1, 2 * SPAN, 2 * SPAN + 1, 3 * SPAN, OTHER, OTHER + 1].into())
    }

    pub fn range(protocol: Protocol, range: &RangeInclusive<u16>) -> Self {
        let base = protocol as u32 * SPAN;
        let edges = [base + u32::from(*range.start()).max(1), base + u32::from(*range.end()) + 1];
        Self(edges.into_iter().filter(|_| edges[0] < edges[1]).collect())
    }

    pub fn one(protocol: Protocol, number: u16) -> Self {
        Self::range(protocol, &(number..=number))
    }

    /// What an entry of a rule means for one destination.
    pub(crate) fn of(port: &Port, destination: Option<&Pod>) -> Self {
        match port {
            Port::Numbers(protocol, range) => Self::range(*protocol, range),
            Port::Named(name) => destination
                .into_iter()
                .flat_map(|pod| pod.resolve(name))
                .map(|number| Self::one(name.protocol, number))
                .collect(),
        }
    }

    /// Those of a rule, apart from the named ones.
    pub(crate) fn numbers_of(rule: &Rule) -> Self {
        if rule.ports.is_empty() {
            Self::all()
        } else {
            rule.ports.iter().map(|port| Self::of(port, None)).collect()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, port: FlowPort) -> bool {
        let point = port.map_or(OTHER, |(protocol, number)| protocol as u32 * SPAN + u32::from(number));
        intervals::contains(&self.0, point)
    }

    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours || theirs)
    }

    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours && theirs)
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours && !theirs)
    }

    pub fn meets(&self, other: &Self) -> bool {
        !self.and(other).is_empty()
    }

    fn combine(&self, other: &Self, keep: impl Fn(bool, bool) -> bool) -> Self {
        Self(intervals::combine(&self.0, &other.0, keep))
    }

    /// Whether it has every port, whatever it says of other protocols.
    pub fn has_every_port(&self) -> bool {
        self.0.starts_with(&Self::all().0[..6])
    }

    /// Such as `TCP/80` and `UDP/1-1024`, or just `all`.
    pub fn names(&self) -> Vec<String> {
        if self.has_every_port() {
            return vec!["all".into()];
        }
        let name = |run: &[u32]| {
            let protocol = Protocol::ALL.get((run[0] / SPAN) as usize)?;
            Some(match (run[0] % SPAN, (run[1] - 1) % SPAN) {
                (first, last) if first == last => format!("{protocol}/{first}"),
                (first, last) => format!("{protocol}/{first}-{last}"),
            })
        };
        self.0.chunks(2).filter_map(name).collect()
    }

    /// Whether other protocols pass, where that is not what the names imply.
    pub fn other_protocols(&self) -> Option<bool> {
        Some(self.contains(None)).filter(|passes| *passes != self.has_every_port())
    }
}

impl FromIterator<Self> for Ports {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        Self(intervals::union(
            sets.into_iter().flat_map(|set| set.0.into_iter().tuples::<(_, _)>().map(<[u32; 2]>::from)),
        ))
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = self.names();
        names.extend(
            self.other_protocols()
                .map(|pass| if pass { "other protocols" } else { "no other protocols" }.into()),
        );
        f.write_str(&names.join(", "))
    }
}

/// The ports of several pods, or pairs of them, taken together.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct PortSummary {
    pub ports: Ports,
    pub partly: bool,
}

impl FromIterator<Ports> for PortSummary {
    fn from_iter<I: IntoIterator<Item = Ports>>(each: I) -> Self {
        let mut each = each.into_iter();
        let first = Self { ports: each.next().unwrap_or_default(), partly: false };
        each.fold(first, |summary, next| {
            if next == summary.ports {
                summary
            } else {
                Self { ports: summary.ports.or(&next), partly: true }
            }
        })
    }
}
