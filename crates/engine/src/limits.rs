//! What the policies of one namespace, or the cluster-wide ones, may cost on one node.
//!
//! Each namespace has a budget of its own, so no tenant can use up another's. Within it the
//! smallest policies are admitted first, and one that does not fit fails closed.

use std::collections::{BTreeMap, HashMap, HashSet};

use policy::{Direction, Id, Name, Pod, Policy};

use crate::{
    Group, GroupId,
    cost::{Cost, FAMILIES},
    members::{Groups, Peers},
    policies::Policies,
    profiles::Profiles,
    term::terms,
};

const NAMESPACE_LIMITS: Cost = [50_000, 5_000, 10_000, 500_000];
const CLUSTER_LIMITS: Cost = [100_000, 20_000, 100_000, 1_000_000];
const UNITS: [&str; 4] = ["rules", "sets", "peer selectors", "set elements"];
const RULES: usize = 0;
const ELEMENTS: usize = 3;

fn sum(a: Cost, b: Cost) -> Cost {
    std::array::from_fn(|unit| a[unit].saturating_add(b[unit]))
}

fn exceeded(cost: Cost, limits: Cost) -> Option<usize> {
    (0..cost.len()).find(|&unit| cost[unit] > limits[unit])
}

/// In how many chains each policy stands, in each direction.
type Chains<'a> = HashMap<&'a Id, BTreeMap<Direction, usize>>;

pub(crate) struct LimitCheck<'a> {
    pub policies: &'a Policies,
    pub profiles: &'a Profiles,
    pub groups: &'a Groups,
    pub peers: &'a Peers,
}

impl LimitCheck<'_> {
    /// The policies of a namespace that do not fit, each with the reason. The cluster-wide ones
    /// have the empty namespace.
    pub fn of(&self, namespace: &Name) -> BTreeMap<Id, String> {
        let pods = &self.peers.pods;
        let addresses = pods.addresses.count + self.peers.nodes.addresses().len();
        let local = pods.local().filter(|pod| !pod.is_orphan() && !pod.addresses.is_empty());
        if namespace.is_empty() {
            if exceeded(self.most_of_cluster(addresses), CLUSTER_LIMITS).is_none() {
                return BTreeMap::new();
            }
            return self.admit(self.chains(namespace, local), CLUSTER_LIMITS, "the cluster-wide policies");
        }
        let Some(labels) = pods.namespace(namespace) else { return BTreeMap::new() };
        let local = Vec::from_iter(local.filter(|pod| pod.id.namespace == *namespace));
        let most = self.policies.sizes_in(labels).map(|size| size.most(local.len(), addresses));
        if exceeded(most.fold(Cost::default(), sum), NAMESPACE_LIMITS).is_none() {
            return BTreeMap::new();
        }
        self.admit(self.chains(namespace, local.into_iter()), NAMESPACE_LIMITS, "its namespace")
    }

    /// No more than every group in use now, and the most that each other policy can add.
    fn most_of_cluster(&self, addresses: usize) -> Cost {
        let [groups, selectors, elements] = self.groups.totals();
        let each = self.policies.cluster_scoped().map(|(policy, size)| {
            if !self.policies.is_suspended(&policy.id) && self.profiles.is_current(policy) {
                [size.rules, 0, 0, 0]
            } else {
                size.most(1, addresses)
            }
        });
        each.fold([0, FAMILIES * groups, selectors, elements], sum)
    }

    fn chains<'a>(&'a self, namespace: &Name, local: impl Iterator<Item = &'a Pod>) -> Chains<'a> {
        let mut profiles = HashSet::new();
        for pod in local {
            let Some(labels) = self.peers.pods.namespace(&pod.id.namespace) else { continue };
            let selecting = self.policies.as_written(labels, pod, &self.peers.matcher);
            let selecting = Vec::from_iter(selecting.filter(|policy| policy.id.namespace == *namespace));
            for direction in Direction::ALL {
                let applying = selecting.iter().filter(|policy| policy.rules[direction].is_some());
                let ids = applying.map(|policy| &policy.id);
                if namespace.is_empty() {
                    profiles.extend(ids.map(|id| (direction, vec![id])));
                } else {
                    profiles.insert((direction, ids.collect()));
                }
            }
        }
        let mut chains = Chains::new();
        for (direction, policies) in profiles {
            policies
                .into_iter()
                .for_each(|id| *chains.entry(id).or_default().entry(direction).or_default() += 1);
        }
        chains
    }

    fn admit(&self, chains: Chains<'_>, limits: Cost, payer: &str) -> BTreeMap<Id, String> {
        let mut active: Vec<_> =
            chains.into_iter().filter_map(|(id, chains)| Some((self.policies.get(id)?, chains))).collect();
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
                if exceeded(total, limits).is_none() {
                    total[ELEMENTS] +=
                        self.groups.size(group, limits[ELEMENTS] - total[ELEMENTS], self.peers);
                }
            }
            if let Some(unit) = exceeded(total, limits) {
                let (limit, unit) = (limits[unit], UNITS[unit]);
                let reason = format!("with it, {payer} would need more than {limit} {unit} on this node");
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
    let note = |group| {
        groups.insert(group);
        GroupId(0)
    };
    terms(policy, direction, note).iter().map(|term| if term.is_per_family() { FAMILIES } else { 1 }).sum()
}
