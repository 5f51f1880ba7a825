//! Finds egress rules that leave a pod without DNS.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
};

use policy::{
    Action, Block, Decision, Direction, FlowEndpoint, Id, Labels, Location, Name, NamedPort, Namespace,
    Operator, Peer, Phase, Pod, Policy, Protocol, ResolvedFlow, Tier,
};

use super::{Lint, Linter};
use crate::{Citation, words};

pub(super) const SYSTEM: &str = "kube-system";
const DNS: u16 = 53;
/// The link-local address that clouds use for something else.
const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);

pub(super) fn dns_labels() -> Labels {
    BTreeMap::from([("k8s-app".into(), "kube-dns".into())]).into()
}

fn imagined(namespace: &str, labels: Labels, ports: Vec<(NamedPort, u16)>) -> Pod {
    let (node, workload, addresses, precedence) = Default::default();
    Pod {
        id: Id::new(namespace, ""),
        node,
        workload,
        labels,
        phase: Phase::Running,
        addresses,
        ports: ports.into(),
        precedence,
    }
}

/// A pod that has just the labels which a policy asks for.
fn subject_of(policy: &Policy) -> Pod {
    let labels =
        policy.subject.pods.requirements().iter().filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some((requirement.key.clone(), values.first()?.clone())),
            Operator::Exists => Some((requirement.key.clone(), Name::new())),
            Operator::NotIn(_) | Operator::DoesNotExist => None,
        });
    imagined(&policy.id.namespace, BTreeMap::from_iter(labels).into(), Vec::new())
}

/// A node's cache listens on a link-local address. A server whose address is not known may be in any
/// range, unless that is one address, as a Service's is, or has holes, as "the internet" has.
fn may_hold_dns(block: &Block, server: Location<'_>) -> bool {
    let is_range = block.cidr.prefix_len() < block.cidr.max_prefix_len() && block.except.is_empty();
    matches!(block.cidr.addr(), IpAddr::V4(address) if address.is_link_local() && address != METADATA)
        || is_range && server.straddles(block)
}

impl Linter<'_> {
    /// Where the input has no DNS pod, or no pod beside a policy, the usual one is imagined.
    pub(super) fn blocked_dns(&mut self) {
        let (scene, inventory) = (self.scene, self.scene.inventory);
        let mut cluster = scene.cluster.clone();
        let system = || {
            Namespace {
                id: Id::new("", SYSTEM),
                labels: Labels::of_namespace(&SYSTEM.into(), BTreeMap::new()),
            }
            .into()
        };
        cluster.namespaces.entry(SYSTEM.into()).or_insert_with(system);
        let usual = imagined(
            SYSTEM,
            dns_labels(),
            vec![(NamedPort { protocol: Protocol::Udp, name: "dns".into() }, DNS)],
        );
        let is_server = |pod: &Pod| {
            pod.labels.get("k8s-app").is_some_and(|app| ["kube-dns", "coredns"].contains(&&**app))
        };
        let pods = inventory
            .workloads
            .iter()
            .zip(&scene.casts)
            .flat_map(|(workload, cast)| workload.pods.iter().zip(&cast.pods));
        let known = pods
            .filter(|(instance, _)| is_server(&instance.pod))
            .flat_map(|(_, classes)| classes.iter().flatten());
        let mut servers =
            Vec::from_iter(BTreeSet::from_iter(known).into_iter().map(|class| scene.classes[*class].party));
        let anywhere = scene.addressing.anywhere();
        servers.extend(servers.is_empty().then_some(FlowEndpoint { pod: Some(&usual), at: anywhere }));

        let lonely = cluster.policies.values().filter(|policy| {
            policy.tier == Tier::Namespace && inventory.workloads_in(&policy.id.namespace).is_empty()
        });
        let lonely = Vec::from_iter(lonely.map(|policy| (subject_of(policy), policy)));
        let classes =
            scene.classes.iter().enumerate().filter(|(_, class)| !class.party.pod.is_some_and(is_server));
        let clients = classes.filter_map(|(index, class)| {
            let names = class.workloads.iter().map(|workload| inventory.workloads[*workload].id.to_string());
            let judges = self.matrix.judges(index, Direction::Egress).map(|compiled| compiled.policy);
            Some((class.party.pod?, Vec::from_iter(judges), Vec::from_iter(names)))
        });
        let lonely = lonely.iter().map(|(pod, policy)| {
            (pod, cluster.policies_of(pod, Direction::Egress, false), vec![words::pods(&policy.subject)])
        });
        let mut blocked = BTreeMap::<Citation, BTreeSet<String>>::new();
        let mut excerpt = policy::Cluster { policies: BTreeMap::new(), ..cluster.clone() };
        for (pod, judges, names) in clients.chain(lonely) {
            excerpt.policies = judges
                .iter()
                .map(|policy| (policy.id.clone(), cluster.policies[&policy.id].clone()))
                .collect();
            let source = FlowEndpoint { pod: Some(pod), at: anywhere };
            let ask = |destination| ResolvedFlow {
                source,
                destination,
                port: Some((Protocol::Udp, DNS)),
                sent_by: None,
                to_itself: false,
            };
            let ends = Vec::from_iter(
                servers.iter().map(|server| excerpt.evaluate_resolved(&ask(*server), false).egress),
            );

            let mut rules = judges
                .iter()
                .flat_map(|policy| policy.rules(Direction::Egress))
                .filter(|(_, rule)| rule.action == Action::Accept);
            let may_pass = rules.any(|(_, rule)| {
                ask(servers[0]).has_port_of(rule)
                    && rule
                        .peers
                        .iter()
                        .any(|peer| matches!(peer, Peer::Block(block) if may_hold_dns(block, servers[0].at)))
            });
            let at = match &ends[0] {
                _ if may_pass || ends.iter().any(Decision::passes) => continue,
                Decision::Isolated(ids) if let Some(id) = ids.first() => {
                    scene.cite_subject(&cluster.policies[id])
                }
                Decision::Denied(origin) => {
                    scene.site(&scene.cluster.policies[&origin.policy], Direction::Egress, origin.rule).rule()
                }
                _ => continue,
            };
            blocked.entry(at).or_default().extend(names);
        }
        for (at, names) in blocked {
            self.report(
                Lint::DNS_BLOCKED,
                at,
                format!("UDP/53 to the cluster's DNS is denied for {}", words::some(names)),
            );
        }
    }
}
