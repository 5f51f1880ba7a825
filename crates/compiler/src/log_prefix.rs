//! The prefix of a logged packet, which gives its verdict and the cause. A running node's table keeps
//! these words across upgrades.

use policy::Direction;

/// What the agent binds as its lock, too.
pub const NFLOG_GROUP: u16 = 20244;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("podfence {outcome} {direction} {cause}")]
pub struct LogPrefix {
    pub outcome: Outcome,
    pub direction: Direction,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
pub enum Outcome {
    #[strum(to_string = "denied")]
    Denied,
    /// Let through, since the node is in audit mode or paused.
    #[strum(to_string = "audited")]
    AuditedNode,
    /// Let through, since it takes an audited policy to deny it.
    #[strum(to_string = "tried")]
    AuditedPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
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

impl Cause {
    /// Each cause, with each direction in which it occurs.
    pub(crate) fn all() -> impl Iterator<Item = (Direction, Self)> {
        let in_both = [Self::Isolated, Self::Rule, Self::Unclaimed, Self::LinkLocal, Self::Revoked];
        let in_one = [(Direction::Egress, Self::Forged), (Direction::Ingress, Self::Multicast)];
        in_both.into_iter().flat_map(|cause| Direction::ALL.map(|direction| (direction, cause))).chain(in_one)
    }
}

impl LogPrefix {
    pub fn parse(prefix: &str) -> Option<Self> {
        let (outcome, _) = prefix.strip_prefix("podfence ")?.split_once(' ')?;
        let outcome = outcome.parse().ok()?;
        let mut known = Cause::all().map(|(direction, cause)| Self { outcome, direction, cause });
        known.find(|known| known.to_string() == prefix)
    }
}
