//! Who belongs to a group.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use policy::{Pod, PodSelector};

use crate::{Group, Member, Scope, index::Matcher, nodes::Nodes, pods::Pods, scan};

/// A scan of all pods costs about as much as this many requirements, each evaluated for every pod.
const SCAN_COST: usize = 16;

/// What the members of groups are drawn from.
#[derive(Default)]
pub(crate) struct Peers {
    pub pods: Pods,
    pub nodes: Arc<Nodes>,
    pub matcher: Matcher,
}

impl Group {
    /// Sorted and distinct.
    pub(crate) fn list_members(&self, peers: &Peers) -> Vec<Member> {
        let Peers { pods, nodes, matcher } = peers;
        let in_scope = match self {
            Self::Nodes(..) => {
                return BTreeSet::from_iter(self.nodes_among(nodes.addresses(), peers)).into_iter().collect();
            }
            Self::Blocks(..) | Self::Domain(_) => return Vec::new(),
            Self::Ports(_, Scope::Local, _) => pods.local().collect(),
            Self::Ports(_, Scope::Everywhere, _) => pods.all().collect(),
            _ => {
                let mut found = self.selected_by_index(peers).unwrap_or_else(|| {
                    scan::pods(pods, self.selectors(), !matches!(self, Self::Except(_)), matcher)
                });
                found.extend(
                    self.takes_orphans()
                        .then(|| pods.orphans(self.selectors(), matcher))
                        .into_iter()
                        .flatten(),
                );
                found
            }
        };
        let of_pod = |pod| pods.held_by(pod).flat_map(|address| self.members(address, pod));
        let mut members = Vec::from_iter(in_scope.into_iter().flat_map(of_pod));
        members.sort_unstable();
        members.dedup();
        members
    }

    /// `None` if a scan of all pods costs less.
    fn selected_by_index<'a>(&self, Peers { pods, matcher, .. }: &'a Peers) -> Option<Vec<&'a Pod>> {
        let (mut left, mut found) = (SCAN_COST * (pods.count + 100), Vec::new());
        let others: &[PodSelector] = if let Self::Except(selectors) = self { selectors } else { &[] };
        let of_others: usize = others.iter().map(PodSelector::requirements).sum();
        for selector in self.indexed_selectors().iter() {
            let (count, candidates) = pods.candidates(selector);
            left = left.checked_sub(count.saturating_mul(1 + selector.requirements() + of_others))?;
            let is = |pod: &Pod, selector| pods.is_selected(pod, selector, matcher);
            found.extend(candidates.filter(|pod| {
                !pod.is_orphan() && is(pod, selector) && !others.iter().any(|other| is(pod, other))
            }));
        }
        Some(found)
    }

    pub(crate) fn nodes_among<'a>(
        &'a self,
        addresses: impl Iterator<Item = IpAddr> + 'a,
        peers: &'a Peers,
    ) -> impl Iterator<Item = Member> + 'a {
        let selectors = if let Self::Nodes(_, selectors) = self { &selectors[..] } else { &[] };
        addresses
            .filter(move |address| peers.nodes.are_selected(*address, selectors, &peers.matcher))
            .map(|address| Member { address, port: None })
    }

    /// What one address of a pod in scope adds to the group.
    pub(crate) fn members<'a>(&'a self, address: IpAddr, pod: &'a Pod) -> impl Iterator<Item = Member> + 'a {
        let (names, ports) = match self {
            Self::Ports(.., names) => (&names[..], &pod.ports[..]),
            _ => (&[][..], &[][..]),
        };
        let named = ports.iter().filter(|(name, _)| names.binary_search(name).is_ok());
        let itself = matches!(self, Self::Pods(..) | Self::Except(_)).then_some(None);
        let ports = named.map(|(name, number)| Some((name.protocol, *number))).chain(itself);
        ports.map(move |port| Member { address, port })
    }
}
