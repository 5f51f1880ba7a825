//! The groups that the policies of local pods name.
//!
//! A group is *tracked* while its size is kept up to date, and *announced* while the compiler has it too.
//! Members are not stored. An address has one holder, so its memberships follow from that pod alone, and an
//! event's effect is their difference before and after.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

use itertools::Itertools;
use policy::{Action, Labels, Pod, PodSelector};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Change, Group, GroupId, Member, Scope,
    cost::Cost,
    index::{Matcher, SelectorIndex},
    members::Peers,
    slice::Slice,
};

/// One event can add pods times groups. Past this many a group that grows is no longer followed, and is
/// held against the limits before it is listed again.
const MOST_JOINS: usize = 200_000;

#[derive(Default)]
pub(crate) struct Groups {
    ids: HashMap<Arc<Group>, GroupId>,
    /// No tenant chooses these keys, so a fast hash will do.
    entries: FxHashMap<GroupId, Entry>,
    /// The indexed selectors of the tracked groups, each as its group and its position there.
    selectors: SelectorIndex<(GroupId, usize)>,
    /// The tracked groups of ports that no selector narrows.
    unselective: BTreeSet<GroupId>,
    of_nodes: BTreeSet<GroupId>,
    /// Of all the groups together.
    pub total: Cost,
    pub recent: Recent,
    next_id: u64,
}

/// What has happened to the groups since the engine's last changes.
#[derive(Default)]
pub(crate) struct Recent {
    pub resized: bool,
    /// Those that have got their first member, or lost their last.
    pub crossed_zero: BTreeSet<GroupId>,
    /// Those with which a rule may now let more through.
    pub widened: BTreeSet<GroupId>,
    /// How many members have joined the announced ones.
    joins: usize,
    /// Whether one of those is no longer tracked, so that the compiler's copy is out of date.
    pub overflowed: bool,
}

impl Recent {
    /// The sizes stay noted, since a group that is announced after the limits were checked is counted again.
    pub fn begin(&mut self) {
        (self.widened, self.joins) = Default::default();
    }
}

struct Entry {
    group: Arc<Group>,
    references: usize,
    /// How many of those are of rules in the table, or on their way there.
    users: usize,
    /// Its elements are as they were last counted.
    cost: Cost,
    /// Its indexed selectors, while it is tracked.
    tracked: Option<Box<[PodSelector]>>,
    is_announced: bool,
    /// Whether the compiler has heard of every member.
    is_current: bool,
}

impl Groups {
    /// Takes a reference, which [`Groups::forget`] gives back.
    pub fn intern(&mut self, group: Group) -> GroupId {
        if let Some(&id) = self.ids.get(&group) {
            self.entry(id).references += 1;
            return id;
        }
        let (id, cost, group) = (GroupId(self.next_id), Cost::of(&group), Arc::new(group));
        self.next_id += 1;
        self.total += cost;
        self.ids.insert(group.clone(), id);
        let (is_announced, is_current) = (false, false);
        self.entries.insert(
            id,
            Entry { group, references: 1, users: 0, cost, tracked: None, is_announced, is_current },
        );
        id
    }

    pub fn forget(&mut self, id: GroupId) {
        self.entry(id).references -= 1;
        if self.entry(id).references == 0 {
            self.untrack(id);
            if let Some(Entry { group, cost, .. }) = self.entries.remove(&id) {
                self.ids.remove(&group);
                self.total -= cost;
            }
        }
    }

    /// Takes a reference for rules, which [`Groups::release`] gives back.
    pub fn acquire(&mut self, id: GroupId) {
        let entry = self.entry(id);
        (entry.references, entry.users) = (entry.references + 1, entry.users + 1);
    }

    pub fn release(&mut self, id: GroupId, out: &mut Vec<Change>) {
        let entry = self.entry(id);
        entry.users -= 1;
        if entry.users == 0 && mem::take(&mut entry.is_announced) {
            entry.is_current = false;
            out.push(Change::GroupRemoved(id));
        }
        self.forget(id);
    }

    /// Counts a group's members, and keeps that count up to date from now on.
    pub fn track(&mut self, id: GroupId, peers: &Peers, slice: &mut Slice) {
        if !self.is_tracked(id) {
            self.list(id, peers, slice);
        }
    }

    /// Tells the compiler of a group and its members, unless it has them.
    pub fn announce(&mut self, id: GroupId, peers: &Peers, slice: &mut Slice, out: &mut Vec<Change>) {
        if !self.is_current(id) {
            let (members, entry) = (self.list(id, peers, slice), self.entry(id));
            (entry.is_announced, entry.is_current) = (true, true);
            slice.write(entry.cost);
            out.push(Change::GroupAdded(id, entry.group.clone(), members));
        }
    }

    /// Announces again those that have overflowed.
    pub fn catch_up(&mut self, peers: &Peers, out: &mut Vec<Change>) {
        let announced = self.entries.iter().filter(|(_, entry)| entry.is_announced).map(|(id, _)| *id);
        announced.sorted().for_each(|id| self.announce(id, peers, &mut Slice::whole(), out));
    }

    /// Stops tracking those that no rule uses, unless they are among these.
    pub fn track_only(&mut self, wanted: &FxHashSet<GroupId>) {
        let is_idle = |(id, entry): &(&GroupId, &Entry)| {
            entry.tracked.is_some() && entry.users == 0 && !wanted.contains(id)
        };
        self.entries
            .iter()
            .filter(is_idle)
            .map(|(id, _)| *id)
            .collect_vec()
            .into_iter()
            .for_each(|id| self.untrack(id));
    }

    /// Forgets the sizes of those that are not tracked, since they may have shrunk.
    pub fn forget_sizes(&mut self) {
        for entry in self.entries.values_mut().filter(|entry| entry.tracked.is_none()) {
            if !matches!(*entry.group, Group::Blocks(..)) {
                self.total.elements -= mem::take(&mut entry.cost.elements);
            }
        }
    }

    pub fn is_tracked(&self, id: GroupId) -> bool {
        self.entries[&id].tracked.is_some()
    }

    pub fn is_current(&self, id: GroupId) -> bool {
        self.entries[&id].is_current
    }

    pub fn is_empty(&self, id: GroupId) -> bool {
        let Entry { group, cost, .. } = &self.entries[&id];
        cost.elements == 0 && !matches!(**group, Group::Except(_))
    }

    pub fn get(&self, id: GroupId) -> (&Group, Cost) {
        let Entry { group, cost, .. } = &self.entries[&id];
        (group, *cost)
    }

    /// Takes the memberships of some addresses before an event and after it, each sorted.
    pub fn revise(
        &mut self,
        before: &[(GroupId, Member)],
        after: &[(GroupId, Member)],
        out: &mut Vec<Change>,
    ) {
        for (from, to, joins) in [(before, after, false), (after, before, true)] {
            for &(id, member) in from.iter().filter(|each| to.binary_search(each).is_err()) {
                if !self.is_tracked(id) {
                    continue;
                }
                let size = self.entry(id).cost.elements;
                self.resize(id, if joins { size + 1 } else { size.saturating_sub(1) });
                let action = self.get(id).0.action();
                if action == Action::Pass || joins == (action == Action::Accept) {
                    self.recent.widened.insert(id);
                }
                if !self.is_current(id) {
                    continue;
                }
                self.recent.joins += usize::from(joins);
                out.push(if joins { Change::Joined(id, member) } else { Change::Left(id, member) });
                if joins && self.recent.joins > MOST_JOINS {
                    self.recent.overflowed = true;
                    self.untrack(id);
                }
            }
        }
    }

    /// The tracked groups that a pod is in the scope of, if its Namespace has these labels.
    pub fn of_pod(&self, pod: &Pod, namespace: Option<&Labels>, peers: &Peers) -> Vec<GroupId> {
        let Peers { pods, matcher, .. } = peers;
        let in_scope = |id: &&GroupId| {
            pods.is_local(pod) || !matches!(self.get(**id).0, Group::Ports(_, Scope::Local, _))
        };
        let mut groups = Vec::from_iter(self.unselective.iter().filter(in_scope).copied());
        let Some(namespace) = namespace else { return groups };
        for keys in self.selectors.candidates_for(namespace, pod).chunk_by(|one, other| one.0 == other.0) {
            let Entry { group, tracked, .. } = &self.entries[&keys[0].0];
            let (indexed, selects) =
                (tracked.as_deref().unwrap_or_default(), |each| matcher.selects(each, namespace, pod));
            if (!pod.is_orphan() || group.takes_orphans())
                && keys.iter().any(|(_, position)| selects(&indexed[*position]))
                && !matches!(&**group, Group::Except(selectors) if selectors.iter().any(selects))
            {
                groups.push(keys[0].0);
            }
        }
        groups
    }

    /// What the addresses that a pod holds add to those groups, sorted and distinct.
    pub fn memberships(&self, groups: &[GroupId], pod: &Pod, addresses: &[IpAddr]) -> Vec<(GroupId, Member)> {
        let mut memberships = Vec::new();
        for &id in groups {
            let members = addresses.iter().flat_map(|address| self.get(id).0.members(*address, pod));
            memberships.extend(members.map(|member| (id, member)));
        }
        memberships.sort_unstable();
        // Two names may stand for one port.
        memberships.dedup();
        memberships
    }

    /// What some addresses of nodes add to the tracked groups, sorted.
    pub fn node_memberships(&self, addresses: &BTreeSet<IpAddr>, peers: &Peers) -> Vec<(GroupId, Member)> {
        let members = |&id: &GroupId| {
            self.get(id).0.nodes_among(addresses.iter().copied(), peers).map(move |member| (id, member))
        };
        self.of_nodes.iter().flat_map(members).collect()
    }

    /// Whether any tracked group may depend on which of two states a namespace is in.
    pub fn tell_apart(&self, old: Option<&Labels>, new: Option<&Labels>, matcher: &Matcher) -> bool {
        let differs = |selector: &PodSelector| {
            let matches = |labels: Option<&Labels>| {
                labels.is_some_and(|labels| matcher.matches_namespace(selector, labels))
            };
            matches(old) != matches(new)
        };
        let candidates = old.into_iter().chain(new).flat_map(|labels| self.selectors.candidates_in(labels));
        let mut checked = HashSet::new();
        candidates.into_iter().any(|(id, position)| {
            let Entry { group, tracked, .. } = &self.entries[id];
            tracked.iter().any(|indexed| differs(&indexed[*position]))
                || matches!(&**group, Group::Except(selectors) if checked.insert(id) && selectors.iter().any(differs))
        })
    }

    fn entry(&mut self, id: GroupId) -> &mut Entry {
        self.entries.get_mut(&id).expect("an id is used only while a reference is held")
    }

    fn resize(&mut self, id: GroupId, size: usize) {
        let old = mem::replace(&mut self.entry(id).cost.elements, size);
        self.total.elements = self.total.elements - old + size;
        self.recent.resized |= old != size;
        self.recent.crossed_zero.extend(((old == 0) != (size == 0)).then_some(id));
    }

    /// The group is tracked afterwards.
    fn list(&mut self, id: GroupId, peers: &Peers, slice: &mut Slice) -> Vec<Member> {
        let (group, before) = (self.entry(id).group.clone(), peers.matcher.evaluations());
        let members = group.list_members(peers);
        slice.evaluate((peers.matcher.evaluations() - before) as usize + members.len());
        if !matches!(*group, Group::Blocks(..)) {
            self.resize(id, members.len());
        }
        if !self.is_tracked(id) {
            let indexed = Box::<[_]>::from(group.indexed_selectors());
            slice.evaluate(4 * self.get(id).1.values);
            for (position, selector) in indexed.iter().enumerate() {
                self.selectors.insert(selector, &(id, position));
            }
            match &*group {
                Group::Ports(_, Scope::Local | Scope::Everywhere, _) => _ = self.unselective.insert(id),
                Group::Nodes(..) => _ = self.of_nodes.insert(id),
                _ => {}
            }
            self.entry(id).tracked = Some(indexed);
        }
        members
    }

    fn untrack(&mut self, id: GroupId) {
        self.entry(id).is_current = false;
        for (position, selector) in self.entry(id).tracked.take().iter().flatten().enumerate() {
            self.selectors.remove(selector, &(id, position));
        }
        self.unselective.remove(&id);
        self.of_nodes.remove(&id);
    }
}
