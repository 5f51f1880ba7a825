//! The node's pod ranges, and whether other nodes share them.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use policy::Node;

use crate::{Change, PodRanges, pods::Pods};

#[derive(Default)]
pub(crate) struct Ranges {
    /// Unless empty, these replace the Node's.
    given: Vec<IpNet>,
    pub current: Vec<IpNet>,
    /// The addresses in them that remote pods hold. Those would be taken for unclaimed.
    pub remote: BTreeSet<IpAddr>,
    announced: PodRanges,
}

impl Ranges {
    pub fn new(given: Vec<IpNet>) -> Self {
        Self { current: given.clone(), given, ..Self::default() }
    }

    /// Pods go on running when their Node is deleted, so the last ranges stay until there are others.
    pub fn set_node(&mut self, node: Option<&Node>, pods: &Pods) {
        let ranges = node.map_or(&[][..], |node| &node.pod_ranges);
        if self.given.is_empty() && !ranges.is_empty() && self.current != ranges {
            self.current = ranges.into();
            self.remote.clear();
            pods.all().flat_map(|pod| &pod.addresses).for_each(|address| self.revisit(*address, pods));
        }
    }

    fn contain(&self, address: &IpAddr) -> bool {
        self.current.iter().any(|range| range.contains(address))
    }

    /// Notes who holds an address now.
    pub fn revisit(&mut self, address: IpAddr, pods: &Pods) {
        if self.contain(&address) && pods.holder(address).is_some_and(|pod| !pods.is_local(pod)) {
            self.remote.insert(address);
        } else {
            self.remote.remove(&address);
        }
    }

    /// Whether they are the Node's own, every local pod is in them, and no remote one is known to be. Otherwise an
    /// address can pass between a local pod and a remote one.
    pub fn are_exclusive(&self, pods: &Pods) -> bool {
        self.given.is_empty()
            && self.remote.is_empty()
            && pods.local().flat_map(|pod| &pod.addresses).all(|address| self.contain(address))
    }

    pub fn change(&mut self) -> Option<Change> {
        let are_shared = !self.remote.is_empty();
        (self.announced.ranges != self.current || self.announced.are_shared != are_shared).then(|| {
            self.announced = PodRanges { ranges: self.current.clone(), are_shared };
            Change::PodRanges(self.announced.clone())
        })
    }
}
