//! The local endpoints, and the profiles that they share.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    net::IpAddr,
    sync::Arc,
};

use policy::{Direction, Origin, PerDirection, Policy};

use crate::{Change, Endpoint, GroupId, Profile, groups::Groups, index::Matcher, pods::Pods, term::terms};

#[derive(Default)]
pub(crate) struct Profiles {
    endpoints: BTreeMap<IpAddr, Endpoint>,
    active: HashMap<Arc<Profile>, Active>,
}

#[derive(Default)]
struct Active {
    users: usize,
    /// The versions of the policies that the announced terms came from.
    policies: Vec<Arc<Policy>>,
    /// One entry for each reference that those terms hold.
    groups: Vec<GroupId>,
}

impl Profiles {
    /// Takes addresses with the policies that now select them (`None` if no local pod holds
    /// the address), and reports the endpoints, profiles and groups that changed.
    pub fn settle(
        &mut self,
        selections: impl Iterator<Item = (IpAddr, Option<Vec<Arc<Policy>>>)>,
        groups: &mut Groups,
        pods: &Pods,
        matcher: &Matcher,
        out: &mut Vec<Change>,
    ) {
        let mut wanted = BTreeMap::new();
        let mut abandoned = Vec::new();
        for (address, policies) in selections {
            let new = policies.map(|policies| {
                PerDirection::from_fn(|direction| self.take(direction, &policies, &mut wanted))
            });
            let old = match &new {
                Some(endpoint) => self.endpoints.insert(address, endpoint.clone()),
                None => self.endpoints.remove(&address),
            };
            if old != new {
                out.push(Change::Endpoint(address, new));
            }
            abandoned.extend(old.into_iter().flat_map(|old| [old.egress, old.ingress]).flatten());
        }

        // Groups are released last, so that one which passes between profiles keeps its members.
        let mut released = Vec::new();
        for (profile, policies) in wanted {
            let Some(active) = self.active.get_mut(&profile) else { continue };
            if active.policies.iter().map(Arc::as_ptr).eq(policies.iter().map(Arc::as_ptr)) {
                continue;
            }
            released.append(&mut active.groups);
            let mut allowed = Vec::new();
            let direction = profile.direction;
            for policy in &policies {
                for (index, rule) in policy.rules[direction].iter().flatten().enumerate() {
                    let origin = Origin { policy: policy.id.clone(), direction, rule: index };
                    allowed.extend(terms(rule, &origin, |group| {
                        let id = groups.acquire(group, pods, matcher, out);
                        active.groups.push(id);
                        id
                    }));
                }
            }
            active.policies = policies;
            out.push(Change::Profile(profile, Some(allowed)));
        }
        for profile in abandoned {
            let Some(active) = self.active.get_mut(&profile) else { continue };
            active.users -= 1;
            if active.users == 0 {
                released.extend(mem::take(&mut active.groups));
                self.active.remove(&profile);
                out.push(Change::Profile(profile, None));
            }
        }
        for id in released {
            groups.release(id, out);
        }
    }

    /// Takes a reference to the profile that some policies make in one direction, if any.
    fn take(
        &mut self,
        direction: Direction,
        policies: &[Arc<Policy>],
        wanted: &mut BTreeMap<Arc<Profile>, Vec<Arc<Policy>>>,
    ) -> Option<Arc<Profile>> {
        let isolating: Vec<_> =
            policies.iter().filter(|policy| policy.rules[direction].is_some()).cloned().collect();
        if isolating.is_empty() {
            return None;
        }
        let policies = isolating.iter().map(|policy| policy.id.clone()).collect();
        let entry = self.active.entry(Arc::new(Profile { direction, policies }));
        let profile = entry.key().clone();
        entry.or_default().users += 1;
        wanted.insert(profile.clone(), isolating);
        Some(profile)
    }

    pub fn endpoints(&self) -> &BTreeMap<IpAddr, Endpoint> {
        &self.endpoints
    }
}
