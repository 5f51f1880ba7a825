//! Policies and their rules.

use std::{
    fmt,
    ops::{Index, IndexMut},
    sync::Arc,
};

use crate::{Block, DomainPattern, Id, Kind, Name, PodSelector, Port, Selector};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    pub const ALL: [Self; 2] = [Self::Egress, Self::Ingress];

    #[must_use]
    pub fn opposite(self) -> Self {
        self.pick(Self::Ingress, Self::Egress)
    }

    pub fn pick<T>(self, egress: T, ingress: T) -> T {
        match self {
            Self::Egress => egress,
            Self::Ingress => ingress,
        }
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
        direction.pick(&self.egress, &self.ingress)
    }
}

impl<T> IndexMut<Direction> for PerDirection<T> {
    fn index_mut(&mut self, direction: Direction) -> &mut T {
        direction.pick(&mut self.egress, &mut self.ingress)
    }
}

/// Where a policy stands. Tiers compare in the order of evaluation, and the two of
/// ClusterNetworkPolicy hold a priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Admin(u16),
    Namespace,
    Baseline(u16),
}

/// A NetworkPolicy or a ClusterNetworkPolicy.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::AsRef)]
pub struct Policy {
    #[as_ref]
    pub id: Id,
    pub tier: Tier,
    pub subject: PodSelector,
    /// `None` leaves a direction alone. A NetworkPolicy's empty list isolates it and allows nothing.
    pub rules: PerDirection<Option<Vec<Rule>>>,
    /// Why the policy, or some rule of it, fails closed.
    pub fault: Option<String>,
    /// It changes no verdict. What it would deny is only recorded.
    pub audited: bool,
    /// The namespace whose label decides that: see [`crate::NamespaceAudits`].
    pub audited_with: Option<Name>,
}

impl Policy {
    /// Policies are evaluated in this order. The name settles equal priorities.
    pub fn rank(&self) -> (Tier, &Id) {
        (self.tier, &self.id)
    }

    pub fn kind(&self) -> Kind {
        if self.tier == Tier::Namespace { Kind::NetworkPolicy } else { Kind::ClusterNetworkPolicy }
    }

    pub fn rules(&self, direction: Direction) -> impl Iterator<Item = (Origin, &Rule)> {
        self.rules[direction].iter().flatten().enumerate().map(move |(index, rule)| {
            (Origin { policy: self.id.clone(), direction, rule: index, name: rule.name.clone() }, rule)
        })
    }

    /// Whether it can be the reason for a denial.
    pub fn can_deny(&self, direction: Direction) -> bool {
        self.rules[direction].as_ref().is_some_and(|rules| {
            self.tier == Tier::Namespace || rules.iter().any(|rule| rule.action == Action::Deny)
        })
    }

    pub fn selects_nodes(&self) -> bool {
        let mut peers = self.rules.egress.iter().flatten().flat_map(|rule| &*rule.peers);
        peers.any(|peer| matches!(peer, Peer::Nodes(_)))
    }

    /// Whether its verdicts can rest on a pod of another node than its subject's: as a peer, for the number of a
    /// named port, or as a DNS server.
    pub fn rests_on_remote_pods(&self) -> bool {
        let PerDirection { egress, ingress } = &self.rules;
        let mut peers = egress.iter().chain(ingress).flatten().flat_map(|rule| &*rule.peers);
        peers.any(|peer| matches!(peer, Peer::Pods(_) | Peer::Domain(_)))
            || egress
                .iter()
                .flatten()
                .flat_map(|rule| &*rule.ports)
                .any(|port| matches!(port, Port::Named(_)))
    }

    pub fn domain_patterns(&self) -> impl Iterator<Item = &DomainPattern> {
        let peers = self.rules.egress.iter().flatten().flat_map(|rule| &*rule.peers);
        peers.filter_map(|peer| if let Peer::Domain(pattern) = peer { Some(pattern) } else { None })
    }

    /// What is enforced in place of a policy that cannot be: every rule fails closed.
    #[must_use]
    pub fn closed(&self, fault: String) -> Self {
        let close = |rules: &Vec<Rule>| {
            let end = rules.iter().position(|rule| rule.action != Action::Accept).map_or(0, |at| at + 1);
            rules[..end].iter().map(|rule| Rule::closed(rule.action, rule.name.clone())).collect()
        };
        Self {
            id: self.id.clone(),
            tier: self.tier,
            subject: self.subject.clone(),
            rules: PerDirection::from_fn(|direction| self.rules[direction].as_ref().map(close)),
            fault: Some(fault),
            audited: self.audited,
            audited_with: self.audited_with.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Accept,
    Deny,
    /// Skips the rest of the tier.
    Pass,
}

/// Acts on traffic that matches one of its peers and one of its ports.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub name: Option<Name>,
    /// A NetworkPolicy only accepts.
    pub action: Action,
    /// Empty means every address.
    pub peers: Arc<[Peer]>,
    /// Empty means every protocol and port.
    pub ports: Arc<[Port]>,
}

impl Rule {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.peers.iter().filter_map(|peer| if let Peer::Block(block) = peer { Some(block) } else { None })
    }

    /// What ClusterNetworkPolicy makes of a rule that is not understood. One that accepts matches
    /// nothing, and any other denies everything.
    pub fn closed(action: Action, name: Option<Name>) -> Self {
        let (action, peers) = match action {
            Action::Accept => (action, vec![Peer::Nobody]),
            Action::Deny | Action::Pass => (Action::Deny, Vec::new()),
        };
        Self { name, action, peers: peers.into(), ports: Arc::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Peer {
    Pods(PodSelector),
    Nodes(Selector),
    Block(Block),
    /// The addresses that the pod was given for a name. Only an egress rule that accepts has one.
    Domain(DomainPattern),
    Nobody,
}

/// Where a rule was written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub policy: Id,
    pub direction: Direction,
    pub rule: usize,
    pub name: Option<Name>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} spec.{}[{}]", self.policy, self.direction, self.rule)?;
        self.name.iter().try_for_each(|name| write!(f, " ({})", name.escape_debug()))
    }
}
