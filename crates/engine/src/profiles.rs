//! The local endpoints, and the profiles that they share.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use policy::{Direction, Origin, PerDirection, Policy};

use crate::{
    Change, Endpoint, GroupId, Profile, Share, groups::Groups, index::Matcher, pods::Pods, term::terms,
};

#[derive(Default)]
pub(crate) struct Profiles {
    endpoints: BTreeMap<IpAddr, Endpoint>,
    active: HashMap<Arc<Profile>, Active>,
}

#[derive(Default)]
struct Active {
    users: usize,
    /// What the announced terms came from. `None` until they are announced.
    shares: Option<Vec<Share>>,
}

impl Active {
    fn take_groups(&mut self) -> impl Iterator<Item = GroupId> + use<> {
        self.shares.take().into_iter().flatten().flat_map(|share| share.groups)
    }
}

/// The policies that select the holder of a local address.
pub(crate) enum Selection {
    Exactly(Vec<Arc<Policy>>),
    /// The pod's labels are not known. It is closed in each direction that one of these isolates.
    Perhaps(Vec<Arc<Policy>>),
    /// Its Namespace has not been seen, so neither may its policies have been. It is closed.
    Unknown,
}

impl Profiles {
    /// Takes addresses with the policies that now select them (`None` if no local pod holds
    /// the address), and reports the endpoints, profiles and groups that changed.
    pub fn settle(
        &mut self,
        selections: impl Iterator<Item = (IpAddr, Option<Selection>)>,
        groups: &mut Groups,
        pods: &Pods,
        matcher: &Matcher,
        out: &mut Vec<Change>,
    ) {
        let mut wanted = BTreeMap::new();
        let mut abandoned = Vec::new();
        for (address, selection) in selections {
            let new = selection.map(|selection| {
                PerDirection::from_fn(|direction| self.take(direction, &selection, &mut wanted))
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
            let is_current = |shares: &Vec<Share>| {
                shares.iter().map(|share| Arc::as_ptr(&share.policy)).eq(policies.iter().map(Arc::as_ptr))
            };
            if active.shares.as_ref().is_some_and(is_current) {
                continue;
            }
            released.extend(active.take_groups());
            let mut allowed = Vec::new();
            let direction = profile.direction;
            let share = |policy: Arc<Policy>| {
                let (earlier, mut held) = (allowed.len(), Vec::new());
                for (index, rule) in policy.rules[direction].iter().flatten().enumerate() {
                    let origin = Origin { policy: policy.id.clone(), direction, rule: index };
                    allowed.extend(terms(rule, &origin, |group| {
                        let id = groups.acquire(group, pods, matcher, out);
                        held.push(id);
                        id
                    }));
                }
                Share { policy, terms: allowed.len() - earlier, groups: held }
            };
            active.shares = Some(policies.into_iter().map(share).collect());
            out.push(Change::Profile(profile, Some(allowed)));
        }
        for profile in abandoned {
            let Some(active) = self.active.get_mut(&profile) else { continue };
            active.users -= 1;
            if active.users == 0 {
                released.extend(active.take_groups());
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
        selection: &Selection,
        wanted: &mut BTreeMap<Arc<Profile>, Vec<Arc<Policy>>>,
    ) -> Option<Arc<Profile>> {
        let isolates = |policy: &&Arc<Policy>| policy.rules[direction].is_some();
        let isolating = match selection {
            Selection::Exactly(policies) | Selection::Perhaps(policies)
                if !policies.iter().any(|policy| isolates(&policy)) =>
            {
                return None;
            }
            Selection::Exactly(policies) => policies.iter().filter(isolates).cloned().collect(),
            Selection::Perhaps(_) | Selection::Unknown => Vec::new(),
        };
        let policies = isolating.iter().map(|policy| policy.id.clone()).collect();
        let entry = self.active.entry(Arc::new(Profile { direction, policies }));
        let profile = entry.key().clone();
        entry.or_default().users += 1;
        wanted.insert(profile.clone(), isolating);
        Some(profile)
    }

    pub fn shares(&self) -> impl Iterator<Item = (&Profile, &[Share])> {
        self.active.iter().map(|(profile, active)| (&**profile, active.shares.as_deref().unwrap_or_default()))
    }

    pub fn endpoints(&self) -> &BTreeMap<IpAddr, Endpoint> {
        &self.endpoints
    }
}
