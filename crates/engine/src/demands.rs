//! What the policies that select local pods would take, if all were enforced as written.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

use policy::{Direction, Id, PerDirection, Policy};

use crate::{
    GroupId, Profile,
    change::Isolating,
    cost::Cost,
    groups::Groups,
    limits,
    policies::Policies,
    term::{kernel_rules, terms},
};

/// A NetworkPolicy with more groups than this has neither sets nor rules for those that are empty. In a
/// smaller one they stay, so that a first peer costs no more than any other.
const MOST_KEPT_EMPTY: usize = 64;

#[derive(Default)]
pub(crate) struct Demands {
    by_address: HashMap<IpAddr, Vec<Arc<Profile>>>,
    /// With the number of addresses that have each.
    profiles: HashMap<Arc<Profile>, usize>,
    pub by_policy: BTreeMap<Id, Demand>,
    /// The policies whose demand is to be worked out again.
    changed: BTreeSet<Id>,
    /// Of all of them together, the rules and what `refused` holds.
    pub total: Cost,
}

#[derive(Default)]
pub(crate) struct Demand {
    /// In how many chains the policy stands.
    chains: PerDirection<usize>,
    version: Option<Arc<Policy>>,
    /// Its rules in one chain.
    rules: PerDirection<usize>,
    /// The cost of its groups if that alone is past a limit. Then none is kept.
    refused: Cost,
    /// All that it takes but its groups.
    pub cost: Cost,
    pub groups: Vec<GroupId>,
    /// The smallest policies are admitted first.
    pub size: usize,
}

impl Demand {
    pub fn omits_empty_groups(&self, id: &Id) -> bool {
        !id.is_cluster_scoped() && self.groups.len() > MOST_KEPT_EMPTY
    }

    fn set_version(&mut self, policy: Option<&Arc<Policy>>, groups: &mut Groups) {
        let mut named = HashSet::new();
        self.rules = PerDirection::from_fn(|direction| {
            let note = |group| (named.insert(group), GroupId(0)).1;
            policy.map_or(0, |policy| kernel_rules(&terms(policy, direction, note)))
        });
        let cost: Cost = named.iter().filter(|group| !group.is_all_pods()).map(Cost::of).sum();
        let alone = Cost { rules: self.rules.egress.max(self.rules.ingress), ..cost };
        let is_refused =
            policy.is_some_and(|policy| limits::of_scope(&policy.id).exceeded_by(alone).is_some());
        self.size = self.rules.egress + self.rules.ingress + cost.selectors + cost.elements;
        (self.version, self.refused) = (policy.cloned(), if is_refused { cost } else { Cost::default() });
        let new = named.into_iter().filter(|_| !is_refused).map(|group| groups.intern(group)).collect();
        mem::replace(&mut self.groups, new).into_iter().for_each(|id| groups.forget(id));
    }
}

impl Demands {
    /// Takes the policies that select an address. Returns the profiles of its NetworkPolicies.
    pub fn select(&mut self, address: IpAddr, policies: &[&Arc<Policy>]) -> Isolating {
        let mut held = Vec::new();
        let isolating = PerDirection::from_fn(|direction| {
            let applying = policies.iter().filter(|policy| policy.rules[direction].is_some());
            let (cluster_wide, own): (Vec<_>, Vec<_>) =
                applying.map(|policy| policy.id.clone()).partition(Id::is_cluster_scoped);
            held.extend(cluster_wide.into_iter().map(|id| self.take(Profile::new(direction, vec![id]))));
            (!own.is_empty()).then(|| held.push_mut(self.take(Profile::new(direction, own))).clone())
        });
        let old = if held.is_empty() {
            self.by_address.remove(&address)
        } else {
            self.by_address.insert(address, held)
        };
        old.into_iter().flatten().for_each(|profile| self.release(&profile));
        isolating
    }

    /// The profiles of the cluster-wide policies that select an address.
    pub fn cluster_wide(&self, address: IpAddr) -> Vec<Arc<Profile>> {
        let all = self.by_address.get(&address).into_iter().flatten();
        all.filter(|profile| profile.cluster_policy().is_some()).cloned().collect()
    }

    /// Those of the cluster-wide policies.
    pub fn cluster_wide_groups(&self) -> impl Iterator<Item = &GroupId> {
        self.by_policy
            .iter()
            .take_while(|(id, _)| id.is_cluster_scoped())
            .flat_map(|(_, demand)| &demand.groups)
    }

    /// Notes that a policy has a new version.
    pub fn refresh(&mut self, policy: &Id) {
        self.changed.extend(self.by_policy.contains_key(policy).then(|| policy.clone()));
    }

    /// Brings the demands up to date, and returns the policies whose demand may have changed.
    pub fn update(&mut self, policies: &Policies, groups: &mut Groups) -> BTreeSet<Id> {
        let changed = mem::take(&mut self.changed);
        for id in &changed {
            let Some(demand) = self.by_policy.get_mut(id) else { continue };
            let policy = policies.get(id).filter(|_| demand.chains != PerDirection::default());
            if policy.map(Arc::as_ptr) != demand.version.as_ref().map(Arc::as_ptr) {
                demand.set_version(policy, groups);
            }
            self.total -= demand.cost;
            let rules = Direction::ALL.map(|each| demand.chains[each] * demand.rules[each]).iter().sum();
            demand.cost = Cost { rules, ..demand.refused };
            self.total += demand.cost;
            if demand.chains == PerDirection::default() {
                self.by_policy.remove(id);
            }
        }
        changed
    }

    fn take(&mut self, profile: Arc<Profile>) -> Arc<Profile> {
        let entry = self.profiles.entry(profile);
        let (shared, users) = (entry.key().clone(), entry.or_default());
        *users += 1;
        if *users == 1 {
            self.count(&shared, 1);
        }
        shared
    }

    fn release(&mut self, profile: &Arc<Profile>) {
        let Some(users) = self.profiles.get_mut(profile) else { return };
        *users -= 1;
        if *users == 0 {
            self.profiles.remove(profile);
            self.count(profile, -1);
        }
    }

    fn count(&mut self, Profile { direction, policies, .. }: &Profile, by: isize) {
        for id in policies {
            let chains = &mut self.by_policy.entry(id.clone()).or_default().chains[*direction];
            *chains = chains.saturating_add_signed(by);
            self.changed.insert(id.clone());
        }
    }
}
