//! Evaluates broadcast and multicast for each port of a bridge, by its pod's ingress rules.
//!
//! Those rules are copied from the inet table, cut down to what such a packet can meet. It comes from the
//! same bridge, so a set of pods keeps only the local ones, and no change to a remote pod reaches this table.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use nft::{
    Action, Element, Family, Key,
    Match::{self, In, NotIn, Prefix},
    Name, Rule, Set, SetKind,
    Side::{Destination, Source},
    Transport,
    Verdict::{self, Accept, Goto, Jump},
};
use policy::Direction;

use super::{
    addresses::{LINK_LOCAL_6, put_addresses, put_interfaces},
    base::{self, CONTROL, jump},
    deny::deny,
};
use crate::{
    Cause, ChainRole, DesiredTable, PodBridges, SetRole, Settings, Topology,
    names::{self, MULTICAST},
};

const RECEIVERS: &str = "receivers";
const ISOLATED_PORTS: &str = "isolated_ports";
/// These have no multicast, so their rules are left out.
const CONNECTED: [Transport; 2] = [Transport::Tcp, Transport::Sctp];

pub(crate) fn write(
    settings: &Settings,
    default_deny: bool,
    topology: &Topology,
    bridges: &PodBridges,
    (inet, prepared): (&DesiredTable, &[&Name]),
    desired: &mut DesiredTable,
) {
    let (mut copy, mut receivers) = (Copy::new(inet, desired, topology), BTreeMap::new());
    for (address, verdict) in entries(inet) {
        verdict.target().into_iter().for_each(|chain| copy.chain(chain, true));
        let known = copy.port(address).map(|port| receivers.entry(port).or_insert(verdict));
        known.filter(|known| **known == &Accept).into_iter().for_each(|known| *known = verdict);
    }

    prepared.iter().for_each(|chain| copy.chain(chain, false));

    let map = Name::from(RECEIVERS);
    desired.add_set(&map, SetKind::InterfaceVerdicts, SetRole::Dispatches(Destination));
    for (&port, &verdict) in &receivers {
        desired.put_entry(&map, Element::Interface(port), Some(verdict.clone()));
    }
    let isolated = receivers.iter().filter(|(_, verdict)| ***verdict != Accept).map(|(port, _)| *port);
    put_interfaces(desired, ISOLATED_PORTS, SetRole::Restricts, isolated);
    put_addresses(desired, names::node_addresses, SetRole::Exempts, bridges.node_addresses.iter().copied());
    base::put_trusted_sources(settings, desired);

    let from =
        |set: fn(Family) -> Name| Family::ALL.map(|family| In(Key::Address(family, Source), set(family)));
    let mut rules = vec![Rule::new([], jump(CONTROL))];
    rules.extend(from(names::node_addresses).map(|sign| Rule::new([sign], Accept)));
    rules.extend(base::exemptions(Direction::Ingress, settings));
    // As in the inet table, a lookup can miss while a commit lands.
    rules.extend([(); 2].map(|()| Rule::new([], Action::Map(Key::Interface(Destination), map.clone()))));
    rules.push(denied(In(Key::Interface(Destination), ISOLATED_PORTS.into())).comment("guard"));
    if default_deny {
        rules.extend(from(names::held).map(|sign| denied(sign).comment("no pod has claimed this port")));
    }
    desired.put_chain(MULTICAST.into(), ChainRole::Dispatches, rules);
}

/// Copies an edited chain of NetworkPolicies alone. Returns false, and does nothing, if the copy would lead to other
/// sets or chains than it does now.
pub(crate) fn copy_again(
    name: &Name,
    inet: &DesiredTable,
    topology: &Topology,
    bridge: &mut DesiredTable,
) -> bool {
    let mut scratch = DesiredTable::new(names::BRIDGE_LAYOUT);
    Copy::new(inet, &mut scratch, topology).chain(name, true);
    let Some((old, new)) = bridge.table().chains.get(name).zip(scratch.table().chains.get(name)) else {
        return false;
    };
    let [before, after] =
        [old, new].map(|chain| BTreeSet::from_iter(chain.rules.iter().flat_map(Rule::references)));
    let is_enough = before == after;
    if is_enough {
        bridge.put_chain(name.clone(), ChainRole::Allows, new.clone());
    }
    is_enough
}

/// Each local address, with where its ingress leads.
fn entries(inet: &DesiredTable) -> impl Iterator<Item = (IpAddr, &Verdict)> {
    let maps = Family::ALL.map(|family| &inet.table().sets[&names::pods(Direction::Ingress, family)]);
    maps.into_iter().flat_map(|map| map.elements.iter()).filter_map(|entry| match entry {
        (Element::Address(address), Some(verdict)) => Some((*address, verdict)),
        _ => None,
    })
}

fn denied(sign: Match) -> Rule {
    Rule::new([sign], deny(Direction::Ingress, Cause::Multicast))
}

struct Copy<'a> {
    inet: &'a DesiredTable,
    desired: &'a mut DesiredTable,
    topology: &'a Topology,
    local: BTreeSet<IpAddr>,
}

impl<'a> Copy<'a> {
    fn new(inet: &'a DesiredTable, desired: &'a mut DesiredTable, topology: &'a Topology) -> Self {
        Self { inet, desired, topology, local: entries(inet).map(|(address, _)| address).collect() }
    }

    fn port(&self, address: IpAddr) -> Option<u32> {
        self.topology.bindings.get(&address)?.filter(|veth| veth.bridge.is_some()).map(|veth| veth.index)
    }

    /// Copies a chain, and all that it leads to. A root is one that the verdict map leads to.
    fn chain(&mut self, name: &Name, is_root: bool) {
        let (Some(role), Some(chain)) = (self.inet.chain_role(name), self.inet.table().chains.get(name))
        else {
            return;
        };
        if self.desired.table().chains.contains_key(name) {
            return;
        }
        let mut rules = Vec::new();
        // With fewer rules and peers a NetworkPolicy only allows less. A Deny or a Pass could be missed.
        if is_root && role == ChainRole::Ordered {
            let remote = Family::ALL.map(|family| NotIn(Key::Address(family, Source), names::held(family)));
            let connected = CONNECTED.map(|transport| Match::Protocol(transport.number()));
            rules.extend(
                remote.into_iter().chain(connected).chain([Prefix(Source, LINK_LOCAL_6)]).map(denied),
            );
        }
        rules.extend(chain.rules.iter().filter_map(|rule| self.rule(rule)));
        self.desired.put_chain(name.clone(), role, rules);
    }

    fn rule(&mut self, rule: &Rule) -> Option<Rule> {
        let is_connected = |condition: &Match| match condition {
            Match::Port(transport, _) => CONNECTED.contains(transport),
            Match::Protocol(number) => CONNECTED.map(Transport::number).contains(number),
            _ => false,
        };
        let Action::Verdict(verdict) = &rule.action else { return None };
        if *verdict == Verdict::Continue || rule.matches.iter().any(is_connected) {
            return None;
        }
        let matches =
            rule.matches.iter().map(|condition| self.condition(condition)).collect::<Option<_>>()?;
        let verdict = match verdict {
            Jump(chain) | Goto(chain)
                if self.inet.chain_role(chain).is_some_and(ChainRole::is_from_policies) =>
            {
                self.chain(chain, false);
                verdict.clone()
            }
            Jump(_) | Goto(_) => deny(Direction::Ingress, Cause::Multicast),
            other => other.clone(),
        };
        Some(Rule { matches, action: verdict.into(), comment: rule.comment.clone(), counter: None })
    }

    /// `None` for a match on named ports of which none is UDP.
    fn condition(&mut self, condition: &Match) -> Option<Match> {
        let (In(key, name) | NotIn(key, name)) = condition else { return Some(condition.clone()) };
        let (role, set) = (self.inet.set_role(name)?, self.inet.table().sets.get(name)?);
        let is_port = matches!(key, Key::Service(_));
        if !self.desired.table().sets.contains_key(name) {
            let elements = self.elements(set);
            if is_port && elements.is_empty() {
                return None;
            }
            self.desired.put_set(
                name,
                if is_port { SetKind::InterfaceServices } else { set.kind },
                role,
                elements,
            );
        }
        Some(if is_port { In(Key::InterfaceService, name.clone()) } else { condition.clone() })
    }

    fn elements(&self, set: &Set) -> Vec<Element> {
        let SetKind::Addresses(family) = set.kind else {
            let by_port = |element: &Element| match *element {
                Element::Service(address, protocol @ nft::protocol::UDP, port) => {
                    Some(Element::InterfaceService(self.port(address)?, protocol, port))
                }
                Element::Service(..) => None,
                range => Some(range),
            };
            return set.elements.keys().filter_map(by_port).collect();
        };
        let local = self
            .local
            .iter()
            .filter(|address| Family::of(**address) == family)
            .copied()
            .map(Element::Address);
        if set.elements.len() < self.local.len() {
            let is_local =
                |each: &&Element| matches!(each, Element::Address(address) if self.local.contains(address));
            return set.elements.keys().filter(is_local).copied().collect();
        }
        local.filter(|element| set.elements.contains_key(element)).collect()
    }
}
