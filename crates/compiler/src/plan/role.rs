//! What each chain and set does to packets. The order of commits follows from that alone.

use std::collections::HashMap;

use nft::{Name, Side, Verdict};

/// What an element of a set does to a packet that matches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetRole {
    /// It is a peer or a port of a rule that accepts.
    Allows,
    /// The same of a rule that denies.
    Denies,
    /// The same of a rule that sends the packet on to the next tier, which may do either.
    Passes,
    /// It spares the packet a check.
    Exempts,
    /// It puts the packet through a check.
    Restricts,
    /// It lets an interface use an address that a [`SetRole::Restricts`] set keeps from all others.
    Binds,
    /// It sends the packet to the chain of the pod at this end.
    Dispatches(Side),
    /// It drops the packet if that map has failed to decide.
    Guards,
    /// It matters only while the address is in that map, or changes no verdict.
    Accompanies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainRole {
    /// It belongs to no policy, and the order of its changed rules does not matter.
    Dispatches,
    /// It belongs to no policy, and a rule that goes to it denies.
    Denies,
    /// It holds a pod's rules. All but the last accept, so with fewer of them it allows less.
    Allows,
    /// It holds some rules of such a chain, and never changes.
    Branch,
    /// It holds or leads to rules of which the first match decides, or passes to the next tier.
    Ordered,
}

impl SetRole {
    pub(crate) fn is_from_policies(self) -> bool {
        matches!(self, Self::Allows | Self::Denies | Self::Passes)
    }
}

impl ChainRole {
    pub(crate) fn is_from_policies(self) -> bool {
        matches!(self, Self::Allows | Self::Branch | Self::Ordered)
    }
}

/// An object that someone else has put in the table has no role. Nothing is assumed of it, so the
/// commits that take it away count as both denying and allowing.
#[derive(Debug, Default)]
pub(crate) struct Roles {
    pub sets: HashMap<Name, SetRole>,
    pub chains: HashMap<Name, ChainRole>,
}

impl Roles {
    pub fn set(&self, name: &str) -> Option<SetRole> {
        self.sets.get(name).copied()
    }

    pub fn chain(&self, name: &str) -> Option<ChainRole> {
        self.chains.get(name).copied()
    }

    /// That of the chain which a verdict leads to.
    pub fn target(&self, verdict: &Verdict) -> Option<ChainRole> {
        self.chain(verdict.target()?)
    }

    /// Whether a chain or set is there for some policy's rules.
    pub fn is_from_policies(&self, name: &str) -> bool {
        self.chain(name).is_some_and(ChainRole::is_from_policies)
            || self.set(name).is_some_and(SetRole::is_from_policies)
    }

    /// Names a copy that stands beside a chain or set for a moment, and gives it the same role.
    pub fn copy(&mut self, name: &str, is_free: impl Fn(&Name) -> bool) -> Option<Name> {
        let copy = (0..).map(|number| Name::from(format!("{name}/copy_{number}"))).find(is_free)?;
        self.sets.extend(self.set(name).map(|role| (copy.clone(), role)));
        self.chains.extend(self.chain(name).map(|role| (copy.clone(), role)));
        Some(copy)
    }
}

/// The name of what this is a copy of, or else its own.
pub(crate) fn original(name: &str) -> &str {
    name.rsplit_once('/').filter(|(_, last)| last.starts_with("copy_")).map_or(name, |(original, _)| original)
}
