//! The classes that each selector and each list of blocks matches, found without a scan of them all.

use std::{collections::HashMap, net::IpAddr, ops::Index};

use ipnet::IpNet;
use policy::{AddressSet, Labels, Location, PodSelector};

use crate::{addressing::straddles, label_index::LabelIndex, pod_classes::PodClasses};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SetId(usize);

pub(crate) struct Sets<'a> {
    classes: &'a PodClasses<'a>,
    /// Each is sorted.
    members: Vec<Vec<usize>>,
    by_selector: HashMap<&'a PodSelector, SetId>,
    by_addresses: HashMap<AddressSet, SetId>,
    by_label: LabelIndex<'a>,
    addressed: Vec<(IpAddr, usize)>,
    /// The classes with no address yet, by the few places where they may get one.
    unplaced: Vec<(&'a [IpNet], SetId)>,
}

impl<'a> Sets<'a> {
    pub const ALL: SetId = SetId(0);
    /// Those on the host's network, which no selector matches.
    pub const HOSTS: SetId = SetId(1);
    const PODS: SetId = SetId(2);

    pub fn new(classes: &'a PodClasses<'a>) -> Self {
        let all = 0..classes.len();
        let (hosts, pods) = all.clone().partition(|class| classes[*class].flow_end.pod.is_none());
        let mut sets = Self {
            classes,
            members: vec![all.collect(), hosts, pods],
            by_selector: HashMap::new(),
            by_addresses: HashMap::new(),
            by_label: LabelIndex::default(),
            addressed: Vec::new(),
            unplaced: Vec::new(),
        };
        let mut unplaced = Vec::<(_, Vec<usize>)>::new();
        for (index, class) in classes.iter().enumerate() {
            if let Some((namespace, pod)) = sets.labels(index) {
                sets.by_label.add(namespace, pod, index);
            }
            match class.flow_end.at {
                Location::Address(address) => sets.addressed.push((address, index)),
                Location::Within(ranges) => match unplaced.iter_mut().find(|(known, _)| *known == ranges) {
                    Some((_, classes)) => classes.push(index),
                    None => unplaced.push((ranges, vec![index])),
                },
            }
        }
        sets.unplaced = unplaced.into_iter().map(|(ranges, classes)| (ranges, sets.add(classes))).collect();
        sets.addressed.sort_unstable();
        sets
    }

    fn labels(&self, class: usize) -> Option<(&'a Labels, &'a Labels)> {
        let pod = self.classes[class].flow_end.pod?;
        Some((&self.classes.cluster.namespaces.get(&pod.id.namespace)?.labels, &pod.labels))
    }

    pub fn select(&mut self, selector: &'a PodSelector) -> SetId {
        if let Some(known) = self.by_selector.get(selector) {
            return *known;
        }
        let fewest = self.by_label.candidates(selector);
        let candidates = fewest.unwrap_or_else(|| vec![&self[Self::PODS]]).into_iter().flatten().copied();
        let matches = |class: &usize| {
            self.labels(*class).is_some_and(|(namespace, pod)| selector.matches(namespace, pod))
        };
        let members = Vec::from_iter(candidates.filter(matches));
        let id = if members.len() == self[Self::PODS].len() { Self::PODS } else { self.add(members) };
        self.by_selector.insert(selector, id);
        id
    }

    /// What a selector of one of the policies matches.
    pub fn selected(&self, selector: &PodSelector) -> &[usize] {
        self.by_selector.get(selector).map_or(&[], |id| &self[*id])
    }

    /// Those that are sure to have one of these addresses.
    pub fn at(&mut self, addresses: &AddressSet) -> SetId {
        if let Some(known) = self.by_addresses.get(addresses) {
            return *known;
        }
        let inside = addresses.ranges().iter().flat_map(|(first, last)| {
            let rest = &self.addressed[self.addressed.partition_point(|(address, _)| address < first)..];
            rest.iter().take_while(move |(address, _)| address <= last).map(|(_, class)| *class)
        });
        let covered =
            self.unplaced.iter().filter(|(ranges, _)| ranges.iter().all(|range| addresses.covers(range)));
        let members = inside.chain(covered.flat_map(|(_, set)| &self[*set]).copied()).collect();
        let id = self.add(members);
        self.by_addresses.insert(addresses.clone(), id);
        id
    }

    pub fn unplaced(&self) -> &[(&'a [IpNet], SetId)] {
        &self.unplaced
    }

    pub fn straddled_by(&self, addresses: &AddressSet) -> Vec<Location<'a>> {
        let places = self.unplaced.iter().map(|(ranges, _)| *ranges);
        places.filter(|ranges| straddles(addresses, ranges)).map(Location::Within).collect()
    }

    fn add(&mut self, mut members: Vec<usize>) -> SetId {
        if members.len() == self[Self::ALL].len() {
            return Self::ALL;
        }
        members.sort_unstable();
        self.members.push(members);
        SetId(self.members.len() - 1)
    }

    pub fn has(&self, set: SetId, class: usize) -> bool {
        set == Self::ALL || self[set].binary_search(&class).is_ok()
    }

    pub fn has_every_pod(set: SetId) -> bool {
        set == Self::ALL || set == Self::PODS
    }
}

impl Index<SetId> for Sets<'_> {
    type Output = [usize];

    fn index(&self, id: SetId) -> &[usize] {
        &self.members[id.0]
    }
}
