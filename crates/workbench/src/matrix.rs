//! Judges every port between two classes at once.

mod rows;
mod sets;

use std::{cell::Cell, net::IpAddr};

use policy::{Action, AddressSet, Block, Direction, Peer, PerDirection, Pod, Policy, Port, Rule, Tier};

pub(crate) use self::{
    rows::Rows,
    sets::{SetId, Sets},
};
use crate::{Ports, Scene, scene::edges};

pub struct Matrix<'a> {
    pub(crate) scene: &'a Scene<'a>,
    pub(crate) sets: Sets<'a>,
    /// In the order in which they judge.
    pub(crate) policies: Vec<Compiled<'a>>,
    /// For each class, the enforced ones among them that judge it.
    profiles: Vec<PerDirection<Vec<usize>>>,
    judged: Cell<usize>,
}

pub(crate) struct Compiled<'a> {
    pub policy: &'a Policy,
    pub subject: SetId,
    pub steps: PerDirection<Vec<Step<'a>>>,
}

/// A rule whose peers have been looked up.
pub(crate) struct Step<'a> {
    pub policy: &'a Policy,
    pub index: usize,
    pub rule: &'a Rule,
    sets: Vec<SetId>,
    /// Those of its blocks and nodes.
    pub addresses: AddressSet,
    /// Its ports, apart from the named ones.
    pub numbers: Ports,
}

/// Who is at the far end.
#[derive(Clone, Copy)]
pub(crate) enum Other {
    Class(usize),
    /// One that no pod has.
    Address(IpAddr),
}

impl Step<'_> {
    pub fn ports(&self, destination: Option<&Pod>) -> Ports {
        let named = self.rule.ports.iter().filter(|port| matches!(port, Port::Named(_)));
        named.fold(self.numbers.clone(), |ports, port| ports.or(&Ports::of(port, destination)))
    }
}

impl<'a> Matrix<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        let mut ranked = Vec::from_iter(scene.cluster.policies.values());
        ranked.sort_by_key(|policy| policy.rank());
        let mut sets = Sets::new(scene);
        let mut profiles = vec![PerDirection::<Vec<usize>>::default(); scene.classes.len()];
        let mut policies = Vec::new();
        for policy in ranked {
            let subject = sets.select(&policy.subject);
            for direction in Direction::ALL
                .into_iter()
                .filter(|direction| !policy.audited && policy.rules[*direction].is_some())
            {
                sets[subject].iter().for_each(|class| profiles[*class][direction].push(policies.len()));
            }
            let steps = PerDirection::from_fn(|direction| {
                let rules = policy.rules[direction].iter().flatten().enumerate();
                rules.map(|(index, rule)| compile(scene, &mut sets, policy, index, rule)).collect()
            });
            policies.push(Compiled { policy, subject, steps });
        }
        Self { scene, sets, policies, profiles, judged: Cell::new(0) }
    }

    /// How many times one end of a connection has been judged. Tests bound the work by it.
    pub fn judged(&self) -> usize {
        self.judged.get()
    }

    pub(crate) fn judges(&self, class: usize, direction: Direction) -> impl Iterator<Item = &Compiled<'a>> {
        self.profiles[class][direction].iter().map(|index| &self.policies[*index])
    }

    /// The rules of the Admin tier, those of the tier that comes next, and whether that one isolates.
    fn tiers(&self, class: usize, direction: Direction) -> ([impl Iterator<Item = &Step<'a>>; 2], bool) {
        let profile = &self.profiles[class][direction];
        let tier = |index: &usize| self.policies[*index].policy.tier;
        let (admin, rest) = profile.split_at(profile.partition_point(|index| tier(index) < Tier::Namespace));
        let (isolating, baseline) =
            rest.split_at(rest.partition_point(|index| tier(index) == Tier::Namespace));
        let tiers = [admin, if isolating.is_empty() { baseline } else { isolating }];
        (
            tiers.map(|tier| tier.iter().flat_map(move |index| &self.policies[*index].steps[direction])),
            !isolating.is_empty(),
        )
    }

    pub(crate) fn between(&self, source: usize, destination: usize) -> Ports {
        let egress = self.end(source, Direction::Egress, Other::Class(destination));
        if egress.is_empty() {
            egress
        } else {
            egress.and(&self.end(destination, Direction::Ingress, Other::Class(source)))
        }
    }

    /// What one end lets through.
    pub(crate) fn end(&self, class: usize, direction: Direction, other: Other) -> Ports {
        self.trace(class, direction, other, |_, _| {})
    }

    /// The same, telling `accepted` which rule lets each port through. `None` is for want of any.
    pub(crate) fn trace(
        &self,
        class: usize,
        direction: Direction,
        other: Other,
        mut accepted: impl FnMut(Option<&Step<'a>>, &Ports),
    ) -> Ports {
        self.judged.update(|count| count + 1);
        let destination = match (direction, other) {
            (Direction::Ingress, _) => self.scene.classes[class].party.pod,
            (Direction::Egress, Other::Class(other)) => self.scene.classes[other].party.pod,
            (Direction::Egress, Other::Address(_)) => None,
        };
        let matches = |step: &&Step<'_>| match other {
            Other::Class(other) => step.sets.iter().any(|set| self.sets.has(*set, other)),
            Other::Address(address) => step.rule.peers.is_empty() || step.addresses.contains(address),
        };
        let (mut allowed, mut left) = (Ports::default(), Ports::all());
        let (tiers, isolated) = self.tiers(class, direction);
        for tier in tiers {
            let mut passed = Ports::default();
            for step in tier.filter(matches) {
                let hit = step.ports(destination).and(&left);
                left = left.without(&hit);
                match step.rule.action {
                    Action::Accept => {
                        accepted(Some(step), &hit);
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
        accepted(None, &left);
        allowed.or(&left)
    }

    /// The addresses at which the verdict of one end may change, with the first of its family.
    pub(crate) fn borders(&self, class: usize, direction: Direction) -> impl Iterator<Item = IpAddr> {
        let steps = self.tiers(class, direction).0.into_iter().flatten();
        let first = self.scene.classes[class].family.everywhere()[0].network();
        steps.flat_map(|step| step.addresses.ranges()).copied().flat_map(edges).chain([first])
    }
}

fn compile<'a>(
    scene: &Scene<'a>,
    sets: &mut Sets<'a>,
    policy: &'a Policy,
    index: usize,
    rule: &'a Rule,
) -> Step<'a> {
    let (mut peers, mut blocks) = (Vec::from_iter(rule.peers.is_empty().then_some(Sets::ALL)), Vec::new());
    for peer in &*rule.peers {
        match peer {
            Peer::Pods(selector) => peers.push(sets.select(selector)),
            Peer::Block(block) => blocks.push(block.clone()),
            Peer::Nodes(selector) => {
                let nodes = scene.cluster.nodes.values().filter(|node| selector.matches(&node.labels));
                let addresses = nodes.flat_map(|node| &node.status_addresses);
                blocks.extend(addresses.map(|address| Block { cidr: (*address).into(), except: Vec::new() }));
            }
            Peer::Nobody => {}
        }
    }
    let addresses = AddressSet::union(&blocks);
    peers.extend((!blocks.is_empty()).then(|| sets.at(&addresses, &blocks)));
    let numbers = if rule.ports.is_empty() {
        Ports::all()
    } else {
        rule.ports.iter().map(|port| Ports::of(port, None)).collect()
    };
    Step { policy, index, rule, sets: peers, addresses, numbers }
}
