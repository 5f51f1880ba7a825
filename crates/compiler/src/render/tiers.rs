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

use std::{
    collections::{HashMap, hash_map::Entry},
    net::IpAddr,
    sync::Arc,
};

use engine::{Endpoint, Profile, Term, Tiers};
use nft::{Name, Rule, Verdict};
use policy::{Action, Direction, Id, PerDirection};

use super::profile::{RuleContext, rules_of};
use crate::{ChainRole, DesiredTable, names};

#[derive(Default)]
pub(crate) struct TierChains {
    endpoints: HashMap<IpAddr, Endpoint>,
    heads: HashMap<Arc<Tiers>, Head>,
    lists: HashMap<Name, List>,
    /// What each policy adds to a tier's chain: its Pass rules, and a jump to each run.
    outlines: HashMap<Arc<Profile>, Vec<Rule>>,
}

struct Head {
    users: usize,
    /// What the map jumps to. With no cluster-wide policy that is the NetworkPolicies' chain.
    name: Name,
    lists: Vec<Name>,
}

/// A tier's chain.
struct List {
    users: usize,
    profiles: Vec<Arc<Profile>>,
    stale: bool,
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
        let old = self.outlines.remove(profile);
        for run in old.iter().flatten().filter_map(run_of) {
            desired.remove_chain(run.clone());
        }
        let Some(terms) = terms else { return };
        let (mut outline, mut runs) = (Vec::new(), 0);
        let passes = |term: &Term| term.action == Action::Pass;
        for alike in terms.chunk_by(|a, b| passes(a) == passes(b)) {
            let rules = alike.iter().flat_map(|term| rules_of(term, context));
            if passes(&alike[0]) {
                outline.extend(rules);
            } else {
                let name = names::run(profile, runs);
                desired.put_chain(name.clone(), ChainRole::Ordered, Vec::from_iter(rules));
                outline.push(Rule::new([], Verdict::Jump(name)));
                runs += 1;
            }
        }
        if old.as_ref() != Some(&outline) {
            self.lists
                .values_mut()
                .for_each(|list| list.stale = list.stale || list.profiles.contains(profile));
        }
        self.outlines.insert(profile.clone(), outline);
    }

    /// Writes the tiers' chains, once all their policies have been put.
    pub fn finish(&mut self, desired: &mut DesiredTable) {
        for (name, list) in self.lists.iter_mut().filter(|(_, list)| list.stale) {
            let rules = list.profiles.iter().filter_map(|profile| self.outlines.get(profile)).flatten();
            desired.put_chain(name.clone(), ChainRole::Ordered, Vec::from_iter(rules.cloned()));
            list.stale = false;
        }
    }

    /// The policy of a run, or the one with the most rules in a tier's chain.
    pub fn blame(&self, chain: &str) -> Option<&Id> {
        let profile = match self.lists.get(chain) {
            Some(list) => {
                list.profiles.iter().max_by_key(|profile| self.outlines.get(*profile).map(Vec::len))?
            }
            None => {
                self.outlines
                    .iter()
                    .find(|(_, outline)| outline.iter().filter_map(run_of).any(|run| **run == *chain))?
                    .0
            }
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
                    let new = || List { users: 0, profiles: profiles.clone(), stale: true };
                    self.lists.entry(name).or_insert_with(new).users += 1;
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
            let Entry::Occupied(mut list) = self.lists.entry(name) else { continue };
            list.get_mut().users -= 1;
            if list.get().users == 0 {
                desired.remove_chain(list.remove_entry().0);
            }
        }
    }
}

fn run_of(rule: &Rule) -> Option<&Name> {
    match &rule.action {
        nft::Action::Verdict(verdict) => verdict.target(),
        _ => None,
    }
}
