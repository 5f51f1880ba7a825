//! The counters of the rules that accept. One stays for as long as its rule is in any chain.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry},
    sync::Arc,
};

use engine::{Profile, Term};
use nft::Name;
use policy::{Action, Origin};

use crate::{DesiredTable, names};

#[derive(Default)]
pub(crate) struct RuleCounters {
    by_profile: HashMap<Arc<Profile>, BTreeSet<Name>>,
    /// With the number of profiles that have each.
    all: BTreeMap<Name, (Origin, usize)>,
    pub revision: u64,
}

pub(crate) fn of_term(term: &Term) -> Option<Name> {
    (term.action == Action::Accept).then(|| names::rule_count(&term.origin))
}

impl RuleCounters {
    pub fn put(&mut self, profile: &Arc<Profile>, terms: &[Term], desired: &mut DesiredTable) {
        let mut held = BTreeSet::new();
        for (name, term) in terms.iter().filter_map(|term| Some((of_term(term)?, term))) {
            if held.insert(name.clone()) {
                self.all.entry(name.clone()).or_insert_with(|| (term.origin.clone(), 0)).1 += 1;
                desired.put_counter(name, true);
            }
        }
        for name in self.by_profile.remove(profile).into_iter().flatten() {
            let Entry::Occupied(mut counter) = self.all.entry(name) else { continue };
            counter.get_mut().1 -= 1;
            if counter.get().1 == 0 {
                desired.put_counter(counter.remove_entry().0, false);
            }
        }
        self.by_profile.extend((!held.is_empty()).then(|| (profile.clone(), held)));
        self.revision += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Origin)> {
        self.all.iter().map(|(name, (origin, _))| (name, origin))
    }
}
