//! The peers and named ports of rules, which become sets.

use std::net::IpAddr;

use policy::{Action, AddressSet, NamedPort, PodSelector, Protocol, Selector};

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
    /// The addresses of the nodes that any of the selectors matches.
    Nodes(Action, Vec<Selector>),
    /// What the names resolve to on the pods in a scope.
    Ports(Action, Scope, Vec<NamedPort>),
    /// Fixed ranges. It has no `Joined` or `Left`.
    Blocks(Action, AddressSet),
}

impl Group {
    pub fn action(&self) -> Action {
        let (Self::Pods(action, _)
        | Self::Nodes(action, _)
        | Self::Ports(action, ..)
        | Self::Blocks(action, _)) = self;
        *action
    }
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
