//! The peers and named ports of rules, which become sets.

use std::{borrow::Cow, net::IpAddr};

use ipnet::IpNet;
use itertools::Itertools;
use policy::{Action, AddressSet, DomainPattern, NamedPort, PodSelector, Protocol, Selector};

/// A handle that is valid between `GroupAdded` and `GroupRemoved`. It depends on the order of
/// events, so nothing may be named after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub(crate) u64);

/// A set that rules match against. Rules share equal groups, but only with rules of the same
/// action: when a member may join depends on whether that allows or denies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    /// The addresses of the pods that any of the selectors matches.
    ///
    /// One group serves all the selectors of a rule. With a group each, a pod relabelled from
    /// one to another would leave before it joined, and the rule would drop it meanwhile.
    Pods(Action, Vec<PodSelector>),
    /// The addresses of the pods that none of the selectors matches. One of those must be
    /// [negative](PodSelector::is_negative). A rule accepts [`Group::all_pods`] except these.
    Except(Vec<PodSelector>),
    /// The addresses of the nodes that any of the selectors matches.
    Nodes(Action, Vec<Selector>),
    /// What the names resolve to on the pods in a scope.
    Ports(Action, Scope, Vec<NamedPort>),
    /// Fixed ranges. It has no members.
    Blocks(Action, AddressSet),
    /// The addresses that each pod has been given for the names. Packets bring them, so it has no members either.
    Domain(DomainPattern),
}

impl Group {
    pub(crate) fn all_pods() -> Self {
        Self::Pods(Action::Accept, vec![PodSelector::default()])
    }

    pub(crate) fn is_all_pods(&self) -> bool {
        matches!(self, Self::Pods(Action::Accept, selectors) if matches!(&selectors[..], [only] if only.requirements() == 0))
    }

    /// What becomes of a member's packets.
    pub fn action(&self) -> Action {
        match self {
            Self::Pods(action, _)
            | Self::Nodes(action, _)
            | Self::Ports(action, ..)
            | Self::Blocks(action, _) => *action,
            Self::Except(_) => Action::Deny,
            Self::Domain(_) => Action::Accept,
        }
    }

    /// How a rule matches its IPv4 addresses, or its IPv6 ones.
    pub fn form(&self, is_ipv4: bool) -> Form {
        let blocks = match self {
            Self::Blocks(_, blocks) => blocks,
            Self::Domain(pattern) => return Form::Domain(pattern.clone()),
            _ => return Form::Set,
        };
        let (v4, v6) =
            blocks.ranges().split_at(blocks.ranges().partition_point(|(first, _)| first.is_ipv4()));
        match if is_ipv4 { v4 } else { v6 } {
            [] => Form::Nothing,
            [(first, last)] => (0..=128)
                .filter_map(|length| IpNet::new(*first, length).ok())
                .find(|net| (net.network(), net.broadcast()) == (*first, *last))
                .map_or(Form::Set, Form::Prefix),
            _ => Form::Set,
        }
    }

    pub(crate) fn selectors(&self) -> &[PodSelector] {
        match self {
            Self::Pods(_, selectors)
            | Self::Except(selectors)
            | Self::Ports(_, Scope::Selected(selectors), _) => selectors,
            Self::Ports(..) | Self::Nodes(..) | Self::Blocks(..) | Self::Domain(_) => &[],
        }
    }

    /// Selectors of which one matches each member.
    pub(crate) fn indexed_selectors(&self) -> Cow<'_, [PodSelector]> {
        let Self::Except(selectors) = self else { return self.selectors().into() };
        let shortest =
            selectors.iter().filter(|each| each.is_negative()).min_by_key(|each| each.requirements());
        shortest.into_iter().flat_map(PodSelector::complement).collect_vec().into()
    }

    /// An orphan's labels are not known, so it is denied by every rule that might name it.
    pub(crate) fn takes_orphans(&self) -> bool {
        matches!(self, Self::Pods(Action::Deny, _))
    }
}

/// What a group is in one address family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Nothing,
    /// The kernel finds sets by a linear search, so a single block stands in the rule itself.
    Prefix(IpNet),
    Set,
    /// All patterns share one set.
    Domain(DomainPattern),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Local,
    Everywhere,
    Selected(Vec<PodSelector>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub address: IpAddr,
    /// Present in a group of ports.
    pub port: Option<(Protocol, u16)>,
}
