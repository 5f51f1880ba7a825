//! The local endpoints, and the tiers and profiles that they share.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

use itertools::Itertools;
use policy::{Id, PerDirection, Policy, Rule};

use crate::{
    Change, Endpoint, GroupId, PolicyUsage, Profile, Term, Tiers, groups::Groups, index::prune,
    members::Peers, policies::Policies, selection::Selection, slice::Slice, term::terms,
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
    by_policy: HashMap<Id, HashSet<Arc<Profile>>>,
    /// The cluster-wide and closed ones whose terms are still to be announced. A load announces the others'.
    stale: BTreeSet<Arc<Profile>>,
    /// These references are given back last, so that what passes from one user to another stays.
    released: Vec<Arc<Profile>>,
    released_groups: Vec<GroupId>,
}

#[derive(Default)]
struct Active {
    /// How many tiers and loads have it.
    users: usize,
    /// It grows whenever the terms may have changed.
    revision: u64,
    announced: Option<Version>,
}

/// A profile's terms at one time. It holds a reference to each of their groups.
pub(crate) struct Version {
    pub profile: Arc<Profile>,
    revision: u64,
    pub terms: Arc<[Term]>,
    /// What the terms came from, in their order.
    usage: Vec<PolicyUsage>,
}

impl Version {
    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.usage.iter().flat_map(|usage| &usage.groups).copied()
    }

    fn new(
        profile: Arc<Profile>,
        revision: u64,
        parts: impl IntoIterator<Item = (Arc<Policy>, Vec<Term>)>,
        groups: &mut Groups,
    ) -> Self {
        let (mut all, mut usage) = (Vec::new(), Vec::new());
        for (policy, terms) in parts {
            let held = terms.iter().flat_map(Term::groups).sorted_unstable().dedup().collect_vec();
            held.iter().for_each(|id| groups.acquire(*id));
            usage.push(PolicyUsage { policy, terms: terms.len(), groups: held });
            all.extend(terms);
        }
        Self { profile, revision, terms: all.into(), usage }
    }
}

impl Profiles {
    /// Notes that the rules of a policy have changed.
    pub fn refresh(&mut self, policy: &Id) {
        for profile in self.by_policy.get(policy).into_iter().flatten() {
            self.active.entry(profile.clone()).and_modify(|active| active.revision += 1);
            self.stale.extend(policy.is_cluster_scoped().then(|| profile.clone()));
        }
    }

    pub fn is_current(&self, profile: &Arc<Profile>) -> bool {
        self.active
            .get(profile)
            .is_some_and(|active| active.announced.as_ref().is_some_and(|it| it.revision == active.revision))
    }

    pub fn version_in_force(&self, profile: &Arc<Profile>) -> Option<&Version> {
        self.active.get(profile)?.announced.as_ref()
    }

    /// The version that a profile which is held should have now. `terms` gives those of one policy.
    pub fn version(
        &self,
        profile: &Arc<Profile>,
        policies: &Policies,
        groups: &mut Groups,
        mut terms: impl FnMut(&Policy, &mut Groups) -> Vec<Term>,
    ) -> Version {
        let enforced = profile.policies.iter().filter_map(|id| policies.enforced(id));
        let parts = enforced.map(|policy| (policy.clone(), terms(policy, groups))).collect_vec();
        Version::new(profile.clone(), self.active[profile].revision, parts, groups)
    }

    /// Puts a version in force. Its groups must have been announced.
    pub fn install(&mut self, version: Version, out: &mut Vec<Change>) {
        for PolicyUsage { policy, .. } in &version.usage {
            Arc::make_mut(&mut self.policies).insert(policy.id.clone(), policy.clone());
        }
        out.push(Change::Profile(version.profile.clone(), Some(version.terms.clone())));
        let old = self.active.get_mut(&version.profile).and_then(|active| active.announced.replace(version));
        old.into_iter().for_each(|old| self.discard(old));
    }

    pub fn discard(&mut self, version: Version) {
        self.released_groups.extend(version.groups());
    }

    /// Whether a version is the one that its profile should have now.
    pub fn is_latest(&self, version: &Version) -> bool {
        self.active.get(&version.profile).is_some_and(|active| active.revision == version.revision)
    }

    /// Takes the terms that `is_chosen` accepts out of force, unless their policy still has their rule.
    pub fn narrow(
        &mut self,
        profile: &Arc<Profile>,
        is_chosen: impl Fn(&Term) -> bool,
        policies: &Policies,
        groups: &mut Groups,
        out: &mut Vec<Change>,
    ) {
        let Some(old) = self.version_in_force(profile).filter(|_| !self.is_current(profile)) else { return };
        let (mut rest, mut parts) = (&old.terms[..], Vec::new());
        for PolicyUsage { policy, terms, .. } in &old.usage {
            let (own, now) = (rest.split_off(..*terms).unwrap_or_default(), policies.enforced(&policy.id));
            let mut own = own.to_vec();
            if !now.is_some_and(|now| Arc::ptr_eq(now, policy)) && own.iter().any(&is_chosen) {
                let kept: HashSet<&Rule> =
                    now.iter().flat_map(|now| now.rules[profile.direction].iter().flatten()).collect();
                let is_kept = policy.rules[profile.direction]
                    .iter()
                    .flatten()
                    .map(|rule| kept.contains(rule))
                    .collect_vec();
                own.retain(|term| is_kept[term.origin.rule] || !is_chosen(term));
            }
            parts.push((policy.clone(), own));
        }
        if parts.iter().map(|(_, terms)| terms.len()).sum::<usize>() < old.terms.len() {
            self.install(Version::new(profile.clone(), old.revision, parts, groups), out);
        }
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

        abandoned.iter().for_each(|tiers| self.release_tiers(tiers));
        mem::take(&mut self.released).iter().for_each(|profile| self.release(profile, out));
        for profile in mem::take(&mut self.stale) {
            let mut interned = Vec::new();
            let version = self.version(&profile, policies, groups, |policy, groups| {
                terms(policy, profile.direction, |group| *interned.push_mut(groups.intern(group)))
            });
            interned.into_iter().for_each(|id| groups.forget(id));
            version.groups().for_each(|id| groups.announce(id, peers, &mut Slice::whole(), out));
            self.install(version, out);
        }
        self.released_groups.drain(..).for_each(|id| groups.release(id, out));
    }

    fn take(&mut self, mut tiers: Tiers) -> Arc<Tiers> {
        if !self.tiers.contains_key(&tiers) {
            let Tiers { admin, isolating, baseline } = &mut tiers;
            admin
                .iter_mut()
                .chain(isolating)
                .chain(baseline)
                .for_each(|profile| *profile = self.hold(profile));
        }
        let entry = self.tiers.entry(Arc::new(tiers));
        let shared = entry.key().clone();
        *entry.or_default() += 1;
        shared
    }

    /// Takes a reference to a profile, and returns the shared copy.
    pub fn hold(&mut self, profile: &Arc<Profile>) -> Arc<Profile> {
        let entry = self.active.entry(profile.clone());
        let (profile, active) = (entry.key().clone(), entry.or_default());
        active.users += 1;
        if active.users == 1 {
            self.stale.extend(profile.policies.iter().all(Id::is_cluster_scoped).then(|| profile.clone()));
            for id in &profile.policies {
                self.by_policy.entry(id.clone()).or_default().insert(profile.clone());
            }
        }
        profile
    }

    pub fn release_later(&mut self, profile: Arc<Profile>) {
        self.released.push(profile);
    }

    fn release_tiers(&mut self, tiers: &Tiers) {
        let Some(users) = self.tiers.get_mut(tiers) else { return };
        *users -= 1;
        if *users == 0 {
            self.tiers.remove(tiers);
            self.released.extend(tiers.profiles().cloned());
        }
    }

    fn release(&mut self, profile: &Arc<Profile>, out: &mut Vec<Change>) {
        let Some(active) = self.active.get_mut(profile) else { return };
        active.users -= 1;
        if active.users > 0 {
            return;
        }
        self.active
            .remove(profile)
            .and_then(|active| active.announced)
            .into_iter()
            .for_each(|old| self.discard(old));
        self.stale.remove(profile);
        for id in &profile.policies {
            prune(&mut self.by_policy, id, |profiles| profiles.remove(profile) && profiles.is_empty());
            if !self.by_policy.contains_key(id) {
                Arc::make_mut(&mut self.policies).remove(id);
            }
        }
        out.push(Change::Profile(profile.clone(), None));
    }

    pub fn usage(&self) -> impl Iterator<Item = (&Profile, &[PolicyUsage])> {
        self.active
            .iter()
            .filter_map(|(profile, active)| Some((&**profile, &active.announced.as_ref()?.usage[..])))
    }
}
