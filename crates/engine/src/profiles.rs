//! The local endpoints, and the tiers and profiles that they share.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use policy::{Direction, Id, PerDirection, Policy, Tier};

use crate::{
    Change, Endpoint, GroupId, PolicyUsage, Profile, Tiers,
    index::prune,
    members::{Groups, Peers},
    policies::Policies,
    term::terms,
};

pub(crate) type Endpoints = BTreeMap<IpAddr, Endpoint>;
/// Those that are part of a profile, as they are enforced.
pub(crate) type ActivePolicies = HashMap<Id, Arc<Policy>>;

/// Those that select the pod at an address, and may be in none of its chains. The reason of a flow needs them.
pub(crate) type Overridden = BTreeMap<IpAddr, Vec<Arc<Policy>>>;

#[derive(Default)]
pub(crate) struct Profiles {
    pub endpoints: Arc<Endpoints>,
    pub policies: Arc<ActivePolicies>,
    pub overridden: Arc<Overridden>,
    /// With the number of endpoints that have each.
    tiers: HashMap<Arc<Tiers>, usize>,
    active: HashMap<Arc<Profile>, Active>,
    /// The active profiles of each policy.
    by_policy: HashMap<Id, BTreeSet<Arc<Profile>>>,
    /// The profiles whose terms are still to be announced.
    stale: BTreeSet<Arc<Profile>>,
}

#[derive(Default)]
struct Active {
    /// How many tiers have it.
    users: usize,
    /// What the announced terms came from.
    usage: Vec<PolicyUsage>,
}

/// The policies that select the holder of a local address, in the order of evaluation.
pub(crate) enum Selection<'a> {
    Exactly(Vec<&'a Arc<Policy>>),
    /// Too little is known of the pod or its Namespace, so it is closed in these directions.
    Closed(PerDirection<bool>, Vec<&'a Arc<Policy>>),
}

impl Selection<'_> {
    fn overridden(&self) -> Vec<Arc<Policy>> {
        let (Self::Exactly(policies) | Self::Closed(_, policies)) = self;
        let is_out =
            |policy: &&&Arc<Policy>| matches!(self, Self::Closed(..)) || policy.tier > Tier::Namespace;
        policies.iter().filter(is_out).map(|policy| (*policy).clone()).collect()
    }

    /// `None` if nothing can deny.
    fn tiers(&self, direction: Direction) -> Option<Tiers> {
        let can_deny = |policies: &[&Arc<Policy>]| policies.iter().any(|policy| policy.can_deny(direction));
        let profile = |policies: &[&Arc<Policy>]| {
            Arc::new(Profile {
                direction,
                policies: policies.iter().map(|policy| policy.id.clone()).collect(),
            })
        };
        let mut policies = match self {
            Self::Exactly(policies) if !can_deny(policies) => return None,
            Self::Exactly(policies) => policies.clone(),
            Self::Closed(closed, _) => {
                return closed[direction]
                    .then(|| Tiers { isolating: Some(profile(&[])), ..Tiers::default() });
            }
        };
        policies.retain(|policy| policy.rules[direction].is_some());
        let (admin, rest) =
            policies.split_at(policies.partition_point(|policy| policy.tier < Tier::Namespace));
        let (isolating, baseline) =
            rest.split_at(rest.partition_point(|policy| policy.tier == Tier::Namespace));
        let baseline = if isolating.is_empty() && can_deny(baseline) { baseline } else { &[] };
        Some(Tiers {
            admin: admin.chunks(1).map(profile).collect(),
            isolating: (!isolating.is_empty()).then(|| profile(isolating)),
            baseline: baseline.chunks(1).map(profile).collect(),
        })
    }
}

impl Profiles {
    /// Notes that the rules of a policy have changed.
    pub fn refresh(&mut self, policy: &Id) {
        self.stale.extend(self.by_policy.get(policy).into_iter().flatten().cloned());
    }

    /// Whether all that this version of a policy needs is in place.
    pub fn is_current(&self, policy: &Policy) -> bool {
        let directions = Direction::ALL.into_iter().filter(|direction| policy.rules[*direction].is_some());
        let profiles = self.by_policy.get(&policy.id).into_iter().flatten();
        profiles.filter(|profile| !self.stale.contains(*profile)).count() == directions.count()
    }

    /// Takes addresses with the policies that now select them (`None` if no local pod holds
    /// the address), and reports the endpoints, profiles and groups that changed.
    pub fn update<'a>(
        &mut self,
        selections: impl Iterator<Item = (IpAddr, Option<Selection<'a>>)>,
        policies: &Policies,
        groups: &mut Groups,
        peers: &Peers,
        out: &mut Vec<Change>,
    ) {
        let mut abandoned = Vec::new();
        for (address, selection) in selections {
            match selection.as_ref().map(Selection::overridden).filter(|policies| !policies.is_empty()) {
                Some(policies) => _ = Arc::make_mut(&mut self.overridden).insert(address, policies),
                None if self.overridden.contains_key(&address) => {
                    _ = Arc::make_mut(&mut self.overridden).remove(&address)
                }
                None => {}
            }
            let new = selection.map(|selection| {
                PerDirection::from_fn(|direction| selection.tiers(direction).map(|tiers| self.take(tiers)))
            });
            let old = match &new {
                Some(endpoint) => Arc::make_mut(&mut self.endpoints).insert(address, endpoint.clone()),
                None => Arc::make_mut(&mut self.endpoints).remove(&address),
            };
            if old != new {
                out.push(Change::Endpoint(address, new));
            }
            abandoned.extend(old.into_iter().flat_map(|old| [old.egress, old.ingress]).flatten());
        }

        // Groups are released last, so that one which passes between profiles keeps its members.
        let mut released = Vec::new();
        abandoned.iter().for_each(|tiers| self.release(tiers, &mut released, out));
        for profile in std::mem::take(&mut self.stale) {
            let Some(active) = self.active.get_mut(&profile) else { continue };
            released.extend(active.usage.drain(..).flat_map(|usage| usage.groups));
            let mut all = Vec::new();
            for policy in profile.policies.iter().filter_map(|id| policies.enforced(id)) {
                Arc::make_mut(&mut self.policies).insert(policy.id.clone(), policy.clone());
                let mut held = Vec::new();
                let own = terms(policy, profile.direction, |group| {
                    *held.push_mut(groups.acquire(group, peers, out))
                });
                active.usage.push(PolicyUsage { policy: policy.clone(), terms: own.len(), groups: held });
                all.extend(own);
            }
            out.push(Change::Profile(profile, Some(all)));
        }
        for id in released {
            groups.release(id, out);
        }
    }

    fn take(&mut self, mut tiers: Tiers) -> Arc<Tiers> {
        if !self.tiers.contains_key(&tiers) {
            let Tiers { admin, isolating, baseline } = &mut tiers;
            admin.iter_mut().chain(isolating).chain(baseline).for_each(|profile| self.take_profile(profile));
        }
        let entry = self.tiers.entry(Arc::new(tiers));
        let shared = entry.key().clone();
        *entry.or_default() += 1;
        shared
    }

    /// Leaves the shared copy in its place.
    fn take_profile(&mut self, profile: &mut Arc<Profile>) {
        let entry = self.active.entry(profile.clone());
        *profile = entry.key().clone();
        let active = entry.or_default();
        active.users += 1;
        if active.users == 1 {
            self.stale.insert(profile.clone());
            for id in &profile.policies {
                self.by_policy.entry(id.clone()).or_default().insert(profile.clone());
            }
        }
    }

    fn release(&mut self, tiers: &Tiers, released: &mut Vec<GroupId>, out: &mut Vec<Change>) {
        let Some(users) = self.tiers.get_mut(tiers) else { return };
        *users -= 1;
        if *users > 0 {
            return;
        }
        self.tiers.remove(tiers);
        for profile in tiers.profiles() {
            let Some(active) = self.active.get_mut(profile) else { continue };
            active.users -= 1;
            if active.users == 0 {
                released.extend(active.usage.drain(..).flat_map(|usage| usage.groups));
                self.active.remove(profile);
                for id in &profile.policies {
                    prune(&mut self.by_policy, id, |profiles| {
                        profiles.remove(profile) && profiles.is_empty()
                    });
                    if !self.by_policy.contains_key(id) {
                        Arc::make_mut(&mut self.policies).remove(id);
                    }
                }
                out.push(Change::Profile(profile.clone(), None));
            }
        }
    }

    pub fn usage(&self) -> impl Iterator<Item = (&Profile, &[PolicyUsage])> {
        self.active.iter().map(|(profile, active)| (&**profile, &active.usage[..]))
    }
}
