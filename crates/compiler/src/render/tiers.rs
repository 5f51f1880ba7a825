//! The chains of ClusterNetworkPolicy.
//!
//! ```text
//! map ─► head ─┬─► the Admin tier ─► runs of rules
//!              └─► the NetworkPolicies' chain, or the Baseline tier ─► runs of rules
//! ```
//!
//! A policy's rules stand in the table once, however many pods it selects. Pass is the exception:
//! it returns from the tier's chain, so it must stand in that chain, and it divides the policy's
//! other rules into runs.
//!
//! A long tier has no runs. It is [divided by port](super::tier_branches), with its own copy of the rules,
//! as far as the node has room for such copies.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, btree_map, hash_map::Entry},
    mem,
    net::IpAddr,
    sync::Arc,
};

use engine::{Endpoint, Profile, Term, Tiers};
use nft::{Name, Rule, Verdict};
use policy::{Direction, Id, PerDirection};

use super::{
    branches::{LONGEST_WHOLE, port},
    profile::{RuleContext, rules_of},
    tier_branches::{Digested, Tree},
};
use crate::{ChainRole, DesiredTable, names};

#[derive(Default)]
pub(crate) struct TierChains {
    endpoints: HashMap<IpAddr, Endpoint>,
    heads: HashMap<Arc<Tiers>, Head>,
    lists: BTreeMap<Name, List>,
    policies: HashMap<Arc<Profile>, PolicyRules>,
    /// Those of all lists, as last written.
    branches: BTreeSet<Name>,
    has_changed: bool,
}

struct PolicyRules {
    rules: Vec<Digested>,
    /// How many of them match on the number of a port.
    with_port: usize,
    /// What the policy adds to a tier that is not divided: its Pass rules, and a jump to each run.
    /// The runs are in the table only while such a tier needs them.
    outline: Option<Vec<Rule>>,
}

struct Head {
    users: usize,
    /// What the map jumps to. With no cluster-wide policy that is the NetworkPolicies' chain.
    name: Name,
    lists: Vec<Name>,
}

/// A tier's chain.
#[derive(Default)]
struct List {
    users: usize,
    profiles: Vec<Arc<Profile>>,
    is_written: bool,
    /// How many rules it has, if it is worth dividing.
    divisible: Option<usize>,
    /// How many rules it may take, if it is divided, and how many it does.
    room: Option<usize>,
    size: usize,
    branches: BTreeSet<Name>,
}

impl TierChains {
    /// Returns the chain for the address in each direction, if any does.
    pub fn put_endpoint(
        &mut self,
        address: IpAddr,
        endpoint: Option<Endpoint>,
        desired: &mut DesiredTable,
    ) -> Option<PerDirection<Option<Name>>> {
        let chains = endpoint.as_ref().map(|endpoint| {
            PerDirection::from_fn(|direction| {
                endpoint[direction].as_ref().map(|tiers| self.take(direction, tiers, desired))
            })
        });
        let old = match endpoint {
            Some(endpoint) => self.endpoints.insert(address, endpoint),
            None => self.endpoints.remove(&address),
        };
        old.into_iter()
            .flat_map(|old| [old.egress, old.ingress])
            .flatten()
            .for_each(|tiers| self.release(tiers, desired));
        chains
    }

    pub fn put_policy(
        &mut self,
        profile: &Arc<Profile>,
        terms: Option<&[Term]>,
        context: &RuleContext,
        desired: &mut DesiredTable,
    ) {
        if let Some(mut old) = self.policies.remove(profile) {
            old.remove_runs(desired);
        }
        if let Some(terms) = terms {
            let rules =
                Vec::from_iter(terms.iter().flat_map(|term| rules_of(term, context)).map(Digested::from));
            let with_port = rules.iter().filter(|each| port(&each.rule).is_some()).count();
            self.policies.insert(profile.clone(), PolicyRules { rules, with_port, outline: None });
        }
        self.lists.values_mut().for_each(|list| list.is_written &= !list.profiles.contains(profile));
        self.has_changed = true;
    }

    /// Writes the tiers' chains, once all their policies have been put. Those that are divided take at most
    /// `room` rules together.
    pub fn finish(&mut self, mut room: usize, desired: &mut DesiredTable) {
        let Self { lists, policies, branches, has_changed, .. } = self;
        if !mem::take(has_changed) {
            return;
        }
        for (name, list) in lists.iter_mut() {
            list.write(name, room, policies, desired);
            room -= list.size;
        }
        let old =
            mem::replace(branches, lists.values().flat_map(|list| list.branches.iter().cloned()).collect());
        old.difference(branches).for_each(|name| desired.remove_chain(name.clone()));
        let undivided = lists.values().filter(|list| list.room.is_none());
        let with_runs = HashSet::<&Arc<Profile>>::from_iter(undivided.flat_map(|list| &list.profiles));
        for (_, policy) in policies.iter_mut().filter(|(profile, _)| !with_runs.contains(profile)) {
            policy.remove_runs(desired);
        }
    }

    /// The policy of a run, or the one with the most rules in a tier's chain or in that of a branch.
    pub fn blame(&self, chain: &str) -> Option<&Id> {
        let list = self.lists.iter().find(|(name, list)| ***name == *chain || list.branches.contains(chain));
        let profile = match list {
            Some((_, list)) => list.profiles.iter().max_by_key(|profile| {
                let policy = self.policies.get(*profile)?;
                Some(if list.room.is_some() { policy.rules.len() } else { policy.outline.as_ref()?.len() })
            })?,
            None => self.policies.iter().find(|(_, policy)| policy.runs().any(|run| **run == *chain))?.0,
        };
        profile.cluster_policy()
    }

    fn take(&mut self, direction: Direction, tiers: &Arc<Tiers>, desired: &mut DesiredTable) -> Name {
        let head = self.heads.entry(tiers.clone()).or_insert_with(|| {
            let isolating = tiers.isolating.as_deref().map(names::profile);
            let mut lists = Vec::new();
            for (tier, profiles) in [("admin", &tiers.admin), ("baseline", &tiers.baseline)] {
                if !profiles.is_empty() {
                    let name = lists.push_mut(names::tier(tier, direction, profiles)).clone();
                    let new = || List { profiles: profiles.clone(), ..List::default() };
                    self.lists.entry(name).or_insert_with(new).users += 1;
                    self.has_changed = true;
                }
            }
            if let Some(name) = isolating.clone().filter(|_| lists.is_empty()) {
                return Head { users: 0, name, lists };
            }
            let name = names::tiers(direction, lists.iter().chain(&isolating));
            let verdicts = lists
                .iter()
                .cloned()
                .map(Verdict::Jump)
                .chain([isolating.map_or(Verdict::Accept, Verdict::Goto)]);
            desired.put_chain(
                name.clone(),
                ChainRole::Ordered,
                Vec::from_iter(verdicts.map(|verdict| Rule::new([], verdict))),
            );
            Head { users: 0, name, lists }
        });
        head.users += 1;
        head.name.clone()
    }

    fn release(&mut self, tiers: Arc<Tiers>, desired: &mut DesiredTable) {
        let Entry::Occupied(mut head) = self.heads.entry(tiers) else { return };
        head.get_mut().users -= 1;
        if head.get().users > 0 {
            return;
        }
        let Head { name, lists, .. } = head.remove();
        if !lists.is_empty() {
            desired.remove_chain(name);
        }
        for name in lists {
            let btree_map::Entry::Occupied(mut list) = self.lists.entry(name) else { continue };
            list.get_mut().users -= 1;
            if list.get().users == 0 {
                desired.remove_chain(list.remove_entry().0);
                self.has_changed = true;
            }
        }
    }
}

impl List {
    /// Writes it, unless it is written and would be the same with this much room.
    fn write(
        &mut self,
        name: &Name,
        room: usize,
        policies: &mut HashMap<Arc<Profile>, PolicyRules>,
        desired: &mut DesiredTable,
    ) {
        let own = || self.profiles.iter().filter_map(|profile| policies.get(profile));
        if !self.is_written {
            let (all, with_port) = own()
                .fold((0, 0), |(all, with_port), each| (all + each.rules.len(), with_port + each.with_port));
            // Every branch has the rules that name no port.
            self.divisible = (with_port > LONGEST_WHOLE.max(2 * (all - with_port))).then_some(all);
        }
        let room = self.divisible.filter(|rules| rules + rules / 4 <= room).map(|rules| room.min(2 * rules));
        if self.is_written && self.room == room {
            return;
        }
        (self.is_written, self.room) = (true, room);
        if let Some(room) = room {
            let tree = Tree::write(name, &Vec::from_iter(own().flat_map(|each| &each.rules)), room, desired);
            (self.size, self.branches) = (tree.size, tree.branches);
            return;
        }
        let mut rules = Vec::new();
        for profile in &self.profiles {
            rules.extend_from_slice(
                policies.get_mut(profile).map_or(&[], |each| each.outline(profile, desired)),
            );
        }
        desired.put_chain(name.clone(), ChainRole::Ordered, rules);
        (self.size, self.branches) = Default::default();
    }
}

impl PolicyRules {
    /// Writes the runs too, unless they are there.
    fn outline(&mut self, profile: &Profile, desired: &mut DesiredTable) -> &[Rule] {
        self.outline.get_or_insert_with(|| {
            let (mut outline, mut runs) = (Vec::new(), 0);
            let passes = |each: &Digested| each.rule.action == Verdict::Return.into();
            for alike in self.rules.chunk_by(|a, b| passes(a) == passes(b)) {
                let rules = alike.iter().map(|each| each.rule.clone());
                if passes(&alike[0]) {
                    outline.extend(rules);
                } else {
                    let name = names::run(profile, runs);
                    desired.put_chain(name.clone(), ChainRole::Ordered, Vec::from_iter(rules));
                    outline.push(Rule::new([], Verdict::Jump(name)));
                    runs += 1;
                }
            }
            outline
        })
    }

    fn runs(&self) -> impl Iterator<Item = &Name> {
        self.outline.iter().flatten().filter_map(|rule| match &rule.action {
            nft::Action::Verdict(verdict) => verdict.target(),
            _ => None,
        })
    }

    fn remove_runs(&mut self, desired: &mut DesiredTable) {
        self.runs().for_each(|run| desired.remove_chain(run.clone()));
        self.outline = None;
    }
}
