//! The prefix of a logged packet, which gives its verdict and the cause. A running node's table keeps
//! these words across upgrades.

use std::fmt;

use policy::Direction;

/// What the agent binds as its lock, too.
pub const NFLOG_GROUP: u16 = 20244;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPrefix {
    pub outcome: Outcome,
    pub direction: Direction,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Denied,
    /// Let through, since the node is in audit mode or paused.
    AuditedNode,
    /// Let through, since it takes an audited policy to deny it.
    AuditedPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No rule of the NetworkPolicies that select the pod allows it.
    Isolated,
    /// A ClusterNetworkPolicy's Deny rule matches it.
    Rule,
    Unclaimed,
    Forged,
    Multicast,
    LinkLocal,
    Revoked,
}

impl Outcome {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::AuditedNode => "audited",
            Self::AuditedPolicy => "tried",
        }
    }
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Isolated => "isolated",
            Self::Rule => "rule",
            Self::Unclaimed => "unclaimed",
            Self::Forged => "forged",
            Self::Multicast => "multicast",
            Self::LinkLocal => "link-local",
            Self::Revoked => "revoked",
        }
    }

    /// Each cause, with each direction in which it occurs.
    pub(crate) fn all() -> impl Iterator<Item = (Direction, Self)> {
        let in_both = [Self::Isolated, Self::Rule, Self::Unclaimed, Self::Revoked];
        let in_one = [
            (Direction::Egress, Self::Forged),
            (Direction::Egress, Self::LinkLocal),
            (Direction::Ingress, Self::Multicast),
        ];
        in_both.into_iter().flat_map(|cause| Direction::ALL.map(|direction| (direction, cause))).chain(in_one)
    }
}

impl LogPrefix {
    pub fn parse(prefix: &str) -> Option<Self> {
        let [outcome, direction, cause] = *Vec::from_iter(prefix.strip_prefix("podfence ")?.split(' '))
        else {
            return None;
        };
        let outcome = [Outcome::Denied, Outcome::AuditedNode, Outcome::AuditedPolicy]
            .into_iter()
            .find(|each| each.as_str() == outcome)?;
        let (direction, cause) =
            Cause::all().find(|each| each.1.as_str() == cause && each.0.to_string() == direction)?;
        Some(Self { outcome, direction, cause })
    }
}

impl fmt::Display for LogPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "podfence {} {} {}", self.outcome.as_str(), self.direction, self.cause.as_str())
    }
}
