//! The groups that active rules use, and who belongs to them.
//!
//! Members are not stored. An address has one holder, so its memberships follow from that pod
//! alone, and an event's effect is their difference before and after.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use policy::{Labels, Pod, PodSelector};

use crate::{
    Change, Group, GroupId, Member, Scope,
    index::{Matcher, SelectorIndex},
    pods::Pods,
};

#[derive(Default)]
pub(crate) struct Groups {
    ids: HashMap<Arc<Group>, GroupId>,
    active: HashMap<GroupId, Active>,
    /// Each selector, as its group and its position there.
    selectors: SelectorIndex<(GroupId, usize)>,
    /// The groups of ports that no selector narrows.
    unselective: BTreeSet<GroupId>,
    next_id: u64,
}

struct Active {
    group: Arc<Group>,
    users: usize,
    /// How many members it has.
    size: usize,
}

impl Groups {
    /// Takes a reference to a group. The first one announces the group and its members.
    pub fn acquire(
        &mut self,
        group: Group,
        pods: &Pods,
        matcher: &Matcher,
        out: &mut Vec<Change>,
    ) -> GroupId {
        if let Some(&id) = self.ids.get(&group) {
            self.active.entry(id).and_modify(|active| active.users += 1);
            return id;
        }
        let (id, group) = (GroupId(self.next_id), Arc::new(group));
        self.next_id += 1;
        out.push(Change::GroupAdded(id, group.clone()));
        let members = group.census(usize::MAX, pods, matcher);
        let size = members.len();
        out.extend(members.into_iter().map(|member| Change::Joined(id, member)));
        if let Group::Ports(Scope::Local | Scope::Everywhere, _) = &*group {
            self.unselective.insert(id);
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
        self.unselective.remove(&id);
        self.active.remove(&id);
        out.push(Change::GroupRemoved(id));
    }

    /// Counts a member that has joined (1) or left (-1).
    pub fn resize(&mut self, id: GroupId, by: isize) {
        self.active.entry(id).and_modify(|active| active.size = active.size.saturating_add_signed(by));
    }

    /// How many elements a group has or would have. The count stops soon after `most`.
    pub fn size(&self, group: &Group, most: usize, pods: &Pods, matcher: &Matcher) -> usize {
        match (group, self.ids.get(group)) {
            (Group::Blocks(blocks), _) => blocks.ranges().len(),
            (_, Some(id)) => self.active[id].size,
            (_, None) => group.census(most, pods, matcher).len(),
        }
    }

    /// What an address adds to the active groups, given the pod that holds it.
    pub fn memberships(
        &self,
        address: IpAddr,
        pod: &Pod,
        pods: &Pods,
        matcher: &Matcher,
    ) -> Vec<(GroupId, Member)> {
        let in_scope = |id: &&GroupId| {
            pods.is_local(pod) || !matches!(*self.active[id].group, Group::Ports(Scope::Local, _))
        };
        let mut groups: BTreeSet<GroupId> = self.unselective.iter().filter(in_scope).copied().collect();
        if let Some(namespace) = pods.peer_namespace(pod) {
            for key in self.selectors.candidates(namespace, &pod.labels) {
                if !groups.contains(&key.0) && matcher.matches(self.selector(key), namespace, &pod.labels) {
                    groups.insert(key.0);
                }
            }
        }
        let members =
            |id| self.active[&id].group.members(address, pod).into_iter().map(move |member| (id, member));
        groups.into_iter().flat_map(members).collect()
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
    fn census(&self, most: usize, pods: &Pods, matcher: &Matcher) -> BTreeSet<Member> {
        let in_scope: Box<dyn Iterator<Item = &Pod>> = match self {
            Self::Ports(Scope::Local, _) => Box::new(pods.local()),
            Self::Ports(Scope::Everywhere, _) => Box::new(pods.all()),
            _ => Box::new(self.selectors().iter().flat_map(|selector| pods.peers(selector, matcher))),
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

    pub(crate) fn selectors(&self) -> &[PodSelector] {
        match self {
            Self::Pods(selectors) | Self::Ports(Scope::Selected(selectors), _) => selectors,
            Self::Ports(..) | Self::Blocks(_) => &[],
        }
    }

    /// What one address of a pod in scope adds to the group.
    fn members(&self, address: IpAddr, pod: &Pod) -> Vec<Member> {
        match self {
            Self::Pods(_) => vec![Member { address, port: None }],
            Self::Ports(_, names) => {
                let named = pod.ports.iter().filter(|(name, _)| names.binary_search(name).is_ok());
                named.map(|(name, number)| Member { address, port: Some((name.protocol, *number)) }).collect()
            }
            Self::Blocks(_) => Vec::new(),
        }
    }
}
