//! The groups that active rules use, and who belongs to them.
//!
//! Members are not stored. An address has one holder, so its memberships follow from that pod
//! alone, and an event's effect is their difference before and after.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use policy::{Action, Labels, Pod, PodSelector};

use crate::{
    Change, Group, GroupId, Member, Scope,
    index::{Matcher, SelectorIndex},
    nodes::Nodes,
    pods::Pods,
};

/// What the members of groups are drawn from.
#[derive(Default)]
pub(crate) struct Peers {
    pub pods: Pods,
    pub nodes: Arc<Nodes>,
    pub matcher: Matcher,
}

#[derive(Default)]
pub(crate) struct Groups {
    ids: HashMap<Arc<Group>, GroupId>,
    active: HashMap<GroupId, Active>,
    /// Each selector, as its group and its position there.
    selectors: SelectorIndex<(GroupId, usize)>,
    /// The groups of ports that no selector narrows.
    unselective: BTreeSet<GroupId>,
    of_nodes: BTreeSet<GroupId>,
    /// The selectors and the elements of all the groups together.
    totals: (usize, usize),
    next_id: u64,
}

struct Active {
    group: Arc<Group>,
    users: usize,
    /// How many members or ranges it has.
    size: usize,
}

impl Groups {
    /// Takes a reference to a group. The first one announces the group and its members.
    pub fn acquire(&mut self, group: Group, peers: &Peers, out: &mut Vec<Change>) -> GroupId {
        if let Some(&id) = self.ids.get(&group) {
            self.active.entry(id).and_modify(|active| active.users += 1);
            return id;
        }
        let (id, group) = (GroupId(self.next_id), Arc::new(group));
        self.next_id += 1;
        out.push(Change::GroupAdded(id, group.clone()));
        let members = group.list_members(usize::MAX, peers);
        let size = if let Group::Blocks(_, blocks) = &*group { blocks.ranges().len() } else { members.len() };
        self.totals = (self.totals.0 + group.selectors().len(), self.totals.1 + size);
        out.extend(members.into_iter().map(|member| Change::Joined(id, member)));
        match &*group {
            Group::Ports(_, Scope::Local | Scope::Everywhere, _) => _ = self.unselective.insert(id),
            Group::Nodes(..) => _ = self.of_nodes.insert(id),
            _ => {}
        }
        for (position, selector) in group.selectors().iter().enumerate() {
            self.selectors.insert(selector, &(id, position));
        }
        self.ids.insert(group.clone(), id);
        self.active.insert(id, Active { group, users: 1, size });
        id
    }

    pub fn release(&mut self, id: GroupId, out: &mut Vec<Change>) {
        let Some(active) = self.active.get_mut(&id) else { return };
        active.users -= 1;
        if active.users > 0 {
            return;
        }
        for (position, selector) in active.group.selectors().iter().enumerate() {
            self.selectors.remove(selector, &(id, position));
        }
        self.ids.remove(&active.group);
        self.totals = (self.totals.0 - active.group.selectors().len(), self.totals.1 - active.size);
        self.unselective.remove(&id);
        self.of_nodes.remove(&id);
        self.active.remove(&id);
        out.push(Change::GroupRemoved(id));
    }

    /// Counts a member that has joined (1) or left (-1).
    pub fn resize(&mut self, id: GroupId, by: isize) {
        self.active.entry(id).and_modify(|active| active.size = active.size.saturating_add_signed(by));
        self.totals.1 = self.totals.1.saturating_add_signed(by);
    }

    /// How many groups are active, and how many selectors and elements they have.
    pub fn totals(&self) -> [usize; 3] {
        [self.active.len(), self.totals.0, self.totals.1]
    }

    /// How many elements a group has or would have. The count stops soon after `most`.
    pub fn size(&self, group: &Group, most: usize, peers: &Peers) -> usize {
        match (group, self.ids.get(group)) {
            (Group::Blocks(_, blocks), _) => blocks.ranges().len(),
            (_, Some(id)) => self.active[id].size,
            (_, None) => group.list_members(most, peers).len(),
        }
    }

    /// What an address adds to the active groups, given the pod that holds it.
    pub fn memberships(
        &self,
        address: IpAddr,
        pod: &Pod,
        Peers { pods, matcher, .. }: &Peers,
    ) -> Vec<(GroupId, Member)> {
        let in_scope = |id: &&GroupId| {
            pods.is_local(pod) || !matches!(*self.active[id].group, Group::Ports(_, Scope::Local, _))
        };
        let mut groups: BTreeSet<GroupId> = self.unselective.iter().filter(in_scope).copied().collect();
        if let Some(namespace) = pods.namespace(&pod.id.namespace) {
            for key in self.selectors.candidates_for(namespace, pod) {
                let eligible = !pod.is_orphan() || self.active[&key.0].group.takes_orphans();
                if eligible && !groups.contains(&key.0) && matcher.selects(self.selector(key), namespace, pod)
                {
                    groups.insert(key.0);
                }
            }
        }
        let members =
            |id| self.active[&id].group.members(address, pod).into_iter().map(move |member| (id, member));
        groups.into_iter().flat_map(members).collect()
    }

    /// What some addresses of nodes add to the active groups.
    pub fn node_memberships(
        &self,
        addresses: &BTreeSet<IpAddr>,
        peers: &Peers,
    ) -> BTreeSet<(GroupId, Member)> {
        let members = |id: &GroupId| {
            let id = *id;
            self.active[&id]
                .group
                .nodes_among(addresses.iter().copied(), peers)
                .map(move |member| (id, member))
        };
        self.of_nodes.iter().flat_map(members).collect()
    }

    /// Whether any active selector matches one state of a namespace and not the other.
    pub fn tell_apart(&self, old: Option<&Labels>, new: Option<&Labels>, matcher: &Matcher) -> bool {
        let matches = |key, labels: Option<&Labels>| {
            labels.is_some_and(|labels| matcher.matches_namespace(self.selector(key), labels))
        };
        let mut candidates =
            old.into_iter().chain(new).flat_map(|labels| self.selectors.candidates_in(labels));
        candidates.any(|key| matches(key, old) != matches(key, new))
    }

    fn selector(&self, (id, position): &(GroupId, usize)) -> &PodSelector {
        &self.active[id].group.selectors()[*position]
    }
}

impl Group {
    /// The members, or the first few more than `most`.
    fn list_members(&self, most: usize, peers: &Peers) -> BTreeSet<Member> {
        let Peers { pods, nodes, matcher } = peers;
        let in_scope: Box<dyn Iterator<Item = &Pod>> = match self {
            Self::Nodes(..) => return self.nodes_among(nodes.addresses(), peers).collect(),
            Self::Ports(_, Scope::Local, _) => Box::new(pods.local()),
            Self::Ports(_, Scope::Everywhere, _) => Box::new(pods.all()),
            _ => Box::new(self.selectors().iter().flat_map(|selector| {
                let orphans = self.takes_orphans().then(|| pods.orphans(selector, matcher));
                pods.peers(selector, matcher).chain(orphans.into_iter().flatten())
            })),
        };
        let mut members = BTreeSet::new();
        for pod in in_scope {
            members.extend(pods.held_by(pod).flat_map(|address| self.members(address, pod)));
            if members.len() > most {
                break;
            }
        }
        members
    }

    /// An orphan's labels are not known, so it is denied by every rule that might name it.
    fn takes_orphans(&self) -> bool {
        matches!(self, Self::Pods(Action::Deny, _))
    }

    fn nodes_among<'a>(
        &'a self,
        addresses: impl Iterator<Item = IpAddr> + 'a,
        peers: &'a Peers,
    ) -> impl Iterator<Item = Member> + 'a {
        let selectors = if let Self::Nodes(_, selectors) = self { &selectors[..] } else { &[] };
        addresses
            .filter(move |address| peers.nodes.are_selected(*address, selectors, &peers.matcher))
            .map(|address| Member { address, port: None })
    }

    pub(crate) fn selectors(&self) -> &[PodSelector] {
        match self {
            Self::Pods(_, selectors) | Self::Ports(_, Scope::Selected(selectors), _) => selectors,
            Self::Ports(..) | Self::Nodes(..) | Self::Blocks(..) => &[],
        }
    }

    /// What one address of a pod in scope adds to the group.
    fn members(&self, address: IpAddr, pod: &Pod) -> Vec<Member> {
        match self {
            Self::Pods(..) => vec![Member { address, port: None }],
            Self::Ports(.., names) => {
                let named = pod.ports.iter().filter(|(name, _)| names.binary_search(name).is_ok());
                named.map(|(name, number)| Member { address, port: Some((name.protocol, *number)) }).collect()
            }
            Self::Nodes(..) | Self::Blocks(..) => Vec::new(),
        }
    }
}
