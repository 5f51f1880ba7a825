//! What the policies of one namespace may cost on one node.
//!
//! Each namespace has a budget of its own, so no tenant can use up another's. Within it the
//! smallest policies are admitted first, and one that does not fit allows nothing.

use std::collections::{BTreeMap, HashMap, HashSet};

use policy::{Direction, Id, Name, Origin, Peer, Policy, Port};

use crate::{Group, GroupId, groups::Groups, index::Matcher, pods::Pods, subjects::Subjects, term::terms};

/// Kernel rules, kernel sets, peer selectors and set elements.
type Cost = [usize; 4];

const LIMITS: Cost = [50_000, 5_000, 10_000, 500_000];
const UNITS: [&str; 4] = ["rules", "sets", "peer selectors", "set elements"];
const RULES: usize = 0;
const ELEMENTS: usize = 3;
const FAMILIES: usize = 2;

/// The most that a policy can cost, from its text alone. It spares nearly every namespace the
/// exact count.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    /// In each chain that it is part of.
    rules: usize,
    sets: usize,
    selectors: usize,
    ranges: usize,
    /// For each address of the cluster.
    elements: usize,
}

impl Size {
    pub fn of(policy: &Policy) -> Self {
        let mut size = Self::default();
        for rule in Direction::ALL.iter().filter_map(|&direction| policy.rules[direction].as_ref()).flatten()
        {
            let selectors = rule.peers.iter().filter(|peer| matches!(peer, Peer::Pods(_))).count();
            let kinds = (usize::from(selectors > 0) + usize::from(selectors < rule.peers.len())).max(1);
            let names = rule.ports.iter().filter(|port| matches!(port, Port::Named(_))).count();
            let ranges = rule.peers.iter().map(|peer| match peer {
                Peer::Block(block) => 1 + block.except.len(),
                Peer::Pods(_) => 0,
            });
            size.rules += FAMILIES * kinds * rule.ports.len().max(1);
            size.sets += FAMILIES * kinds * (1 + usize::from(names > 0));
            size.selectors += selectors * (1 + usize::from(names > 0));
            size.ranges += ranges.sum::<usize>();
            size.elements += usize::from(selectors > 0) + kinds * names;
        }
        size
    }

    fn most(self, chains: usize, addresses: usize) -> Cost {
        let elements = self.elements.saturating_mul(addresses).saturating_add(self.ranges);
        [self.rules.saturating_mul(chains), self.sets, self.selectors, elements]
    }
}

fn sum(a: Cost, b: Cost) -> Cost {
    std::array::from_fn(|unit| a[unit].saturating_add(b[unit]))
}

fn exceeded(cost: Cost) -> Option<usize> {
    (0..cost.len()).find(|&unit| cost[unit] > LIMITS[unit])
}

pub(crate) struct Review<'a> {
    pub subjects: &'a Subjects,
    pub pods: &'a Pods,
    pub groups: &'a Groups,
    pub matcher: &'a Matcher,
}

impl Review<'_> {
    /// The policies of a namespace that do not fit, each with the reason.
    pub fn of(&self, namespace: &Name) -> BTreeMap<Id, String> {
        let Some(labels) = self.pods.namespace(namespace) else { return BTreeMap::new() };
        let local = self.pods.local().filter(|pod| pod.id.namespace == *namespace && !pod.is_orphan());
        let local: Vec<_> = local.filter(|pod| !pod.addresses.is_empty()).collect();
        let most =
            self.subjects.sizes_in(labels).map(|size| size.most(local.len(), self.pods.address_count()));
        if exceeded(most.fold(Cost::default(), sum)).is_none() {
            return BTreeMap::new();
        }

        let mut profiles = HashSet::new();
        for pod in local {
            let selecting: Vec<_> = self.subjects.as_written(labels, pod, self.matcher).collect();
            for direction in Direction::ALL {
                let isolating = selecting.iter().filter(|policy| policy.rules[direction].is_some());
                profiles.insert((direction, Vec::from_iter(isolating.map(|policy| &policy.id))));
            }
        }
        let mut chains: HashMap<&Id, BTreeMap<Direction, usize>> = HashMap::new();
        for (direction, policies) in profiles {
            policies
                .into_iter()
                .for_each(|id| *chains.entry(id).or_default().entry(direction).or_default() += 1);
        }
        let mut active: Vec<_> =
            chains.into_iter().filter_map(|(id, chains)| Some((self.subjects.get(id)?, chains))).collect();
        active.sort_by_key(|((policy, size), _)| (size.rules + size.selectors + size.ranges, &policy.id));

        let (mut spent, mut paid, mut unfit) = (Cost::default(), HashSet::new(), BTreeMap::new());
        for ((policy, _), chains) in active {
            let (mut total, mut groups) = (spent, HashSet::new());
            for (direction, chains) in chains {
                total[RULES] += chains * kernel_rules(policy, direction, &mut groups);
            }
            groups.retain(|group| !paid.contains(group));
            total = groups.iter().map(|group| [0, FAMILIES, group.selectors().len(), 0]).fold(total, sum);
            for group in &groups {
                if exceeded(total).is_none() {
                    total[ELEMENTS] +=
                        self.groups.size(group, LIMITS[ELEMENTS] - total[ELEMENTS], self.pods, self.matcher);
                }
            }
            if let Some(unit) = exceeded(total) {
                let (limit, unit) = (LIMITS[unit], UNITS[unit]);
                let reason =
                    format!("with it, its namespace would need more than {limit} {unit} on this node");
                unfit.insert(policy.id.clone(), reason);
            } else {
                spent = total;
                paid.extend(groups);
            }
        }
        unfit
    }
}

/// Counts a policy's rules in one chain, and collects the groups that they use.
fn kernel_rules(policy: &Policy, direction: Direction, groups: &mut HashSet<Group>) -> usize {
    let origin = Origin { policy: policy.id.clone(), direction, rule: 0 };
    let mut note = |group| {
        groups.insert(group);
        GroupId(0)
    };
    let terms = policy.rules[direction].iter().flatten().flat_map(|rule| terms(rule, &origin, &mut note));
    terms.map(|term| if term.is_per_family() { FAMILIES } else { 1 }).sum()
}
