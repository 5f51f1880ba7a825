//! Keeps the chains of NetworkPolicies in the desired table, with their branches.
//!
//! A branch is named for its rules, so those of a coming version can be written beside the ones in force.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

use engine::{Profile, Term};
use nft::{Chain, Name, Verdict};
use policy::Direction;

use super::{
    branches,
    profile::{self, RuleContext},
};
use crate::{ChainRole, DesiredTable, names};

#[derive(Default)]
pub(crate) struct ProfileChains {
    /// The branches in force, of each profile that has any.
    branches: HashMap<Arc<Profile>, BTreeSet<Name>>,
    coming: HashMap<Arc<Profile>, Coming>,
}

struct Coming {
    terms: Arc<[Term]>,
    root: Chain,
    written: BTreeSet<Name>,
    /// Each leads only to those after it, or to ones that are written.
    unwritten: Vec<(Name, Chain)>,
}

impl Coming {
    fn new(profile: &Profile, terms: Arc<[Term]>, context: &RuleContext) -> Self {
        let mut root = profile::chain(profile, &terms, context);
        let mut unwritten = branches::divide(&names::profile(profile), &mut root);
        unwritten.reverse();
        Self { terms, root, written: BTreeSet::new(), unwritten }
    }

    fn write(&mut self, mut rules: usize, desired: &mut DesiredTable) {
        while let Some((name, chain)) = self.unwritten.pop_if(|_| rules > 0) {
            if !desired.keep_chain(&name) {
                rules = rules.saturating_sub(
                    chain.rules.iter().filter(|rule| rule.action == Verdict::Accept.into()).count(),
                );
                desired.put_chain(name.clone(), ChainRole::Branch, chain);
            }
            self.written.insert(name);
        }
    }
}

impl ProfileChains {
    /// Writes about this many more rules of a coming version.
    pub fn prepare(
        &mut self,
        profile: &Arc<Profile>,
        terms: Arc<[Term]>,
        rules: usize,
        context: &RuleContext,
        desired: &mut DesiredTable,
    ) {
        let (mut coming, other) = match self.coming.remove(profile) {
            Some(coming) if Arc::ptr_eq(&coming.terms, &terms) => (coming, None),
            other => (Coming::new(profile, terms, context), other),
        };
        coming.write(rules, desired);
        self.coming.extend((!coming.terms.is_empty()).then(|| (profile.clone(), coming)));
        self.remove_unused(profile, other.into_iter().flat_map(|other| other.written), desired);
    }

    /// Puts a version in force, or removes the profile.
    pub fn put(
        &mut self,
        profile: &Arc<Profile>,
        terms: Option<&Arc<[Term]>>,
        context: &RuleContext,
        desired: &mut DesiredTable,
    ) {
        let is_due = |coming: &Coming| terms.is_none_or(|terms| Arc::ptr_eq(&coming.terms, terms));
        let coming =
            self.coming.get(profile).is_some_and(is_due).then(|| self.coming.remove(profile)).flatten();
        let mut old = self.branches.remove(profile).unwrap_or_default();
        if let Some(terms) = terms {
            let mut new = coming.unwrap_or_else(|| Coming::new(profile, terms.clone(), context));
            new.write(usize::MAX, desired);
            desired.put_chain(names::profile(profile), ChainRole::Allows, mem::take(&mut new.root));
            self.branches.extend((!new.written.is_empty()).then(|| (profile.clone(), new.written)));
        } else {
            old.extend(coming.into_iter().flat_map(|coming| coming.written));
            desired.remove_chain(names::profile(profile));
        }
        self.remove_unused(profile, old, desired);
    }

    /// The branches of ingress chains that are written and not yet in force.
    pub fn prepared_ingress(&self) -> Vec<&Name> {
        let ingress = self.coming.iter().filter(|(profile, _)| profile.direction == Direction::Ingress);
        ingress.flat_map(|(_, coming)| &coming.written).collect()
    }

    fn remove_unused(
        &self,
        profile: &Profile,
        names: impl IntoIterator<Item = Name>,
        desired: &mut DesiredTable,
    ) {
        let used = [self.branches.get(profile), self.coming.get(profile).map(|coming| &coming.written)];
        let is_unused = |name: &Name| !used.iter().flatten().any(|used| used.contains(name));
        names.into_iter().filter(is_unused).for_each(|name| desired.remove_chain(name));
    }
}
