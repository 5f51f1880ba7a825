//! The domain names that a workload may reach.
//!
//! Rules for addresses also have a say, and a name's address is not known. So a name is evaluated at one address
//! of each interval. Names that the same rules match are evaluated once, and so are such intervals.

use std::{
    collections::{BTreeMap, HashMap},
    ptr,
};

use itertools::Itertools;
use policy::{Direction, DomainName, DomainPattern, Peer};

use crate::{
    addressing::{Addressing, Family, edges},
    matrix::{Matrix, Remote, RuleEntry},
    ports::{PortSummary, Ports},
    samples::{Sample, samples},
};

/// The egress rules of some classes, by the patterns that they have.
pub(crate) struct Names<'a> {
    entries: Vec<&'a RuleEntry<'a>>,
    by_pattern: BTreeMap<&'a DomainPattern, Vec<usize>>,
    samples: [Vec<Sample>; 2],
}

/// Which ports of a name are wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    /// Those that its domain rules have.
    OfItsRules,
    /// Also those that it has at every public address.
    All,
}

impl<'a> Names<'a> {
    pub fn new(classes: impl Iterator<Item = (&'a Matrix<'a>, usize)>, addressing: &Addressing) -> Self {
        let tiers = classes.flat_map(|(matrix, class)| matrix.tiers(class, Direction::Egress).0);
        let entries = Vec::from_iter(tiers.flatten().unique_by(|entry| ptr::from_ref(*entry)));
        let mut by_pattern = BTreeMap::<_, Vec<_>>::new();
        for (index, entry) in entries.iter().enumerate() {
            for peer in &*entry.rule.peers {
                if let Peer::Domain(pattern) = peer {
                    by_pattern.entry(pattern).or_default().push(index);
                }
            }
        }
        let samples = Family::ALL.map(|family| {
            if by_pattern.is_empty() {
                return Vec::new();
            }
            let boundaries =
                entries.iter().flat_map(|entry| entry.addresses.ranges()).copied().flat_map(edges);
            let key = |sample: &Sample| {
                let matching = entries.iter().positions(|entry| entry.addresses.contains(sample.address));
                (sample.likely > 0, Vec::from_iter(matching))
            };
            samples(boundaries, family, &addressing.public).into_iter().unique_by(key).collect()
        });
        Self { entries, by_pattern, samples }
    }

    /// The addresses at which a name is evaluated. The public ones are the likely ones.
    pub fn samples(&self, family: Family) -> &[Sample] {
        &self.samples[family as usize]
    }

    /// Each pattern that has any port. `ports` gives those of one of `pods` to a destination.
    pub fn summaries<P>(
        &self,
        pods: &[(Family, P)],
        wanted: Wanted,
        ports: impl Fn(&P, Remote<'_>) -> Ports,
    ) -> Vec<(&'a DomainPattern, PortSummary)> {
        let mut known = HashMap::new();
        let summaries = self.by_pattern.keys().map(|pattern| {
            let name = pattern.any_name();
            let matching = name.patterns().filter_map(|wider| self.by_pattern.get(&wider)).flatten().copied();
            let matching = Vec::from_iter(matching.sorted_unstable().dedup());
            let summary = known.entry(matching).or_insert_with_key(|matching| {
                let of_rules = matching.iter().map(|index| self.entries[*index].numbers.clone()).collect();
                self.summary(pods, &name, &of_rules, wanted, &ports)
            });
            (*pattern, summary.clone())
        });
        summaries.filter(|(_, summary)| !summary.ports.is_empty()).collect()
    }

    fn summary<P>(
        &self,
        pods: &[(Family, P)],
        name: &DomainName,
        of_rules: &Ports,
        wanted: Wanted,
        ports: impl Fn(&P, Remote<'_>) -> Ports,
    ) -> PortSummary {
        let (mut public, mut private) = (Vec::new(), Ports::default());
        for (family, pod) in pods {
            let mut own = Vec::new();
            for Sample { address, likely } in self.samples(*family) {
                let named = ports(pod, Remote::Name(*address, name));
                if *likely > 0 {
                    own.push(named);
                } else {
                    private = private.or(&named.without(&ports(pod, Remote::Address(*address))));
                }
            }
            let shown = match wanted {
                Wanted::OfItsRules => of_rules.clone(),
                Wanted::All => own.iter().fold(Ports::all(), |all, each| all.and(each)).or(of_rules),
            };
            public.extend(own.iter().map(|each| each.and(&shown)));
        }
        // A name that gets less at a private address is the rule, and only one that gets more is worth a word.
        let summary = PortSummary::from_iter(public);
        let partly = summary.partly || !private.without(&summary.ports).is_empty();
        PortSummary { ports: summary.ports.or(&private), partly }
    }
}
