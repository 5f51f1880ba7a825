//! Policies and their rules.

use std::{
    fmt,
    ops::{Index, IndexMut},
};

use crate::{Block, Id, PodSelector, Port};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    pub const ALL: [Self; 2] = [Self::Egress, Self::Ingress];
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Egress => "egress",
            Self::Ingress => "ingress",
        })
    }
}

/// One value for each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerDirection<T> {
    pub egress: T,
    pub ingress: T,
}

impl<T> PerDirection<T> {
    pub fn from_fn(mut value: impl FnMut(Direction) -> T) -> Self {
        Self { egress: value(Direction::Egress), ingress: value(Direction::Ingress) }
    }
}

impl<T> Index<Direction> for PerDirection<T> {
    type Output = T;

    fn index(&self, direction: Direction) -> &T {
        match direction {
            Direction::Egress => &self.egress,
            Direction::Ingress => &self.ingress,
        }
    }
}

impl<T> IndexMut<Direction> for PerDirection<T> {
    fn index_mut(&mut self, direction: Direction) -> &mut T {
        match direction {
            Direction::Egress => &mut self.egress,
            Direction::Ingress => &mut self.ingress,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub id: Id,
    pub subject: PodSelector,
    /// `None` leaves a direction alone. An empty list isolates it and allows nothing.
    pub rules: PerDirection<Option<Vec<Rule>>>,
    /// Why the policy was not understood. Such a policy has no rules.
    pub fault: Option<String>,
}

/// Allows traffic that matches one of its peers and one of its ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Empty means every address.
    pub peers: Vec<Peer>,
    /// Empty means every protocol and port.
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Peer {
    Pods(PodSelector),
    Block(Block),
}

/// Where a rule was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub policy: Id,
    pub direction: Direction,
    pub rule: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} spec.{}[{}]", self.policy, self.direction, self.rule)
    }
}
