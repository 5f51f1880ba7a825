//! Evaluates every port between two classes at once.

mod guesses;
mod sets;

use std::{cell::Cell, net::IpAddr, rc::Rc};

use ipnet::IpNet;
use itertools::Itertools;
use policy::{
    Action, AddressSet, Block, Direction, DomainName, Location, Peer, PerDirection, Pod, PodSelector, Policy,
    Port, Rule, Tier,
};

pub(crate) use self::sets::{SetId, Sets};
use crate::{
    addressing::{Family, cidrs, edges},
    pod_classes::PodClasses,
    ports::Ports,
};

#[derive(Clone)]
pub struct Matrix<'a> {
    pub(crate) classes: &'a PodClasses<'a>,
    pub(crate) sets: Rc<Sets<'a>>,
    pub(crate) trusted: Trusted<'a>,
    /// In the order of evaluation.
    pub(crate) policies: Vec<CompiledPolicy<'a>>,
    /// For each class, the enforced ones among them that apply to it.
    profiles: Vec<PerDirection<Vec<usize>>>,
    evaluated: Rc<Cell<usize>>,
}

/// The sources that pass every pod's ingress, before every tier.
#[derive(Clone)]
pub(crate) struct Trusted<'a> {
    pub addresses: &'a AddressSet,
    pub set: SetId,
    straddled: Vec<Location<'a>>,
    /// The same as a rule would spell it.
    pub subject: PodSelector,
    pub peers: Vec<Peer>,
}

#[derive(Clone)]
pub(crate) struct CompiledPolicy<'a> {
    pub policy: &'a Policy,
    pub subject: SetId,
    pub entries: PerDirection<Vec<RuleEntry<'a>>>,
}

/// A rule whose peers have been looked up.
#[derive(Clone)]
pub(crate) struct RuleEntry<'a> {
    pub policy: &'a Policy,
    pub index: usize,
    pub rule: &'a Rule,
    pub sets: Vec<SetId>,
    /// Those of its blocks and nodes.
    pub addresses: AddressSet,
    /// The places of pods with no address yet, of which it has some addresses and not all.
    pub straddled: Vec<Location<'a>>,
    /// Its ports, apart from the named ones.
    pub numbers: Ports,
}

/// Who is at the far end.
#[derive(Clone, Copy)]
pub(crate) enum Remote<'a> {
    Class(usize),
    /// A class with no address yet, if it got this one.
    Placed(usize, IpAddr),
    /// One that no pod has.
    Address(IpAddr),
    /// The same, which the source was given for a name.
    Name(IpAddr, &'a DomainName),
}

/// Why one end lets a port through.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason<R> {
    /// No policy denies it.
    Open,
    Trusted,
    Rule(R),
}

impl<R> Reason<R> {
    pub fn map<T>(self, change: impl FnOnce(R) -> T) -> Reason<T> {
        match self {
            Self::Open => Reason::Open,
            Self::Trusted => Reason::Trusted,
            Self::Rule(rule) => Reason::Rule(change(rule)),
        }
    }
}

impl RuleEntry<'_> {
    fn has_address(&self, address: IpAddr) -> bool {
        self.rule.peers.is_empty() || self.addresses.contains(address)
    }

    fn has_name(&self, name: &DomainName) -> bool {
        self.rule.peers.iter().any(|peer| matches!(peer, Peer::Domain(pattern) if pattern.matches(name)))
    }

    pub fn ports(&self, destination: Option<&Pod>) -> Ports {
        let named = self.rule.ports.iter().filter(|port| matches!(port, Port::Named(_)));
        named.fold(self.numbers.clone(), |ports, port| ports.or(&Ports::of(port, destination)))
    }
}

impl<'a> Matrix<'a> {
    pub fn new(classes: &'a PodClasses<'a>) -> Self {
        let mut ranked = Vec::from_iter(classes.cluster.policies.values());
        ranked.sort_by_key(|policy| policy.rank());
        let mut sets = Sets::new(classes);
        let mut profiles = vec![PerDirection::<Vec<usize>>::default(); classes.len()];
        let mut policies = Vec::new();
        for policy in ranked {
            let subject = sets.select(&policy.subject);
            let is_enforced = |direction: &Direction| !policy.audited && policy.rules[*direction].is_some();
            for direction in Direction::ALL.into_iter().filter(is_enforced) {
                sets[subject].iter().for_each(|class| profiles[*class][direction].push(policies.len()));
            }
            let entries = PerDirection::from_fn(|direction| {
                let rules = policy.rules[direction].iter().flatten().enumerate();
                rules.map(|(index, rule)| compile(classes, &mut sets, policy, index, rule)).collect()
            });
            policies.push(CompiledPolicy { policy, subject, entries });
        }
        let addresses = &classes.inventory.agent.trusted_sources;
        let blocks = addresses.ranges().iter().copied().flat_map(cidrs);
        let trusted = Trusted {
            addresses,
            set: sets.at(addresses),
            straddled: sets.straddled_by(addresses),
            subject: PodSelector::default(),
            peers: blocks.map(|cidr| Peer::Block(Block { cidr, except: Vec::new() })).collect(),
        };
        Self { classes, sets: sets.into(), trusted, policies, profiles, evaluated: Rc::default() }
    }

    /// The same, as if the rules had no other peers than these.
    pub(crate) fn with_peers(&self, is_kept: impl Fn(SetId) -> bool) -> Self {
        let mut matrix = self.clone();
        for policy in &mut matrix.policies {
            let entries = policy.entries.egress.iter_mut().chain(&mut policy.entries.ingress);
            entries.for_each(|entry| entry.sets.retain(|set| is_kept(*set)));
        }
        matrix
    }

    /// How many times one end of a connection has been evaluated. Tests bound the work by it.
    pub fn evaluated(&self) -> usize {
        self.evaluated.get()
    }

    pub(crate) fn count_evaluation(&self) {
        self.evaluated.update(|count| count + 1);
    }

    pub(crate) fn policies_of(
        &self,
        class: usize,
        direction: Direction,
    ) -> impl Iterator<Item = &CompiledPolicy<'a>> {
        self.profiles[class][direction].iter().map(|index| &self.policies[*index])
    }

    /// The rules of the Admin tier, those of the tier that comes next, and whether that one isolates.
    pub(crate) fn tiers(
        &self,
        class: usize,
        direction: Direction,
    ) -> ([impl Iterator<Item = &RuleEntry<'a>>; 2], bool) {
        let profile = &self.profiles[class][direction];
        let tier = |index: &usize| self.policies[*index].policy.tier;
        let (admin, rest) = profile.split_at(profile.partition_point(|index| tier(index) < Tier::Namespace));
        let (isolating, baseline) =
            rest.split_at(rest.partition_point(|index| tier(index) == Tier::Namespace));
        let tiers = [admin, if isolating.is_empty() { baseline } else { isolating }];
        let entries = move |index: &usize| &self.policies[*index].entries[direction];
        (tiers.map(|tier| tier.iter().flat_map(entries)), !isolating.is_empty())
    }

    pub(crate) fn between(&self, source: usize, destination: usize) -> Ports {
        let egress = self.allowed(source, Direction::Egress, Remote::Class(destination));
        if egress.is_empty() {
            return egress;
        }
        egress.and(&self.allowed(destination, Direction::Ingress, Remote::Class(source)))
    }

    /// What one end lets through. There is no guess on a port whose verdict is one wherever a pod with no
    /// address yet may be, so it does not matter how blocks are spread over rules.
    pub(crate) fn allowed(&self, class: usize, direction: Direction, other: Remote<'_>) -> Ports {
        let ports = |other| self.trace(class, direction, other, |_, _| {});
        let Remote::Class(far) = other else { return ports(other) };
        let addresses = self.placements(class, direction, far).into_iter();
        let each = Vec::from_iter(addresses.map(|address| ports(Remote::Placed(far, address))));
        match each.iter().cloned().reduce(|always, ports| always.and(&ports)) {
            Some(always) => ports(other).or(&always).and(&each.into_iter().collect()),
            None => ports(other),
        }
    }

    /// For a class with no address yet, one of each interval of its possible addresses that this end tells
    /// apart. There are none if it tells none apart.
    pub(crate) fn placements(&self, class: usize, direction: Direction, other: usize) -> Vec<IpAddr> {
        let (at, family) = (self.classes[other].flow_end.at, self.classes[class].family);
        let Location::Within(ranges) = at else { return Vec::new() };
        let mut entries = self.tiers(class, direction).0.into_iter().flatten();
        let is_straddled = direction == Direction::Ingress && self.trusted.straddled.contains(&at)
            || entries.any(|entry| entry.straddled.contains(&at));
        if !is_straddled || Family::of(ranges[0].addr()) != family {
            return Vec::new();
        }
        let is_possible = |address: &IpAddr| ranges.iter().any(|range| range.contains(address));
        let inside = self.boundaries(class, direction).filter(is_possible);
        inside.chain(ranges.iter().map(IpNet::network)).unique().collect()
    }

    /// What one end lets through if only the blocks that are sure to match do, telling `accepted` why.
    pub(crate) fn trace(
        &self,
        class: usize,
        direction: Direction,
        other: Remote<'_>,
        mut accepted: impl FnMut(Reason<&RuleEntry<'a>>, &Ports),
    ) -> Ports {
        self.count_evaluation();
        let is_trusted = || match other {
            Remote::Class(other) => self.sets.has(self.trusted.set, other),
            Remote::Placed(_, address) | Remote::Address(address) | Remote::Name(address, _) => {
                self.trusted.addresses.contains(address)
            }
        };
        if direction == Direction::Ingress && is_trusted() {
            accepted(Reason::Trusted, &Ports::all());
            return Ports::all();
        }
        let destination = match (direction, other) {
            (Direction::Ingress, _) => self.classes[class].flow_end.pod,
            (Direction::Egress, Remote::Class(other) | Remote::Placed(other, _)) => {
                self.classes[other].flow_end.pod
            }
            (Direction::Egress, Remote::Address(_) | Remote::Name(..)) => None,
        };
        let matches = |entry: &&RuleEntry<'_>| match other {
            Remote::Class(other) => entry.sets.iter().any(|set| self.sets.has(*set, other)),
            Remote::Placed(other, address) => {
                entry.straddled.contains(&self.classes[other].flow_end.at) && entry.has_address(address)
                    || entry.sets.iter().any(|set| self.sets.has(*set, other))
            }
            Remote::Address(address) => entry.has_address(address),
            Remote::Name(address, name) => entry.has_address(address) || entry.has_name(name),
        };
        let (mut allowed, mut left) = (Ports::default(), Ports::all());
        let (tiers, isolated) = self.tiers(class, direction);
        for tier in tiers {
            let mut passed = Ports::default();
            for entry in tier.filter(matches) {
                let hit = entry.ports(destination).and(&left);
                left = left.without(&hit);
                match entry.rule.action {
                    Action::Accept => {
                        accepted(Reason::Rule(entry), &hit);
                        allowed = allowed.or(&hit);
                    }
                    Action::Pass => passed = passed.or(&hit),
                    Action::Deny => {}
                }
            }
            left = left.or(&passed);
        }
        if isolated {
            return allowed;
        }
        accepted(Reason::Open, &left);
        allowed.or(&left)
    }

    /// The addresses at which the verdict of one end may change, with the first of its family.
    pub(crate) fn boundaries(&self, class: usize, direction: Direction) -> impl Iterator<Item = IpAddr> {
        let entries = self.tiers(class, direction).0.into_iter().flatten();
        let first = self.classes[class].family.everywhere()[0].network();
        let trusted = direction.pick(&[][..], self.trusted.addresses.ranges());
        entries
            .flat_map(|entry| entry.addresses.ranges())
            .chain(trusted)
            .copied()
            .flat_map(edges)
            .chain([first])
    }
}

fn compile<'a>(
    classes: &PodClasses<'a>,
    sets: &mut Sets<'a>,
    policy: &'a Policy,
    index: usize,
    rule: &'a Rule,
) -> RuleEntry<'a> {
    let (mut peers, mut blocks) = (Vec::from_iter(rule.peers.is_empty().then_some(Sets::ALL)), Vec::new());
    for peer in &*rule.peers {
        match peer {
            Peer::Pods(selector) => peers.push(sets.select(selector)),
            Peer::Block(block) => blocks.push(block.clone()),
            Peer::Nodes(selector) => {
                let nodes = classes.cluster.nodes.values().filter(|node| selector.matches(&node.labels));
                let addresses = nodes.flat_map(|node| &node.status_addresses);
                blocks.extend(addresses.map(|address| Block { cidr: (*address).into(), except: Vec::new() }));
            }
            Peer::Domain(_) | Peer::Nobody => {}
        }
    }
    let addresses = AddressSet::union(&blocks);
    peers.extend((!blocks.is_empty()).then(|| sets.at(&addresses)));
    let straddled = sets.straddled_by(&addresses);
    RuleEntry { policy, index, rule, sets: peers, addresses, straddled, numbers: Ports::numbers_of(rule) }
}
