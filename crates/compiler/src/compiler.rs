//! Keeps a desired table in step with an engine's changes.

use std::{collections::BTreeSet, iter, net::IpAddr};

use engine::{Change, Dns, Endpoint, Engine, Group, GroupId, Member, PodRanges, Profile, RULE_BYTES};
use ipnet::IpNet;
use nft::{Chain, Element, Family, Name, SetKind, Table, TableFamily, Verdict};
use policy::{Action, Cluster, Direction, Event, Id, Origin, PerDirection};

use crate::{
    Cause, ChainRole, DesiredTable, SetRole, Settings, Topology, inspect, names,
    plan::role::original,
    render::{
        base, bridge,
        chains::ProfileChains,
        counters::RuleCounters,
        deny,
        dns::DnsChains,
        interfaces::{self, Conditions},
        multicast,
        profile::{GroupSets, RuleContext},
        tiers::TierChains,
    },
};

/// The inet table that a node would hold, apart from what goes by its links.
pub fn compile(cluster: &Cluster, node: policy::Name, settings: Settings) -> Table {
    Compiler::of(cluster, node, settings).0.table().clone()
}

/// The tables in which every address of the pod ranges is unclaimed.
pub fn close(pod_ranges: PodRanges, topology: Topology) -> Compiler {
    let mut compiler = Compiler::new(Settings::default());
    compiler.topology = topology;
    compiler.apply(vec![Change::AnyPolicy(true), Change::PodRanges(pod_ranges)]);
    compiler
}

pub struct Compiler {
    settings: Settings,
    pub desired: DesiredTable,
    /// There is one while the cluster has a policy, and the node a pod bridge.
    pub bridge: Option<DesiredTable>,
    context: RuleContext,
    counters: RuleCounters,
    chains: ProfileChains,
    tiers: TierChains,
    dns_chains: DnsChains,
    own_dns: Dns,
    /// With the audited policies too.
    audited_dns: Option<Dns>,
    any_policy: bool,
    pod_ranges: PodRanges,
    topology: Topology,
    node_addresses: Vec<IpAddr>,
}

impl Compiler {
    pub fn new(settings: Settings) -> Self {
        let mut desired = DesiredTable::new(names::LAYOUT);
        base::fixed(&settings, &mut desired);
        deny::write(&settings, TableFamily::Inet, Cause::all(), false, &mut desired);
        let mut compiler = Self {
            context: RuleContext { count_rules: settings.count_rules, ..RuleContext::default() },
            counters: RuleCounters::default(),
            node_addresses: Vec::new(),
            settings,
            desired,
            bridge: None,
            chains: ProfileChains::default(),
            tiers: TierChains::default(),
            dns_chains: DnsChains::default(),
            own_dns: Dns::default(),
            audited_dns: None,
            any_policy: false,
            pod_ranges: PodRanges::default(),
            topology: Topology::default(),
        };
        compiler.set_node_addresses(Vec::new());
        compiler.write_interfaces();
        compiler
    }

    /// One that has had a cluster's enforced policies, with its engine.
    pub fn of(cluster: &Cluster, node: policy::Name, settings: Settings) -> (Self, Engine) {
        let mut engine = settings.engine(node);
        let is_enforced = |event: &Event| !matches!(event, Event::Policy(_, Some(policy)) if policy.audited);
        let (enforced, audited): (Vec<_>, Vec<_>) =
            cluster.since(&Cluster::default()).into_iter().partition(is_enforced);
        enforced.into_iter().for_each(|event| engine.apply(event));
        let mut compiler = Self::new(settings);
        compiler.apply(engine.changes());
        if cluster.policies.values().any(|policy| policy.audited && policy.domain_patterns().next().is_some())
        {
            let (mut engine, mut audit) = (engine.fork(), Self::new(compiler.settings.for_audit_table()));
            audited.into_iter().for_each(|event| engine.apply(event));
            audit.apply(engine.changes());
            compiler.set_audited_dns(Some(audit.dns()));
        }
        (compiler, engine)
    }

    /// The table that the changes so far add up to.
    pub fn table(&self) -> &Table {
        self.desired.table()
    }

    /// Takes all that one call of [`Engine::changes`] returned.
    pub fn apply(&mut self, changes: Vec<Change>) {
        self.take(changes, false);
    }

    /// The same for [`Engine::next_changes`]. What is no longer needed may then take several plans to go.
    pub fn apply_slice(&mut self, changes: Vec<Change>) {
        self.take(changes, true);
    }

    /// Whether the next plan has more to remove.
    pub fn is_busy(&self) -> bool {
        self.desired.has_retired() || self.bridge.as_ref().is_some_and(DesiredTable::has_retired)
    }

    fn take(&mut self, changes: Vec<Change>, in_slices: bool) {
        iter::once(&mut self.desired)
            .chain(&mut self.bridge)
            .for_each(|table| table.remove_in_slices(in_slices));
        let (mut reaches_inet, mut reaches_bridge, mut reaches_dns) = (false, false, false);
        // Where only rules have changed, the bridge table may be able to follow chain by chain.
        let is_rules_only = self.chains.prepared_ingress().is_empty()
            && changes.iter().all(|change| matches!(change, Change::Profile(..)));
        let mut edited = Vec::new();
        for change in changes {
            reaches_inet |=
                matches!(change, Change::Endpoint(..) | Change::AnyPolicy(_) | Change::PodRanges(_));
            reaches_bridge |= match &change {
                Change::Joined(_, member) | Change::Left(_, member) => {
                    inspect::is_local(self.table())(member.address)
                }
                Change::Profile(profile, _) | Change::Prepared(profile, ..)
                    if profile.direction == Direction::Egress =>
                {
                    false
                }
                Change::Profile(profile, Some(_)) if profile.cluster_policy().is_none() && is_rules_only => {
                    edited.push(profile.clone());
                    false
                }
                Change::Profile(..) | Change::Prepared(..) => true,
                // The members of one that is known may have changed.
                Change::GroupAdded(id, ..) => self.context.groups.contains_key(id),
                _ => false,
            };
            if self.settings.count_rules {
                self.counters.follow(&change, &mut self.desired);
            }
            match change {
                Change::GroupAdded(id, group, members) => self.add_group(id, &group, &members),
                Change::GroupRemoved(id) => {
                    let Some(sets) = self.context.groups.remove(&id) else { continue };
                    self.context.domain_groups -= usize::from(sets.pattern().is_some());
                    sets.iter().for_each(|(_, set)| self.desired.remove_set(set));
                }
                Change::Joined(id, member) => self.put_member(id, member, true),
                Change::Left(id, member) => self.put_member(id, member, false),
                Change::Profile(profile, terms) if profile.cluster_policy().is_some() => {
                    self.tiers.put_policy(&profile, terms.as_deref(), &self.context, &mut self.desired);
                }
                Change::Profile(profile, terms) => {
                    self.chains.put(&profile, terms.as_ref(), &self.context, &mut self.desired);
                }
                Change::Prepared(profile, terms, rules) => {
                    self.chains.prepare(&profile, terms, rules, &self.context, &mut self.desired);
                }
                Change::Endpoint(address, endpoint) => self.put_endpoint(address, endpoint),
                Change::AnyPolicy(any) => self.any_policy = any,
                Change::PodRanges(ranges) => self.pod_ranges = ranges,
                Change::NodeAddresses(addresses) => self.set_node_addresses(addresses),
                Change::Dns(dns) => (self.own_dns, reaches_dns) = (dns, true),
            }
        }
        self.tiers.finish(self.settings.memory_limit.for_divided_tiers() / RULE_BYTES, &mut self.desired);
        if reaches_dns || self.dns_chains.is_written() != self.needs_dns() {
            self.write_dns();
        }
        if reaches_inet {
            self.write_interfaces();
        }
        if reaches_inet || reaches_bridge || !edited.iter().all(|profile| self.copy_to_bridge(profile)) {
            self.write_bridge();
        }
    }

    /// Returns whether that was all that the bridge table needed.
    fn copy_to_bridge(&mut self, profile: &Profile) -> bool {
        let Some(bridge) = self.bridge.as_mut().filter(|_| !self.settings.allow_multicast) else {
            return true;
        };
        multicast::copy_again(&names::profile(profile), &self.desired, &self.topology, bridge)
    }

    /// Whose lookups this table shows to the agent.
    pub fn dns(&self) -> &Dns {
        self.audited_dns.as_ref().unwrap_or(&self.own_dns)
    }

    /// Takes that of the audit table, whose policies include these. So an audited domain rule can be enforced
    /// with its addresses open already.
    pub fn set_audited_dns(&mut self, dns: Option<&Dns>) {
        if self.audited_dns.as_ref() != dns {
            self.audited_dns = dns.cloned();
            self.write_dns();
        }
    }

    /// For a kernel that cannot send an answer on.
    pub fn stop_holding_dns_answers(&mut self) {
        self.settings.hold_dns_answers = false;
        self.write_dns();
    }

    /// An orphan is no client, and may have domain rules all the same.
    fn needs_dns(&self) -> bool {
        !self.dns().clients.is_empty() || self.context.domain_groups > 0
    }

    fn write_dns(&mut self) {
        let (dns, was_written) = (self.needs_dns().then(|| self.dns().clone()), self.dns_chains.is_written());
        self.dns_chains.write(&self.settings, dns.as_ref(), &mut self.desired);
        if dns.is_some() != was_written {
            deny::write(&self.settings, TableFamily::Inet, Cause::all(), dns.is_some(), &mut self.desired);
            self.write_bridge();
        }
    }

    /// Records in the table whether it lacks the cluster-wide policies.
    pub fn set_partial(&mut self, partial: bool) {
        match partial {
            true => self.desired.put_chain(names::PARTIAL.into(), ChainRole::Dispatches, Chain::default()),
            false => self.desired.remove_chain(names::PARTIAL.into()),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The ranges in which unclaimed addresses are closed.
    pub fn closed_ranges(&self) -> &[IpNet] {
        if self.any_policy && self.settings.close_unclaimed { &self.pod_ranges.ranges } else { &[] }
    }

    /// Whether other nodes' pods are in this node's ranges too.
    pub fn shares_ranges(&self) -> bool {
        self.pod_ranges.are_shared
    }

    /// The policies that a chain or a set was made for. Of a chain's, only the one with the most
    /// rules is named.
    pub fn blame(&self, object: &str, engine: &Engine) -> BTreeSet<Id> {
        let (chain, object) = (original(object), names::whole(object));
        let holds = |id: &GroupId| {
            self.context.groups.get(id).is_some_and(|sets| sets.iter().any(|(_, name)| **name == *object))
        };
        let mut blamed = BTreeSet::from_iter(self.tiers.blame(chain).cloned());
        for (profile, usages) in engine.profiles() {
            if *names::profile(profile) == *object {
                let largest = usages.iter().filter(|usage| usage.terms > 0).max_by_key(|usage| usage.terms);
                blamed.extend(largest.map(|usage| usage.policy.id.clone()));
            }
            let users = usages.iter().filter(|usage| usage.groups.iter().any(holds));
            blamed.extend(users.map(|usage| usage.policy.id.clone()));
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

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn set_topology(&mut self, topology: &Topology) {
        if self.topology != *topology {
            self.topology.clone_from(topology);
            self.write_interfaces();
            self.write_bridge();
        }
    }

    fn write_interfaces(&mut self) {
        let guarded =
            |direction, family| !self.table().sets[&names::isolated(direction, family)].elements.is_empty();
        let isolated =
            PerDirection::from_fn(|direction| Family::ALL.iter().any(|&family| guarded(direction, family)));
        let closed = PodRanges { ranges: self.closed_ranges().into(), ..self.pod_ranges };
        let conditions = Conditions { any_policy: self.any_policy, closed, isolated };
        interfaces::write(&self.settings, conditions, &self.topology, &mut self.desired);
    }

    fn write_bridge(&mut self) {
        let bridges = self.topology.bridges.as_ref().filter(|_| self.any_policy);
        let table = bridges.map(|bridges| {
            let inet = (&self.desired, &self.chains.prepared_ingress()[..]);
            bridge::table(&self.settings, self.closed_ranges(), &self.topology, bridges, inet)
        });
        match (&mut self.bridge, table) {
            (Some(known), Some(table)) => known.replace(table),
            (known, table) => *known = table,
        }
    }

    /// The sets exist only while the node ports are open.
    fn set_node_addresses(&mut self, known: Vec<IpAddr>) {
        let given = &self.settings.node_addresses;
        let new = if given.is_empty() { known } else { given.clone() };
        for &address in self.node_addresses.iter().chain(&new) {
            let set = names::node_addresses(Family::of(address));
            self.desired.put_element(&set, Element::Address(address), new.contains(&address));
        }
        self.node_addresses = new;
    }

    fn add_group(&mut self, id: GroupId, group: &Group, members: &[Member]) {
        let sets = GroupSets::of(group);
        let role = match group.action() {
            Action::Accept => SetRole::Allows,
            Action::Deny => SetRole::Denies,
            Action::Pass => SetRole::Passes,
        };
        for (family, set) in sets.iter() {
            let (kind, ranges) = match group {
                Group::Pods(..) | Group::Except(_) | Group::Nodes(..) | Group::Domain(_) => {
                    (SetKind::Addresses(family), &[][..])
                }
                Group::Ports(..) => (SetKind::Services(family), &[][..]),
                Group::Blocks(_, blocks) => (SetKind::Ranges(family), blocks.ranges()),
            };
            let ranges = ranges.iter().filter(|(first, _)| Family::of(*first) == family);
            let members = members.iter().filter(|member| Family::of(member.address) == family);
            let elements =
                ranges.map(|&(first, last)| Element::Range(first, last)).chain(members.copied().map(element));
            self.desired.put_set(set, kind, role, elements);
        }
        let is_new = self.context.groups.insert(id, sets).is_none();
        self.context.domain_groups += usize::from(is_new && matches!(group, Group::Domain(_)));
    }

    fn put_member(&mut self, id: GroupId, member: Member, present: bool) {
        if let Some(set) = self.context.groups.get(&id).and_then(|sets| sets.get(Family::of(member.address)))
        {
            self.desired.put_element(set, element(member), present);
        }
    }

    fn put_endpoint(&mut self, address: IpAddr, endpoint: Option<Endpoint>) {
        let Self { tiers, desired, .. } = self;
        let chains = tiers.put_endpoint(address, endpoint, desired);
        let (family, key, is_local) = (Family::of(address), Element::Address(address), chains.is_some());
        desired.put_element(&names::hairpin(family), Element::Pair(address, address), is_local);
        for direction in Direction::ALL {
            for denied in [true, false] {
                desired.put_element(&names::pod_counts(denied, direction, family), key, is_local);
            }
            let chain = chains.as_ref().map(|chains| chains[direction].clone());
            desired.put_element(&names::isolated(direction, family), key, matches!(chain, Some(Some(_))));
            let verdict = chain.map(|chain| chain.map_or(Verdict::Accept, Verdict::Jump));
            desired.put_entry(&names::pods(direction, family), key, verdict);
        }
    }
}

fn element(Member { address, port }: Member) -> Element {
    match port {
        Some((protocol, port)) => Element::Service(address, protocol.number(), port),
        None => Element::Address(address),
    }
}
