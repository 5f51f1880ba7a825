//! Takes each namespace's NetworkPolicies to the compiler, in slices if they are large.
//!
//! A load is for the policies and pods as they were when it began, so later changes cannot put it off. Its sets
//! and rules are written where nothing points to them, while the old ones stay in force.
//!
//! Old rules must not meet newer labels, since together they could allow what no state of the cluster did. So
//! a rule that is on its way out goes at once if it would match another peer. If that is not enough, because a pod
//! is leaving the rule and others are not, the namespace's change is written whole.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

use itertools::Itertools;
use policy::{Direction, Id, Name, PerDirection, Pod, Uid};

use crate::{
    Change, GroupId, Profile, Term,
    change::Isolating,
    cost::Cost,
    demands::Demands,
    groups::Groups,
    members::Peers,
    policies::Policies,
    profiles::{Profiles, Version},
    slice::{Shares, Slice},
    term::{kernel_rules, terms},
};

/// A changed rule has those beside it in its branch written again.
const REWRITTEN_BESIDE: usize = 64;

#[derive(Default)]
pub(crate) struct Loads {
    addresses: BTreeMap<IpAddr, Local>,
    /// The namespaces whose policies are not all in force.
    backlog: BTreeMap<Name, Backlog>,
    /// Whether a new pod is open until its rules are in force, and not closed.
    pub open_meanwhile: bool,
}

struct Local {
    pod: (Id, Uid),
    wanted: Isolating,
    in_force: Isolating,
}

#[derive(Default)]
struct Backlog {
    load: Option<Load>,
    /// The groups that have come to match more since the namespace fell behind.
    widened: HashSet<GroupId>,
    /// Whether another tier may have come to allow more since then.
    tiers_changed: bool,
    /// Whether that has been noted since the old rules were last narrowed.
    has_news: bool,
    /// How many more loads must finish until the changes before the last mark are in force.
    owed: usize,
}

struct Load {
    /// The pods that change their profiles.
    moves: Vec<(IpAddr, (Id, Uid), Isolating)>,
    held: Vec<Arc<Profile>>,
    /// Those that are still to be announced.
    groups: Vec<GroupId>,
    drafts: Vec<Draft>,
}

struct Draft {
    version: Version,
    rules_left: usize,
    /// Pods enter or leave its chain, so it must change in the same plan as they move.
    is_crossed: bool,
}

/// The parts of the engine that a load works on.
pub(crate) struct Parts<'a> {
    pub demands: &'a Demands,
    pub policies: &'a Policies,
    pub profiles: &'a mut Profiles,
    pub groups: &'a mut Groups,
    pub peers: &'a Peers,
    pub dirty_addresses: &'a mut BTreeSet<IpAddr>,
    pub out: &'a mut Vec<Change>,
}

impl Loads {
    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty()
    }

    pub fn namespaces(&self) -> usize {
        self.backlog.len()
    }

    pub fn in_force(&self, address: IpAddr) -> Isolating {
        self.addresses.get(&address).map(|local| local.in_force.clone()).unwrap_or_default()
    }

    /// Notes that a policy of the namespace has changed.
    pub fn refresh(&mut self, namespace: &Name) {
        if !namespace.is_empty() {
            self.backlog.entry(namespace.clone()).or_default();
        }
    }

    /// Takes the pod that holds an address, with the profiles that it should have.
    pub fn want(&mut self, address: IpAddr, pod: Option<&Pod>, wanted: Isolating, profiles: &Profiles) {
        let (old, Some(pod)) = (self.addresses.remove(&address), pod) else { return };
        let pod = (pod.id.clone(), pod.precedence.uid.clone());
        let old = old.filter(|old| old.pod == pod).map(|old| old.in_force);
        let in_force = PerDirection::from_fn(|direction| match (wanted[direction].clone()?, &old) {
            (profile, _) if profiles.is_current(&profile) => Some(profile),
            (_, Some(old)) => old[direction].clone(),
            (_, None) => (!self.open_meanwhile).then(|| Profile::closed(direction)),
        });
        if in_force != wanted {
            self.refresh(&pod.0.namespace);
        }
        self.addresses.insert(address, Local { pod, wanted, in_force });
    }

    /// Drops the loads that need a policy which is no longer to be loaded. They begin again.
    pub fn cancel(
        &mut self,
        is_cancelled: impl Fn(&Name) -> bool,
        profiles: &mut Profiles,
        out: &mut Vec<Change>,
    ) {
        for (_, backlog) in self.backlog.iter_mut().filter(|(namespace, _)| is_cancelled(namespace)) {
            let Some(Load { held, drafts, .. }) = backlog.load.take() else { continue };
            backlog.owed = backlog.owed.min(1);
            held.into_iter().for_each(|profile| profiles.release_later(profile));
            for Draft { version, .. } in drafts {
                out.push(Change::Prepared(version.profile.clone(), Arc::default(), 0));
                profiles.discard(version);
            }
        }
    }

    /// Notes that the cluster-wide policies may now leave more to the policies of some namespaces.
    pub fn note_other_tiers(&mut self, is_concerned: impl Fn(&Name) -> bool) {
        for (_, backlog) in self.backlog.iter_mut().filter(|(namespace, _)| is_concerned(namespace)) {
            (backlog.tiers_changed, backlog.has_news) = (true, true);
        }
    }

    /// Has [`Loads::owes`] hold until every change so far is in force.
    pub fn mark(&mut self) {
        self.backlog.values_mut().for_each(|backlog| backlog.owed = 1 + usize::from(backlog.load.is_some()));
    }

    pub fn owes(&self) -> bool {
        self.backlog.values().any(|backlog| backlog.owed > 0)
    }

    /// Gives each namespace that is behind its share of the work. Returns those that must finish before the
    /// next commit.
    pub fn advance(
        &mut self,
        undecided: &BTreeSet<Name>,
        shares: &Shares,
        parts: &mut Parts<'_>,
    ) -> BTreeSet<Name> {
        let Self { addresses, backlog, .. } = self;
        let (namespaces, mut urgent) = (backlog.len(), BTreeSet::new());
        backlog.retain(|namespace, backlog| {
            let mut slice = shares.of(namespace, namespaces);
            let mut has_news = mem::take(&mut backlog.has_news) || !parts.groups.recent.widened.is_empty();
            loop {
                let load = match &mut backlog.load {
                    Some(load) => load,
                    None if undecided.contains(namespace) => break,
                    None => match Load::begin(of(addresses, namespace), parts) {
                        Some(load) => backlog.load.insert(load),
                        None => return false,
                    },
                };
                let drafts = load.drafts.len();
                let is_ready = load.advance(&mut slice, parts);
                has_news |= is_ready || load.drafts.len() < drafts;
                let Some(load) = backlog.load.take_if(|_| is_ready) else { break };
                load.finish(addresses, parts);
                backlog.owed = backlog.owed.saturating_sub(1);
            }
            backlog.widened.extend(&parts.groups.recent.widened);
            if has_news && !backlog.narrow(of(addresses, namespace), parts) {
                urgent.insert(namespace.clone());
            }
            true
        });
        urgent
    }
}

fn of<'a>(
    addresses: &'a BTreeMap<IpAddr, Local>,
    namespace: &'a Name,
) -> impl Iterator<Item = (IpAddr, &'a Local)> {
    addresses
        .iter()
        .filter(move |(_, local)| local.pod.0.namespace == *namespace)
        .map(|(address, local)| (*address, local))
}

fn each(isolating: &Isolating) -> impl Iterator<Item = &Arc<Profile>> {
    isolating.egress.iter().chain(&isolating.ingress)
}

impl Load {
    /// `None` if all is in force.
    fn begin<'a>(locals: impl Iterator<Item = (IpAddr, &'a Local)>, parts: &mut Parts<'_>) -> Option<Self> {
        let (mut moves, mut wanted, mut crossed) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for (address, Local { pod, wanted: new, in_force }) in locals {
            wanted.extend(each(new));
            if in_force != new {
                crossed.extend(each(new).chain(each(in_force)));
                moves.push((address, pod.clone(), new.clone()));
            }
        }
        let stale =
            Vec::from_iter(wanted.iter().copied().filter(|profile| !parts.profiles.is_current(profile)));
        if moves.is_empty() && stale.is_empty() {
            return None;
        }
        let held = wanted.iter().map(|profile| parts.profiles.hold(profile)).collect();

        let Parts { demands, policies, profiles, groups, .. } = parts;
        let (mut known, mut interned) = (HashMap::new(), Vec::new());
        let drafts = Vec::from_iter(stale.into_iter().map(|profile| {
            let version = profiles.version(profile, policies, groups, |policy, groups| {
                let written = known.entry((policy.id.clone(), profile.direction)).or_insert_with(|| {
                    let mut all =
                        terms(policy, profile.direction, |group| *interned.push_mut(groups.intern(group)));
                    if demands
                        .by_policy
                        .get(&policy.id)
                        .is_some_and(|demand| demand.omits_empty_groups(&policy.id))
                    {
                        all.retain(|term| !term.groups().any(|group| groups.is_empty(group)));
                    }
                    all
                });
                written.clone()
            });
            let old = profiles.version_in_force(profile);
            let rules_left = rules_to_write(old.map_or(&[], |old| &old.terms), &version.terms);
            Draft { rules_left, is_crossed: old.is_some() && crossed.contains(profile), version }
        }));
        interned.into_iter().for_each(|id| groups.forget(id));
        let unannounced =
            drafts.iter().flat_map(|draft| draft.version.groups()).filter(|id| !groups.is_current(*id));
        Some(Self { moves, held, groups: BTreeSet::from_iter(unannounced).into_iter().collect(), drafts })
    }

    /// Returns whether all that is left can be done now.
    fn advance(
        &mut self,
        slice: &mut Slice,
        Parts { profiles, groups, peers, out, .. }: &mut Parts<'_>,
    ) -> bool {
        while let Some(&id) = self.groups.last() {
            if slice.is_spent() {
                return false;
            }
            groups.announce(id, peers, slice, out);
            self.groups.pop();
        }
        let mut rules = slice.rules();
        for draft in self.drafts.iter_mut().filter(|draft| draft.rules_left > 0) {
            if draft.rules_left > rules {
                let Version { profile, terms, .. } = &draft.version;
                out.extend((rules > 0).then(|| Change::Prepared(profile.clone(), terms.clone(), rules)));
                draft.rules_left -= rules;
                break;
            }
            slice.write(Cost { rules: draft.rules_left, ..Cost::default() });
            rules -= draft.rules_left;
            if draft.is_crossed {
                out.push(Change::Prepared(
                    draft.version.profile.clone(),
                    draft.version.terms.clone(),
                    usize::MAX,
                ));
            }
            draft.rules_left = 0;
        }
        let is_ready = self.drafts.iter().all(|draft| draft.rules_left == 0);
        let written =
            self.drafts.extract_if(.., |draft| draft.rules_left == 0 && (is_ready || !draft.is_crossed));
        written.for_each(|draft| profiles.install(draft.version, out));
        is_ready
    }

    fn finish(self, addresses: &mut BTreeMap<IpAddr, Local>, parts: &mut Parts<'_>) {
        for (address, pod, isolating) in self.moves {
            if let Some(local) = addresses.get_mut(&address).filter(|local| local.pod == pod) {
                // It may have gone straight to a later one.
                for direction in Direction::ALL {
                    if local.in_force[direction] != local.wanted[direction] {
                        local.in_force[direction].clone_from(&isolating[direction]);
                    }
                }
                parts.dirty_addresses.insert(address);
            }
        }
        self.held.into_iter().for_each(|profile| parts.profiles.release_later(profile));
    }
}

/// An estimate, in kernel rules.
fn rules_to_write(old: &[Term], new: &[Term]) -> usize {
    let all = kernel_rules(new);
    if all <= REWRITTEN_BESIDE {
        return all;
    }
    let changed = HashSet::<&Term>::from_iter(old).symmetric_difference(&new.iter().collect()).count();
    all.min(changed.saturating_mul(REWRITTEN_BESIDE))
}

impl Backlog {
    /// Takes away what is in force, is no longer wanted, and may have come to allow more. Returns false if
    /// some of that cannot be taken away alone.
    fn narrow<'a>(&self, locals: impl Iterator<Item = (IpAddr, &'a Local)>, parts: &mut Parts<'_>) -> bool {
        let Parts { profiles, policies, groups, out, .. } = parts;
        let is_wider = |term: &Term| self.tiers_changed || term.groups().any(|id| self.widened.contains(&id));
        let pairs = locals
            .flat_map(|(_, local)| Direction::ALL.map(|each| (&local.in_force[each], &local.wanted[each])));
        let mut narrowed = HashSet::new();
        pairs.unique().all(|pair| {
            let (Some(old), Some(new)) = pair else { return !self.tiers_changed || pair.0 == pair.1 };
            let terms = profiles.version_in_force(old).map_or(&[][..], |old| &old.terms);
            if !terms.iter().any(is_wider) {
                return true;
            }
            let is_lost = |term: &Term| new.policies.binary_search(&term.origin.policy).is_err();
            if old != new && terms.iter().any(|term| is_wider(term) && is_lost(term)) {
                return false;
            }
            if narrowed.insert(old) {
                // An edited rule may still have some of its terms.
                let drafts = self.load.iter().flat_map(|load| &load.drafts).map(|draft| &draft.version);
                let coming = drafts.filter(|version| version.profile == *old && profiles.is_latest(version));
                let key =
                    |term: &Term| (term.origin.policy.clone(), term.port.clone(), term.peers, term.except);
                let kept = HashSet::<_>::from_iter(
                    coming.flat_map(|version| &*version.terms).filter(|term| is_wider(term)).map(key),
                );
                profiles.narrow(
                    old,
                    |term| is_wider(term) && !kept.contains(&key(term)),
                    policies,
                    groups,
                    out,
                );
            }
            true
        })
    }
}
