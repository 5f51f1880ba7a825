//! The layout of `inet podfence`, and the order in which it changes.
//!
//! ```text
//! engine changes ─► Compiler (the wanted table) ─► difference ─► plan ─► commits
//!                    kernel's table, at start-up ──────┘
//! ```

mod branches;
mod counters;
mod detour;
mod effect;
mod layout;
mod names;
mod notice;
mod order;
mod profile;
pub mod reading;
mod settings;
mod stops;
mod tiers;

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

pub use effect::Effect;
use engine::{Change, Endpoint, Engine, Group, GroupId, Member};
use ipnet::IpNet;
pub use names::{
    CLOSURE, PAUSED, STAND_IN_TABLE, SUPPRESSED, TABLE, TRIAL_TABLE, is_from_policies, pod_counts,
    unowned_count,
};
use nft::{Chain, Diff, Draft, Element, Family, Name, Op, SetKind, Table, Verdict};
pub use notice::{Cause, NFLOG_GROUP, Notice, Outcome};
pub use order::{Commit, SETTLING_TIME, dismantle};
use policy::{Cluster, Direction, Id, Origin, PerDirection};
pub use settings::{DenyAction, Mode, Settings};

use crate::{
    counters::RuleCounters,
    layout::Conditions,
    profile::{GroupSets, Materials},
    tiers::TierChains,
};

/// The table that a node would hold, apart from its pod interfaces.
pub fn compile(cluster: &Cluster, node: policy::Name, settings: Settings) -> Table {
    let mut engine = Engine::new(node, settings.pod_ranges.clone());
    cluster.since(&Cluster::default()).into_iter().for_each(|event| engine.apply(event));
    let mut compiler = Compiler::new(settings);
    compiler.apply(engine.changes());
    compiler.table().clone()
}

/// The one commit that makes a table in which every address of the pod ranges is unclaimed.
pub fn close(settings: Settings) -> Vec<Op> {
    let mut compiler = Compiler::new(settings);
    layout::closure(&compiler.settings, &compiler.settings.pod_ranges, &mut compiler.draft);
    compiler.plan_from(None).into_iter().flat_map(|commit| commit.ops).collect()
}

pub struct Compiler {
    settings: Settings,
    draft: Draft,
    materials: Materials,
    counters: RuleCounters,
    /// Those of each profile's chain that has any.
    branches: HashMap<Name, Vec<Name>>,
    tiers: TierChains,
    any_policy: bool,
    /// The ranges in which unclaimed addresses can be closed.
    closable: Vec<IpNet>,
    conditions: Conditions,
    interfaces: BTreeSet<u32>,
    node_addresses: Vec<IpAddr>,
}

impl Compiler {
    pub fn new(settings: Settings) -> Self {
        let mut draft = Draft::default();
        layout::frame(&settings, &mut draft);
        stops::write(&settings, &mut draft);
        layout::conditional(&settings, Conditions::default(), &mut draft);
        layout::closure(&settings, &[], &mut draft);
        let mut compiler = Self {
            materials: Materials { count_rules: settings.count_rules, ..Materials::default() },
            counters: RuleCounters::default(),
            node_addresses: Vec::new(),
            settings,
            draft,
            branches: HashMap::new(),
            tiers: TierChains::default(),
            any_policy: false,
            closable: Vec::new(),
            conditions: Conditions::default(),
            interfaces: BTreeSet::new(),
        };
        compiler.set_node_addresses(Vec::new());
        compiler
    }

    /// The table that the changes so far add up to.
    pub fn table(&self) -> &Table {
        self.draft.table()
    }

    /// Takes all that one call of [`Engine::changes`] returned.
    pub fn apply(&mut self, changes: Vec<Change>) {
        let closed = self.closed_ranges().to_vec();
        for change in changes {
            if let (Change::Profile(profile, terms), true) = (&change, self.settings.count_rules) {
                self.counters.put(profile, terms.as_deref().unwrap_or_default(), &mut self.draft);
            }
            match change {
                Change::GroupAdded(id, group) => self.add_group(id, &group),
                Change::GroupRemoved(id) => {
                    for (_, set) in self.materials.groups.remove(&id).iter().flat_map(GroupSets::iter) {
                        self.draft.remove_set(set);
                    }
                }
                Change::Joined(id, member) => self.put_member(id, member, true),
                Change::Left(id, member) => self.put_member(id, member, false),
                Change::Profile(profile, terms) if profile.cluster_policy().is_some() => {
                    self.tiers.put_policy(&profile, terms.as_deref(), &self.materials, &mut self.draft);
                }
                Change::Profile(profile, terms) => {
                    let chain = terms.map(|terms| profile::chain(&profile, &terms, &self.materials));
                    self.put_profile(names::profile(&profile), chain);
                }
                Change::Endpoint(address, endpoint) => self.put_endpoint(address, endpoint),
                Change::AnyPolicy(any) => self.any_policy = any,
                Change::Closable(ranges) => self.closable = ranges,
                Change::NodeAddresses(addresses) => self.set_node_addresses(addresses),
            }
        }
        self.tiers.finish(&mut self.draft);
        if closed != self.closed_ranges() {
            let ranges = self.closed_ranges().to_vec();
            layout::closure(&self.settings, &ranges, &mut self.draft);
        }
        let guarded =
            |direction, family| !self.table().sets[&names::isolated(direction, family)].elements.is_empty();
        let isolated =
            PerDirection::from_fn(|direction| Family::ALL.iter().any(|&family| guarded(direction, family)));
        let conditions = Conditions { any_policy: self.any_policy, isolated };
        if conditions != self.conditions {
            self.conditions = conditions;
            layout::conditional(&self.settings, conditions, &mut self.draft);
        }
    }

    /// Records in the table whether it lacks the cluster-wide policies.
    pub fn set_partial(&mut self, partial: bool) {
        self.draft.put_chain(names::PARTIAL.into(), partial.then(Chain::default));
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The ranges in which unclaimed addresses are closed.
    pub fn closed_ranges(&self) -> &[IpNet] {
        if self.any_policy && self.settings.close_unclaimed { &self.closable } else { &[] }
    }

    /// The policies that a chain or a set was made for. Of a chain's, only the one with the most
    /// rules is named.
    pub fn blame(&self, object: &str, engine: &Engine) -> BTreeSet<Id> {
        let object = names::whole(object);
        let holds = |id: &GroupId| {
            self.materials.groups.get(id).is_some_and(|sets| sets.iter().any(|(_, name)| **name == *object))
        };
        let mut blamed = BTreeSet::from_iter(self.tiers.blame(object).cloned());
        for (profile, shares) in engine.profiles() {
            if *names::profile(profile) == *object {
                let largest = shares.iter().filter(|share| share.terms > 0).max_by_key(|share| share.terms);
                blamed.extend(largest.map(|share| share.policy.id.clone()));
            }
            let users = shares.iter().filter(|share| share.groups.iter().any(holds));
            blamed.extend(users.map(|share| share.policy.id.clone()));
        }
        blamed
    }

    /// Each rule's counter, and a number that grows whenever those may have changed.
    pub fn rule_counters(&self) -> (impl Iterator<Item = (&Name, &Origin)>, u64) {
        (self.counters.iter(), self.counters.revision)
    }

    /// Where the node ports are open, if they are.
    pub fn node_addresses(&self) -> &[IpAddr] {
        &self.node_addresses
    }

    /// Takes the indexes of the interfaces that lead to local pods.
    pub fn set_pod_interfaces(&mut self, interfaces: BTreeSet<u32>) {
        let set = Name::from(names::POD_INTERFACES);
        for &index in self.interfaces.symmetric_difference(&interfaces) {
            self.draft.put_element(&set, Element::Interface(index), interfaces.contains(&index));
        }
        self.interfaces = interfaces;
    }

    /// The commits that take the kernel from the last plan to [`Compiler::table`].
    pub fn plan(&mut self) -> Vec<Commit> {
        let diff = self.draft.take_diff();
        order::plan(&diff, self.table())
    }

    /// The commits that change in place the table that the kernel was found to hold, or that
    /// build one. What was found must have no [`Table::clashes`].
    pub fn plan_from(&mut self, found: Option<&Table>) -> Vec<Commit> {
        self.draft.take_diff();
        let wanted = self.table();
        let mut commits = order::plan(&Diff::between(found.unwrap_or(&Table::default()), wanted), wanted);
        if let (None, Some(first)) = (found, commits.first_mut()) {
            first.ops.insert(0, Op::AddTable);
        }
        commits
    }

    /// The sets exist only while the node ports are open.
    fn set_node_addresses(&mut self, known: Vec<IpAddr>) {
        let given = &self.settings.node_addresses;
        let new = if given.is_empty() { known } else { given.clone() };
        for &address in self.node_addresses.iter().chain(&new) {
            self.draft.put_element(
                &names::node_addresses(Family::of(address)),
                Element::Address(address),
                new.contains(&address),
            );
        }
        self.node_addresses = new;
    }

    fn put_profile(&mut self, name: Name, mut chain: Option<Chain>) {
        for old in self.branches.remove(&name).into_iter().flatten() {
            self.draft.put_chain(old, None);
        }
        for (branch, rules) in chain.iter_mut().flat_map(|chain| branches::divide(&name, chain)) {
            self.branches.entry(name.clone()).or_default().push(branch.clone());
            self.draft.put_chain(branch, Some(rules));
        }
        self.draft.put_chain(name, chain);
    }

    fn add_group(&mut self, id: GroupId, group: &Group) {
        let sets = GroupSets::of(group);
        for (family, set) in sets.iter() {
            let kind = match group {
                Group::Pods(..) | Group::Nodes(..) => SetKind::Addresses(family),
                Group::Ports(..) => SetKind::Services(family),
                Group::Blocks(..) => SetKind::Ranges(family),
            };
            self.draft.add_set(set, kind);
        }
        if let Group::Blocks(_, blocks) = group {
            for &(first, last) in blocks.ranges() {
                if let Some(set) = sets.get(Family::of(first)) {
                    self.draft.put_element(set, Element::Range(first, last), true);
                }
            }
        }
        self.materials.groups.insert(id, sets);
    }

    fn put_member(&mut self, id: GroupId, Member { address, port }: Member, present: bool) {
        let Some(set) = self.materials.groups.get(&id).and_then(|sets| sets.get(Family::of(address))) else {
            return;
        };
        let element = match port {
            Some((protocol, port)) => Element::Service(address, protocol.number(), port),
            None => Element::Address(address),
        };
        self.draft.put_element(set, element, present);
    }

    fn put_endpoint(&mut self, address: IpAddr, endpoint: Option<Endpoint>) {
        let endpoint = self.tiers.put_endpoint(address, endpoint, &mut self.draft);
        let (family, key) = (Family::of(address), Element::Address(address));
        self.draft.put_element(&names::hairpin(family), Element::Pair(address, address), endpoint.is_some());
        self.draft.put_element(&names::local(family), key, endpoint.is_some());
        for direction in Direction::ALL {
            for denied in [true, false] {
                self.draft.put_element(&pod_counts(denied, direction, family), key, endpoint.is_some());
            }
            let verdict = endpoint
                .as_ref()
                .map(|chains| chains[direction].clone().map_or(Verdict::Accept, Verdict::Jump));
            let isolated = matches!(verdict, Some(Verdict::Jump(_)));
            self.draft.put_entry(&names::pods(direction, family), key, verdict);
            self.draft.put_element(&names::isolated(direction, family), key, isolated);
        }
    }
}
