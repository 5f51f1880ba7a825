//! The counters of the rules that accept. One stays for as long as its rule is in any chain.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry},
    sync::Arc,
};

use engine::{Change, Profile, Term};
use nft::Name;
use policy::{Action, Origin};

use crate::{DesiredTable, names};

/// Terms with their counters.
type Held = (Arc<[Term]>, BTreeSet<Name>);

#[derive(Default)]
pub(crate) struct RuleCounters {
    /// For the terms that are in force (`false`), and for those that are being prepared.
    by_profile: HashMap<(Arc<Profile>, bool), Held>,
    /// With the number of profiles that have each.
    all: BTreeMap<Name, (Origin, usize)>,
    pub revision: u64,
}

pub(crate) fn of_term(term: &Term) -> Option<Name> {
    (term.action == Action::Accept).then(|| names::rule_count(&term.origin))
}

impl RuleCounters {
    pub fn follow(&mut self, change: &Change, desired: &mut DesiredTable) {
        let is_prepared = |profile: &Arc<Profile>, terms| {
            self.by_profile.get(&(profile.clone(), true)).is_some_and(|(known, _)| Arc::ptr_eq(known, terms))
        };
        match change {
            Change::Prepared(profile, terms, _) if !is_prepared(profile, terms) => {
                self.put((profile.clone(), true), terms.clone(), desired);
            }
            Change::Profile(profile, terms) => {
                let ends_preparation = terms.as_ref().is_none_or(|terms| is_prepared(profile, terms));
                self.put((profile.clone(), false), terms.clone().unwrap_or_default(), desired);
                if ends_preparation {
                    self.put((profile.clone(), true), Arc::default(), desired);
                }
            }
            _ => {}
        }
    }

    fn put(&mut self, key: (Arc<Profile>, bool), terms: Arc<[Term]>, desired: &mut DesiredTable) {
        let mut held = BTreeSet::new();
        for (name, term) in terms.iter().filter_map(|term| Some((of_term(term)?, term))) {
            if held.insert(name.clone()) {
                self.all.entry(name.clone()).or_insert_with(|| (term.origin.clone(), 0)).1 += 1;
                desired.put_counter(name, true);
            }
        }
        for name in self.by_profile.remove(&key).into_iter().flat_map(|(_, names)| names) {
            let Entry::Occupied(mut counter) = self.all.entry(name) else { continue };
            counter.get_mut().1 -= 1;
            if counter.get().1 == 0 {
                desired.put_counter(counter.remove_entry().0, false);
            }
        }
        self.by_profile.extend((!held.is_empty()).then_some((key, (terms, held))));
        self.revision += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Origin)> {
        self.all.iter().map(|(name, (origin, _))| (name, origin))
    }
}
