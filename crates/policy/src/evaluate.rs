//! The reference evaluator. It scans everything for every flow, so that it can be checked
//! by reading it beside the API's text.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use ipnet::IpNet;

use crate::{
    Action, AddressSet, Block, Direction, DomainName, Event, Id, Name, Namespace, Node, Origin, Peer,
    PerDirection, Pod, Policy, Port, Protocol, Rule, Tier,
};

/// A snapshot of the model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub namespaces: BTreeMap<Name, Arc<Namespace>>,
    pub nodes: BTreeMap<Name, Arc<Node>>,
    pub pods: BTreeMap<Id, Arc<Pod>>,
    pub policies: BTreeMap<Id, Arc<Policy>>,
}

/// The first packet of a connection, after DNAT and before SNAT.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flow {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// `None` for ICMP echo and every other protocol that a rule cannot name.
    pub port: Option<(Protocol, u16)>,
    /// The node whose own network stack sent the packet, if one did.
    pub sent_by: Option<Name>,
    /// The names for which the source has been given the destination's address.
    pub names: Vec<DomainName>,
}

/// A flow whose endpoints have been looked up. It can also be about a pod that has no address yet.
#[derive(Clone, Copy, Debug)]
pub struct ResolvedFlow<'a> {
    pub source: FlowEndpoint<'a>,
    pub destination: FlowEndpoint<'a>,
    pub port: Option<(Protocol, u16)>,
    pub sent_by: Option<&'a Name>,
    /// Both endpoints are one pod.
    pub to_itself: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct FlowEndpoint<'a> {
    pub pod: Option<&'a Pod>,
    pub at: Location<'a>,
    /// The names for which the other end has been given this one's address.
    pub names: &'a [DomainName],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location<'a> {
    Address(IpAddr),
    /// Somewhere in these ranges, of which there is at least one.
    Within(&'a [IpNet]),
}

impl Location<'_> {
    /// Whether a block is sure to match.
    pub fn is_in(self, block: &Block) -> bool {
        match self {
            Self::Address(address) => block.contains(address),
            Self::Within(ranges) => ranges.iter().all(|range| block.covers(range)),
        }
    }

    /// Whether one or another of a rule's blocks is sure to match.
    pub fn is_in_blocks_of(self, rule: &Rule) -> bool {
        match self {
            Self::Address(address) => rule.blocks().any(|block| block.contains(address)),
            Self::Within(ranges) => {
                let addresses = AddressSet::union(rule.blocks());
                ranges.iter().all(|range| addresses.covers(range))
            }
        }
    }

    /// Whether a block matches some of the addresses that it may turn out to be, and not all.
    pub fn straddles(self, block: &Block) -> bool {
        matches!(self, Self::Within(ranges) if ranges.iter().any(|range| block.touches(range)))
            && !self.is_in(block)
    }
}

/// What the policies of one endpoint decide about a flow, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The address is no pod's, or no tier decides.
    Open,
    /// The pod's own node is talking to it, which no policy can block. Or the pod is talking to
    /// itself, which no NetworkPolicy can.
    Exempt,
    /// The first rule that matches.
    Allowed(Origin),
    /// These policies isolate the pod, and none of their rules matches. There are none if the pod
    /// is closed because its Namespace is still unseen.
    Isolated(Vec<Id>),
    /// The first rule that matches is a Deny.
    Denied(Origin),
}

impl Decision {
    pub fn passes(&self) -> bool {
        !matches!(self, Self::Isolated(_) | Self::Denied(_))
    }
}

/// The source's egress and the destination's ingress.
pub type Verdict = PerDirection<Decision>;

impl Verdict {
    pub fn allowed(&self) -> bool {
        self.egress.passes() && self.ingress.passes()
    }
}

impl Cluster {
    pub fn apply(&mut self, event: Event) {
        fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        match event {
            Event::Namespace(name, namespace) => put(&mut self.namespaces, name, namespace),
            Event::Node(name, node) => put(&mut self.nodes, name, node),
            Event::Pod(id, pod) => put(&mut self.pods, id, pod),
            Event::Policy(id, policy) => put(&mut self.policies, id, policy),
        }
    }

    /// The events that turn `earlier` into this snapshot.
    pub fn since(&self, earlier: &Self) -> Vec<Event> {
        fn changed<K: Ord + Clone, V: PartialEq + Clone>(
            old: &BTreeMap<K, V>,
            new: &BTreeMap<K, V>,
            event: fn(K, Option<V>) -> Event,
        ) -> Vec<Event> {
            let gone = old.keys().filter(|key| !new.contains_key(key));
            let differing = new.keys().filter(|key| old.get(key) != new.get(key));
            gone.chain(differing).map(move |key| event(key.clone(), new.get(key).cloned())).collect()
        }
        changed(&earlier.namespaces, &self.namespaces, Event::Namespace)
            .into_iter()
            .chain(changed(&earlier.nodes, &self.nodes, Event::Node))
            .chain(changed(&earlier.pods, &self.pods, Event::Pod))
            .chain(changed(&earlier.policies, &self.policies, Event::Policy))
            .collect()
    }

    /// The pod that an address belongs to.
    pub fn holder(&self, address: IpAddr) -> Option<&Pod> {
        let claimants = self.pods.values().filter(|pod| pod.addresses.contains(&address));
        claimants.map(|pod| &**pod).max_by(|a, b| a.cmp_claim(b))
    }

    pub fn evaluate(&self, flow: &Flow) -> Verdict {
        self.evaluate_resolved(&self.resolve(flow), false)
    }

    /// The verdict if the audited policies were enforced too.
    pub fn evaluate_with_audited(&self, flow: &Flow) -> Verdict {
        self.evaluate_resolved(&self.resolve(flow), true)
    }

    pub fn evaluate_resolved(&self, flow: &ResolvedFlow<'_>, with_audited: bool) -> Verdict {
        PerDirection::from_fn(|direction| self.decide(flow, direction, with_audited))
    }

    fn resolve<'a>(&'a self, flow: &'a Flow) -> ResolvedFlow<'a> {
        let endpoint = |address, names| FlowEndpoint {
            pod: self.holder(address),
            at: Location::Address(address),
            names,
        };
        ResolvedFlow {
            source: endpoint(flow.source, &[]),
            destination: endpoint(flow.destination, &flow.names),
            port: flow.port,
            sent_by: flow.sent_by.as_ref(),
            to_itself: flow.source == flow.destination,
        }
    }

    /// The policies that have a say in one direction of a pod, in the order of evaluation.
    pub fn policies_of(&self, pod: &Pod, direction: Direction, with_audited: bool) -> Vec<&Policy> {
        let Some(namespace) = self.namespaces.get(&pod.id.namespace) else { return Vec::new() };
        let applies = |policy: &&Policy| {
            (with_audited || !policy.audited)
                && policy.rules[direction].is_some()
                && policy.subject.matches(&namespace.labels, &pod.labels)
        };
        let mut policies = Vec::from_iter(self.policies.values().map(|policy| &**policy).filter(applies));
        policies.sort_by_key(|policy| policy.rank());
        policies
    }

    fn decide(&self, flow: &ResolvedFlow<'_>, direction: Direction, with_audited: bool) -> Decision {
        let Some(pod) = flow.subject(direction).pod else { return Decision::Open };
        if flow.sent_by == Some(&pod.node) {
            return Decision::Exempt;
        }
        let isolated_by =
            |policies| if flow.to_itself { Decision::Exempt } else { Decision::Isolated(policies) };
        if !self.namespaces.contains_key(&pod.id.namespace) {
            let any_counts = self.policies.values().any(|policy| with_audited || !policy.audited);
            return if any_counts { isolated_by(Vec::new()) } else { Decision::Open };
        }
        let policies = self.policies_of(pod, direction, with_audited);
        let admin = policies.partition_point(|policy| policy.tier < Tier::Namespace);
        let baseline = policies.partition_point(|policy| policy.tier <= Tier::Namespace);
        let (admin, isolating, baseline) =
            (&policies[..admin], &policies[admin..baseline], &policies[baseline..]);

        let first_match = |tier: &[&Policy]| {
            let mut rules = tier.iter().flat_map(|policy| policy.rules(direction));
            let (origin, rule) = rules.find(|(_, rule)| self.applies(rule, direction, flow))?;
            match rule.action {
                Action::Accept => Some(Decision::Allowed(origin)),
                Action::Deny => Some(Decision::Denied(origin)),
                Action::Pass => None,
            }
        };
        first_match(admin).unwrap_or_else(|| match isolating {
            [] => first_match(baseline).unwrap_or(Decision::Open),
            _ => first_match(isolating)
                .unwrap_or_else(|| isolated_by(isolating.iter().map(|policy| policy.id.clone()).collect())),
        })
    }

    /// Whether a rule's peers and ports match a flow.
    pub fn matches(&self, rule: &Rule, direction: Direction, flow: &Flow) -> bool {
        self.applies(rule, direction, &self.resolve(flow))
    }

    pub fn applies(&self, rule: &Rule, direction: Direction, flow: &ResolvedFlow<'_>) -> bool {
        let other = flow.subject(direction.opposite());
        let mut selectors_and_names = rule.peers.iter().filter(|peer| !matches!(peer, Peer::Block(_)));
        (rule.peers.is_empty()
            || other.at.is_in_blocks_of(rule)
            || selectors_and_names.any(|peer| self.is_peer(peer, other)))
            && flow.has_port_of(rule)
    }

    pub fn is_peer(&self, peer: &Peer, endpoint: FlowEndpoint<'_>) -> bool {
        match peer {
            Peer::Block(block) => endpoint.at.is_in(block),
            Peer::Domain(pattern) => endpoint.names.iter().any(|name| pattern.matches(name)),
            Peer::Nobody => false,
            Peer::Nodes(selector) => self.nodes.values().any(|node| {
                matches!(endpoint.at, Location::Address(address) if node.status_addresses.contains(&address))
                    && selector.matches(&node.labels)
            }),
            Peer::Pods(selector) => endpoint.pod.is_some_and(|pod| {
                let namespace = self.namespaces.get(&pod.id.namespace);
                namespace.is_some_and(|namespace| selector.matches(&namespace.labels, &pod.labels))
            }),
        }
    }
}

impl<'a> ResolvedFlow<'a> {
    /// The endpoint whose policies decide this direction.
    pub fn subject(&self, direction: Direction) -> FlowEndpoint<'a> {
        direction.pick(self.source, self.destination)
    }

    pub fn has_port_of(&self, rule: &Rule) -> bool {
        rule.ports.is_empty() || rule.ports.iter().any(|port| self.is_port(port))
    }

    pub fn is_port(&self, port: &Port) -> bool {
        let Some((protocol, number)) = self.port else { return false };
        match port {
            Port::Numbers(wanted, range) => *wanted == protocol && range.contains(&number),
            Port::Named(name) => {
                name.protocol == protocol
                    && self
                        .destination
                        .pod
                        .is_some_and(|pod| pod.resolve(name).any(|resolved| resolved == number))
            }
        }
    }
}

impl Flow {
    /// One that no node sent, to an address that was not looked up.
    pub fn new(source: IpAddr, destination: IpAddr, port: Option<(Protocol, u16)>) -> Self {
        Self { source, destination, port, sent_by: None, names: Vec::new() }
    }

    /// The address whose policies decide this direction.
    pub fn subject(&self, direction: Direction) -> IpAddr {
        direction.pick(self.source, self.destination)
    }
}
