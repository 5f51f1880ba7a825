//! The reference evaluator. It scans everything for every question, so that it can be checked
//! by reading it beside the API's text.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use crate::{
    Action, Direction, Event, Id, Name, Namespace, Node, Origin, Peer, PerDirection, Pod, Policy, Port,
    Protocol, Rule, Tier,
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
}

/// What one end of a flow says, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    /// The address is no pod's, or no tier decides.
    Open,
    /// The pod's own node is talking to it, which no policy can block. Or the pod is talking to
    /// itself, which no NetworkPolicy can.
    Exempt,
    /// The first rule that matches.
    Allowed(Origin),
    /// These policies isolate the pod, and none of their rules matches. There are none if the pod
    /// is closed because its Namespace is still unseen.
    Denied(Vec<Id>),
    /// The first rule that matches is a Deny.
    Refused(Origin),
}

impl End {
    pub fn passes(&self) -> bool {
        !matches!(self, Self::Denied(_) | Self::Refused(_))
    }
}

/// The source's egress and the destination's ingress.
pub type Verdict = PerDirection<End>;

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
        PerDirection::from_fn(|direction| self.end(flow, direction, false))
    }

    /// The verdict if the audited policies were enforced too.
    pub fn evaluate_with_audited(&self, flow: &Flow) -> Verdict {
        PerDirection::from_fn(|direction| self.end(flow, direction, true))
    }

    fn end(&self, flow: &Flow, direction: Direction, with_audited: bool) -> End {
        let counted = || self.policies.values().filter(|policy| with_audited || !policy.audited);
        let Some(pod) = self.holder(flow.subject(direction)) else { return End::Open };
        if flow.sent_by.as_ref() == Some(&pod.node) {
            return End::Exempt;
        }
        let isolated_by =
            |policies| if flow.source == flow.destination { End::Exempt } else { End::Denied(policies) };
        let Some(namespace) = self.namespaces.get(&pod.id.namespace).map(|namespace| &namespace.labels)
        else {
            return if counted().next().is_none() { End::Open } else { isolated_by(Vec::new()) };
        };
        let applies = |policy: &&Arc<Policy>| {
            policy.rules[direction].is_some() && policy.subject.matches(namespace, &pod.labels)
        };
        let mut policies = Vec::from_iter(counted().filter(applies));
        policies.sort_by_key(|policy| policy.rank());
        let admin = policies.partition_point(|policy| policy.tier < Tier::Namespace);
        let baseline = policies.partition_point(|policy| policy.tier <= Tier::Namespace);
        let (admin, isolating, baseline) =
            (&policies[..admin], &policies[admin..baseline], &policies[baseline..]);

        let decide = |tier: &[&Arc<Policy>]| {
            let mut rules = tier.iter().flat_map(|policy| policy.rules(direction));
            let (origin, rule) = rules.find(|(_, rule)| self.matches(rule, direction, flow))?;
            match rule.action {
                Action::Accept => Some(End::Allowed(origin)),
                Action::Deny => Some(End::Refused(origin)),
                Action::Pass => None,
            }
        };
        decide(admin).unwrap_or_else(|| match isolating {
            [] => decide(baseline).unwrap_or(End::Open),
            _ => decide(isolating)
                .unwrap_or_else(|| isolated_by(isolating.iter().map(|policy| policy.id.clone()).collect())),
        })
    }

    /// Whether a rule's peers and ports match a flow.
    pub fn matches(&self, rule: &Rule, direction: Direction, flow: &Flow) -> bool {
        let address = flow.peer(direction);
        (rule.peers.is_empty() || rule.peers.iter().any(|peer| self.is_peer(peer, address)))
            && (rule.ports.is_empty() || rule.ports.iter().any(|port| self.is_port(port, flow)))
    }

    fn is_peer(&self, peer: &Peer, address: IpAddr) -> bool {
        match peer {
            Peer::Block(block) => block.contains(address),
            Peer::Nobody => false,
            Peer::Nodes(selector) => self
                .nodes
                .values()
                .any(|node| node.status_addresses.contains(&address) && selector.matches(&node.labels)),
            Peer::Pods(selector) => self.holder(address).is_some_and(|pod| {
                let namespace = self.namespaces.get(&pod.id.namespace);
                namespace.is_some_and(|namespace| selector.matches(&namespace.labels, &pod.labels))
            }),
        }
    }

    fn is_port(&self, port: &Port, flow: &Flow) -> bool {
        let Some((protocol, number)) = flow.port else { return false };
        match port {
            Port::Numbers(wanted, range) => *wanted == protocol && range.contains(&number),
            Port::Named(name) => {
                name.protocol == protocol
                    && self
                        .holder(flow.destination)
                        .is_some_and(|pod| pod.resolve(name).any(|resolved| resolved == number))
            }
        }
    }
}

impl Flow {
    /// The address whose policies judge this direction.
    pub fn subject(&self, direction: Direction) -> IpAddr {
        match direction {
            Direction::Egress => self.source,
            Direction::Ingress => self.destination,
        }
    }

    fn peer(&self, direction: Direction) -> IpAddr {
        match direction {
            Direction::Egress => self.destination,
            Direction::Ingress => self.source,
        }
    }
}
